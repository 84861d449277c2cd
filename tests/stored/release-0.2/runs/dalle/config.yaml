preset: image/dalle
size: tiny
recipe: image/dalle
data:
  path: /stored/data/pictures
  holdout: 0.3
  skip_bad: false
  workers: 0
  caption_column: null
  mode: files
  noise_examples: 120000
  cache_gigabytes: 20.0
model:
  text_length: 6
  width: 4
  layers: 1
  heads: 2
  head_width: 4
  inner_width: 4
  attention:
  - full
  sandwich_norm: false
  embedding_scale: 0.1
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
  model:
    name: adam
    lr: 0.01
    betas: null
    eps: 1e-06
    weight_decay: 0.0
    decay_vectors: false
    clip_norm: null
    schedule:
      name: multi_step
      warmup: 2
      per_epoch: false
      min_lr: 0.0
      gamma: 0.1
      milestones:
      - 20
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
vqgan:
  path: null
  untrained:
    picture_size: 16
    patch_size: 4
    width: 2
    width_multipliers:
    - 1
    blocks_per_level: 1
    attention_sizes:
    - 16
    norm_groups: 1
    latent_width: 2
    code_width: 2
    codebook_size: 32
    codebook_decay: null
    dropout: 0.0
text:
  tokenizer: null
  vocabulary_size: 300
  overlong: truncate
task:
  image_weight: 7.0
  caption_dropout: 0.2
  code_noise: 0.0
generate:
  temperature: 1.0
  guidance: null
evaluate:
  feature_network: null
  samples: 10000
  batch_size: 16
  clip: null
