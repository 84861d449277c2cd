description: Speaker segmentation with a powerset PyanNet, in the shape of segmentation-3.0.
recipe: diarization/segmentation
data: {workers: 4}
model: {encoder: sincnet, width: 128, layers: 4, dropout: 0.5}
task: {chunk_seconds: 10, speakers_per_chunk: 3, speakers_per_frame: 2}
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
    model: {encoder: log_mel, encoder_width: 96, width: 64, layers: 2, linear_width: 64, linear_layers: 1, dropout: 0}
    task: {chunk_seconds: 4}
    augment:
      transforms:
        - {name: coloured_noise, probability: 0.15, snr_decibels: [10, 30], decay: [0, 2]}
        - {name: gain, probability: 1, decibels: [-15, 6]}
    train: {steps: 1400, batch_size: 16, micro_batch_size: null}
    optim:
      model: {name: adamw, lr: 3.0e-3, weight_decay: 0.01, clip_norm: 1, schedule: {warmup: 3%, period: null, period_growth: 1}}
    validate: {every: 25%, patience: null, samples_every: 100%}
    checkpoint: {every: 25%, keep_best: 1, export: last}
  tiny:
    data: {workers: 0}
    model: {encoder: log_mel, encoder_width: 16, width: 8, layers: 2, linear_width: 16, linear_layers: 1, dropout: 0.1}
    task: {chunk_seconds: 1.5}
    augment:
      transforms:
        - {name: mix, probability: 0.1}
        - {name: gain, decibels: [-6, 6]}
    train: {steps: 24, batch_size: 8, micro_batch_size: null}
    optim:
      model: {lr: 1.0e-2, schedule: {name: constant}}
    validate: {every: 12, patience: null, samples_every: 100%}
    checkpoint: {every: 8, keep_best: 1, export: last}
    log: {every: 4}
