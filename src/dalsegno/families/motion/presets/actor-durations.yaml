description: Fine-tunes a fixed-length ACTOR model (--from) on windows of varying length
base: motion/actor
data:
  length: random
  min_frames: 60
  max_frames: 100
train:
  epochs: 100
checkpoint:
  keep_every: 25 epochs
evaluate:
  durations: [60, 80, 100]

sizes:
  small:
    data:
      min_frames: 40
    task:
      kl_warmup: 0
    train:
      epochs: 80
    optim:
      model:
        lr: 1e-3
        schedule:
          warmup: 30
    checkpoint:
      keep_every: 20 epochs
    log:
      every: 1 epoch
    evaluate:
      durations: [40, 60, 100]
  tiny:
    data:
      min_frames: 12
      max_frames: 24
    train:
      epochs: 8
    checkpoint:
      keep_every: 4 epochs
    evaluate:
      durations: [12, 24]
