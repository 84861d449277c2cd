description: Mockingjay, a transformer that reconstructs masked spans of filterbank frames
recipe: speech/masked
data: {crop_seconds: 15, workers: 4}
model:
  features: {kind: kaldi, window: povey, deltas: 2}
  width: 768
  layers: 3
  heads: 12
  inner_width: 3072
task: {span_share: 0.15}
train: {steps: 1000000, batch_size: 32, micro_batch_size: auto}
optim:
  model:
    name: adamw
    lr: 2.0e-4
    weight_decay: 0.01
    decay_vectors: false
    clip_norm: 5
    schedule: {name: linear, warmup: 7%}
checkpoint: {every: 50000, keep: 5}
validate: {every: 10000}

sizes:
  small:
    data: {crop_seconds: 2, workers: 0}
    model:
      width: 128
      layers: 2
      heads: 4
      inner_width: 256
      dropout: 0
      attention_dropout: 0
      initial_std: 0.05  # 0.02 * sqrt(768 / 128), for the same starting gain as at full
      initial_offsets: [-4, 4, -8, 8]
    train: {steps: 3000, batch_size: 4, micro_batch_size: null}
    optim: {model: {lr: 2.0e-3, betas: [0.9, 0.98]}}
    checkpoint: {every: 500, keep: 2}
    validate: {every: 500, at_start: true}
  tiny:
    data: {crop_seconds: 1, workers: 0}
    model: {width: 32, layers: 2, heads: 2, inner_width: 64, initial_std: 0.15}
    train: {steps: 24, batch_size: 8, micro_batch_size: null}
    optim: {model: {lr: 5.0e-3, schedule: {name: constant, warmup: 2}}}
    checkpoint: {every: 10, keep: 2}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
