description: ACTOR, a conditional VAE that makes a whole motion from an action and a duration
recipe: motion/actor
data:
  other_up_axis: turn
  workers: 2
train:
  epochs: 5000
  batch_size: 24
  micro_batch_size: auto
optim:
  model:
    name: adamw
    lr: 1e-4
    weight_decay: 0.01
checkpoint:
  keep_every: 100 epochs
validate:
  every: 10 epochs
log:
  every: 1 epoch

sizes:
  small:
    data:
      holdout: 0.2
      speed_change: 0.25
      workers: 0
    model:
      width: 96
      layers: 1
      heads: 2
      inner_width: 192
      dropout: 0
      cosines: 24
      prior_width: 256
      prior_spread: 1.1
      standardize: true
      pose:
        align_heading: true
    task:
      joints_weight: 8
      velocity_weight: 0.03
      kl_weight: 2e-4
      kl_warmup: 50%
    train:
      steps: 3000
      batch_size: 12
      micro_batch_size: null
    optim:
      model:
        lr: 3e-3
        betas: [0.9, 0.98]
        clip_norm: 1
        schedule:
          name: cosine
          warmup: 100
    checkpoint:
      every: 1000
      keep_every: null
    validate:
      every: 500
      samples_every: 50%
    log:
      every: 100
  tiny:
    data:
      frames: 16
      holdout: 0.1
      workers: 0
    model:
      width: 32
      layers: 1
      inner_width: 64
      prior_width: 16
    train:
      steps: 24
      batch_size: 8
      micro_batch_size: null
    optim:
      model:
        lr: 1e-2
    checkpoint:
      every: 12
      keep_every: null
    validate:
      every: 12
      samples_every: 100%
    evaluate:
      seeds: 3
      recognizer_steps: 20
