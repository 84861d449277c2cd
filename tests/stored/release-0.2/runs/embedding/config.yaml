preset: diarization/embedding
size: tiny
recipe: diarization/embedding
data:
  path: /stored/data/voices
  holdout: 0.3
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
  encoder: mfcc
  trunk: xvector
  width: 2
  pooled_width: 4
  contexts:
  - - 5
    - 1
  - - 3
    - 2
  - - 3
    - 3
  - - 1
    - 1
  - - 1
    - 1
  stage_blocks:
  - 3
  - 4
  - 6
  - 3
  embedding_width: 4
  batch_norm: true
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
    lr: 0.005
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
  chunk_seconds: 0.6
  min_chunk_seconds: 0.5
  min_turn_seconds: 0.5
  chunks_per_speaker: 1
  speeds:
  - 1.0
  margin_degrees: 11.5
  scale: 12.0
augment:
  transforms:
  - name: coloured_noise
    probability: 0.5
    snr_decibels:
    - 20.0
    - 40.0
    decay:
    - -2.0
    - 2.0
  noises: null
  impulse_responses: null
evaluate:
  trials: null
