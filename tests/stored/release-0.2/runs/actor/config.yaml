preset: motion/actor-durations
size: tiny
recipe: motion/actor
data:
  path: /stored/data/motions
  holdout: 0.1
  skip_bad: false
  workers: 0
  skeleton: null
  unit_metres: null
  up_axis: null
  drop_rest_frame: true
  drop_below_frames: 1
  length: random
  frames: 6
  min_frames: 12
  max_frames: 24
  sampling: consecutive
  stride: 1
  short_clips: mask
  cache_gigabytes: 2.0
model:
  encoder: transformer
  decoder: transformer
  width: 4
  layers: 1
  heads: 2
  inner_width: 4
  dropout: 0.1
  cosines: 0
  prior_width: 4
  standardize: false
  pose:
    representation: rotquat
    translation: true
    global_rotation: true
    fixed_rotation: null
    align_heading: false
    frame_rate: 30.0
train:
  steps: 9
  epochs: null
  batch_size: 3
  micro_batch_size: null
  seed: 0
  device: auto
  precision: fp32
  threads: null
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
    betas: null
    eps: 1e-08
    weight_decay: 0.01
    decay_vectors: true
    clip_norm: null
    schedule:
      name: constant
      warmup: 0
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
  every: 12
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
  pose_weight: 1.0
  joints_weight: 1.0
  velocity_weight: 0.0
  kl_weight: 0.0002
  kl_warmup: 0
evaluate:
  seeds: 3
  windows: 3000
  durations:
  - 12
  - 24
  recognizer: null
  recognizer_steps: 20
