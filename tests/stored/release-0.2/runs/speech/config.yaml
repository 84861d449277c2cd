preset: speech/tera
size: tiny
recipe: speech/masked
data:
  path: /stored/data/voices
  holdout: 0.3
  skip_bad: false
  workers: 0
  crop_seconds: 0.4
  shortest_seconds: 0.0
  audio_root: null
  sets: []
model:
  width: 4
  layers: 1
  heads: 2
  inner_width: 8
  dropout: 0.1
  attention_dropout: 0.1
  architecture: transformer
  features:
    kind: log_mel
    bands: 20
    highest_hz: 8000.0
    window: povey
    level_db: -25.0
    deltas: 0
    normalize: true
  share_layers: false
  pre_norm: false
  norm_eps: 1e-12
  initial_std: 0.15
  initial_offsets: []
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
    name: adamw
    lr: 0.005
    betas: null
    eps: 1e-08
    weight_decay: 0.01
    decay_vectors: false
    clip_norm: 5.0
    schedule:
      name: constant
      warmup: 2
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
task:
  target: input
  loss: l1
  span_share: 0.15
  shortest_span: 7
  longest_span: 7
  spans_overlap: true
  time_masks: 0
  widest_time_mask: 100
  frequency_masks: 1
  widest_frequency_mask: 16
  noise_probability: 0.0
