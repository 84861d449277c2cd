description: Mini DALL-E, which writes a VQGAN's codes for a caption; 16 layers, 8,192 text tokens
recipe: image/dalle

# Graphcore's L16, whose widths the keys' defaults give.
model:
  attention: [
    axial_row, axial_row, axial_col, axial_row, axial_row, axial_row, axial_col, axial_row,
    axial_row, axial_row, axial_col, full, axial_row, axial_row, axial_col, full,
  ]
evaluate:
  feature_network: facebook/dinov2-small
data:
  workers: 4
train:
  epochs: 800
  batch_size: 16384
  micro_batch_size: auto
  precision: bf16
optim:
  model:
    name: adam
    lr: 5.0e-3
    eps: 1.0e-6
    decay_vectors: false
    schedule: {name: multi_step, per_epoch: true, warmup: 20%, milestones: [60%], gamma: 0.1}
validate:
  every: 10 epochs
log:
  every: 1

sizes:
  small:
    data: {workers: 0}
    text: {vocabulary_size: 2048}
    model:
      text_length: 16
      width: 128
      layers: 3
      heads: 4
      head_width: 32
      inner_width: 256
      attention: [conv_like, full, full]
      embedding_scale: 0.05
      dropout: 0.25
    task: {caption_dropout: 0.1, code_noise: 0.25}
    augment: {smallest_crop: 0.95, views: 4}
    # Guidance pushes a model that has learned a small set by heart towards unlikely codes.
    generate: {temperature: 0.6, guidance: 1.0}
    evaluate: {feature_network: null}
    train: {steps: 2300, batch_size: 16, micro_batch_size: null, precision: fp32}
    optim:
      model:
        name: adamw
        lr: 4.0e-3
        betas: [0.9, 0.98]
        weight_decay: 0.5
        clip_norm: 1.0
        schedule: {name: linear, per_epoch: false, warmup: 100, milestones: []}
    validate: {every: 500}
    checkpoint: {every: 500}
    log: {every: 50}
  tiny:
    data: {workers: 0}
    vqgan:
      untrained:
        picture_size: 16
        patch_size: 4
        width: 8
        width_multipliers: [1]
        blocks_per_level: 1
        norm_groups: 8
        latent_width: 16
        code_width: 16
        codebook_size: 32
    text: {vocabulary_size: 300}
    model:
      text_length: 6
      width: 32
      layers: 4
      heads: 2
      head_width: 8
      inner_width: 32
      attention: [axial_row, axial_col, conv_like, full]
      embedding_scale: 0.1
    evaluate: {feature_network: null}
    train: {steps: 24, batch_size: 8, micro_batch_size: null, precision: fp32}
    optim:
      model:
        lr: 1.0e-2
        schedule: {name: multi_step, per_epoch: false, warmup: 2, milestones: [20]}
    validate: {every: 12, samples_every: 12}
    checkpoint: {every: 12}
    log: {every: 2}
