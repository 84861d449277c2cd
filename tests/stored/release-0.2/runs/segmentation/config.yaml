preset: diarization/segmentation
size: tiny
recipe: diarization/segmentation
data:
  path: /stored/data/talks
  holdout: 0.05
  skip_bad: false
  workers: 0
  protocol: null
  registries: []
  scope: file
  rename: {}
  resolution_seconds: null
  unions: {}
  intersections: {}
  preload: false
model:
  encoder: log_mel
  encoder_width: 2
  ssl_layer: null
  width: 2
  layers: 1
  dropout: 0.1
  linear_width: 4
  linear_layers: 1
train:
  steps: 9
  epochs: null
  batch_size: 3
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
  profile: false
  ema_decay: null
  max_skipped: 20
  freeze: []
  unfreeze_at: {}
  unfreeze_every: null
optim:
  model:
    name: adam
    lr: 0.01
    betas: null
    eps: 1e-08
    weight_decay: 0.0
    decay_vectors: true
    clip_norm: null
    schedule:
      name: constant
      warmup: 0
      per_epoch: false
      min_lr: 1e-08
      gamma: 0.5
      milestones: []
      period: 1 epoch
      period_growth: 2.0
      patience: 10
      cooldown: 0
      threshold: 0.0001
checkpoint:
  every: 8
  minutes: 30.0
  keep: 1
  keep_best: 1
  keep_every: null
  background: true
  export: last
validate:
  every: 12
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
  chunk_seconds: 1.0
  warm_up_seconds: 0.0
  balance: []
  weight: null
  speakers_per_chunk: 3
  speakers_per_frame: 2
teacher:
  name: microsoft/wavlm-base
augment:
  transforms:
  - name: mix
    probability: 0.1
    snr_decibels:
    - 0.0
    - 5.0
    max_speakers: null
  - name: gain
    probability: 0.5
    decibels:
    - -6.0
    - 6.0
  noises: null
  impulse_responses: null
