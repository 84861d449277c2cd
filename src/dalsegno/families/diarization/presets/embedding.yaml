description: A speaker embedding, an x-vector over MFCCs trained with ArcFace.
recipe: diarization/embedding
data: {workers: 4}
model: {encoder: mfcc, trunk: xvector, width: 512, pooled_width: 1500, embedding_width: 512}
task: {chunk_seconds: 2, margin_degrees: 28.6, scale: 64}
train: {epochs: 1000, batch_size: 32}
optim:
  model:
    name: adam
    lr: 1.0e-3
    schedule: {name: cosine, period: 1 epoch, period_growth: 2, min_lr: 1.0e-8}
validate: {every: 1 epoch, patience: 100}
checkpoint: {every: 1 epoch, keep_best: 10, export: best}

sizes:
  small:
    data: {holdout: 0.1, in_memory: true, workers: 0}
    # With a few hundred speakers, one block generalises far better than five.
    model: {encoder: log_mel, contexts: [[1, 1]], pooled_width: 512, embedding_width: 128, batch_norm: true}
    task: {chunk_seconds: 1.6, margin_degrees: 11.5, scale: 16}
    augment:
      transforms:
        - {name: coloured_noise, probability: 0.5, snr_decibels: [15, 40], decay: [0, 2]}
        - {name: gain, probability: 1, decibels: [-15, 6]}
    train: {steps: 400, batch_size: 48}
    optim:
      model: {name: adamw, lr: 3.0e-3, weight_decay: 0.1, schedule: {warmup: 10%, period: null, period_growth: 1}}
    validate: {every: 20%, patience: null}
    checkpoint: {every: 20%, keep_best: 1, export: last}
  tiny:
    data: {workers: 0}
    model: {width: 16, pooled_width: 32, embedding_width: 16, batch_norm: true}
    task: {chunk_seconds: 0.8, min_chunk_seconds: 0.6, min_turn_seconds: 0.5, margin_degrees: 11.5, scale: 12}
    augment:
      transforms:
        - {name: coloured_noise, snr_decibels: [20, 40]}
    train: {steps: 24, batch_size: 8}
    optim:
      model: {lr: 5.0e-3, schedule: {name: constant}}
    validate: {every: 12, patience: null}
    checkpoint: {every: 8, keep_best: 1, export: last}
    log: {every: 4}
