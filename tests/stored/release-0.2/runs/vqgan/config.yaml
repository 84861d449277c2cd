preset: image/vqgan
size: tiny
recipe: image/vqgan
data:
  path: /stored/data/pictures
  holdout: 0.3
  skip_bad: false
  workers: 0
  caption_column: null
  mode: files
  noise_examples: 120000
model:
  picture_size: 16
  patch_size: 2
  width: 2
  width_multipliers:
  - 1
  blocks_per_level: 1
  attention_sizes: []
  norm_groups: 1
  latent_width: 2
  code_width: 4
  codebook_size: 8
  codebook_decay: null
  dropout: 0.0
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
  discriminator:
    name: adam
    lr: 0.001
    betas:
    - 0.5
    - 0.9
    eps: 1e-08
    weight_decay: 0.0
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
  generator:
    name: adam
    lr: 0.005
    betas:
    - 0.5
    - 0.9
    eps: 1e-08
    weight_decay: 0.0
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
discriminator:
  start: 2
  width: 2
  layers: 1
task:
  absolute_weight: 1.0
  squared_weight: 0.0
  perceptual_network: microsoft/resnet-50
  perceptual_weight: 0.0
  commitment_weight: 0.25
  codebook_weight: 0.25
  adversarial_weight: 0.1
augment:
  flip: true
  smallest_crop: 0.9
evaluate:
  feature_network: null
  samples: 10000
  batch_size: 16
