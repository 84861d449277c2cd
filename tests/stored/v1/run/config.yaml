preset: codec/dac
size: tiny
recipe: codec/dac
data:
  path: /tmp/v1/audio
  holdout: 0.05
  skip_bad: false
  workers: 0
  clip_seconds: 30
  crop_seconds: 0.4
  max_clips: null
  cache_gigabytes: 20.0
  in_memory: false
model:
  codebook_size: 32
  code_width: 8
  orthogonal_start: false
  kmeans: true
  revive_after: 20.0
  sample_rate: 8000
  strides:
  - 80
  width: 16
  backbone: waveform
  encoder_width: 4
  decoder_width: 8
  lstm_layers: 0
  layers: 4
  inner_width: 512
  stages: 3
train:
  steps: 8
  epochs: null
  batch_size: 2
  micro_batch_size: null
  seed: 0
  device: auto
  precision: fp32
  threads: 1
  processes: 1
  strategy: replicate
  reduction: fast
  layers_per_stage: null
  timeout_minutes: 60.0
  compile: false
  activation_checkpointing: false
  deterministic: true
  tf32: true
  ema_decay: null
  max_skipped: 20
  freeze: []
  unfreeze_at: {}
  unfreeze_every: null
optim:
  discriminator:
    name: adamw
    lr: 0.001
    betas:
    - 0.8
    - 0.99
    eps: 1e-08
    weight_decay: 0.01
    decay_vectors: true
    clip_norm: 10.0
    schedule:
      name: exponential
      warmup: 0
      per_epoch: false
      min_lr: 0.0
      gamma: 0.999996
      milestones: []
      period: null
      period_growth: 1.0
      patience: 10
      cooldown: 0
      threshold: 0.0001
  generator:
    name: adamw
    lr: 0.0003
    betas:
    - 0.8
    - 0.99
    eps: 1e-08
    weight_decay: 0.01
    decay_vectors: true
    clip_norm: 1000.0
    schedule:
      name: exponential
      warmup: 0
      per_epoch: false
      min_lr: 0.0
      gamma: 0.999996
      milestones: []
      period: null
      period_growth: 1.0
      patience: 10
      cooldown: 0
      threshold: 0.0001
checkpoint:
  every: null
  minutes: 30.0
  keep: 2
  keep_best: 1
  keep_every: null
  background: true
  export: last
validate:
  every: 10
  at_start: false
  patience: null
  min_delta: 0.0
  samples_every: null
log:
  every: 1
  level: info
  tensorboard: false
  wandb_project: null
task:
  mel_weight: 15.0
  mel_windows:
  - 64
  - 256
  spectrum_weight: 0.0
  magnitude_weight: 0.0
  adversarial_weight: 1.0
  feature_weight: 0.5
  commitment_weight: 3.0
  codebook_weight: 1.0
  quantizer_dropout: 0.5
discriminator:
  start: 2
  periods: []
  period_width: 32
  windows:
  - 128
  band_width: 2
evaluate:
  bitrate: null
