preset: codec/vqvae
size: tiny
recipe: codec/tokenizer
data:
  path: /stored/data/voices
  holdout: 0.05
  skip_bad: false
  workers: 0
  clip_seconds: 30
  crop_seconds: null
  max_clips: null
  cache_gigabytes: 20.0
  batch_frames: null
model:
  codebook_size: 16
  code_width: 8
  orthogonal_start: false
  kmeans: true
  revive_after: 20.0
  features:
  - speech
  standardize: true
  latent_width: null
  downsample: 1
  backbone: convnext
  layers: 1
  width: 4
  inner_width: 4
  quantizer: factorised
  ema_decay: 0.8
  stages: 1
train:
  steps: 9
  epochs: null
  batch_size: 3
  micro_batch_size: null
  seed: 114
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
    name: adamw
    lr: 0.01
    betas:
    - 0.5
    - 0.9
    eps: 1e-08
    weight_decay: 0.01
    decay_vectors: true
    clip_norm: 1.0
    schedule:
      name: inverse_sqrt
      warmup: 4
      per_epoch: false
      min_lr: 0.0
      gamma: 0.5
      milestones: []
      period: null
      period_growth: 1.0
      patience: 10
      cooldown: 0
      threshold: 0.0001
checkpoint:
  every: 10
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
teacher:
  name: untrained
  layer: 2
  statistics_clips: 1000
task:
  feature_weight: 32.0
  commitment_weight: 0.15
  codebook_weight: 1.0
augment:
  mel_stretch: 0.0
