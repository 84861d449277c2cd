description: BEST-RQ, a Conformer that predicts the random-projection codes of masked speech
recipe: speech/best-rq
data: {crop_seconds: 15, workers: 4}
model:
  features: {kind: log_mel}
  width: 576
  layers: 12
  heads: 8
  inner_width: 2048
  kernel: 31
task: {codes: 8192, code_width: 16, mask_share: 0.6}
train: {steps: 300000, batch_size: 64, micro_batch_size: auto}
optim:
  model:
    name: adamw
    lr: 8.0e-4
    betas: [0.9, 0.98]
    weight_decay: 0.01
    clip_norm: 5
    schedule: {name: inverse_sqrt, warmup: 25000}
checkpoint: {every: 10000, keep: 5}
validate: {every: 5000}

sizes:
  small:
    data: {crop_seconds: 2, workers: 0}
    model: {width: 144, layers: 3, heads: 4, inner_width: 288, kernel: 7, attention_dropout: 0}
    task: {codes: 256, mask_share: 0.4}
    train: {steps: 1500, batch_size: 8, micro_batch_size: null}
    optim: {model: {lr: 2.0e-3, schedule: {name: linear, warmup: 7%}}}
    checkpoint: {every: 200, keep: 2}
    validate: {every: 400, at_start: true}
  tiny:
    data: {crop_seconds: 1, workers: 0}
    model: {width: 32, layers: 2, heads: 2, inner_width: 64, kernel: 7}
    task: {codes: 32}
    train: {steps: 24, batch_size: 4, micro_batch_size: null}
    optim: {model: {lr: 1.0e-2, schedule: {warmup: 4}}}
    checkpoint: {every: 10, keep: 2}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
