description: Voice activity detection with PyanNet.
recipe: diarization/detection
data: {workers: 4}
model: {encoder: sincnet, width: 128, layers: 2, dropout: 0.5}
task: {target: speech, chunk_seconds: 3}
train: {epochs: 1000, batch_size: 32, micro_batch_size: auto}
optim:
  model:
    name: adam
    lr: 1.0e-3
    schedule: {name: cosine, period: 1 epoch, period_growth: 2, min_lr: 1.0e-8}
validate: {every: 1 epoch, patience: 100}
checkpoint: {every: 1 epoch, keep_best: 10, export: best}

sizes:
  small:
    data: {workers: 0}
    model: {encoder: log_mel, encoder_width: 48, width: 32, layers: 1, linear_width: 32, linear_layers: 1, dropout: 0}
    augment:
      transforms:
        - {name: gain, probability: 1, decibels: [-6, 6]}
        - {name: coloured_noise, probability: 0.3, snr_decibels: [10, 40], decay: [0, 2]}
    train: {steps: 300, batch_size: 16, micro_batch_size: null}
    optim:
      model: {name: adamw, lr: 2.0e-3, weight_decay: 0.05, clip_norm: 2, schedule: {warmup: 5%, period: null, period_growth: 1}}
    validate: {every: 25%, patience: null, samples_every: 50%}
    checkpoint: {every: 25%, keep_best: 1, export: last}
  tiny:
    data: {workers: 0}
    model: {encoder: log_mel, encoder_width: 16, width: 8, layers: 2, linear_width: 16, linear_layers: 1, dropout: 0.1}
    task: {chunk_seconds: 1}
    augment:
      transforms:
        - {name: gain, decibels: [-6, 6]}
    train: {steps: 24, batch_size: 8, micro_batch_size: null}
    optim:
      model: {lr: 1.0e-2, schedule: {name: constant}}
    validate: {every: 12, patience: null, samples_every: 100%}
    checkpoint: {every: 8, keep_best: 1, export: last}
    log: {every: 4}
