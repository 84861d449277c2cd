description: A ConvNeXt VQ-VAE that turns a speech network's features into 50 tokens a second
recipe: codec/tokenizer
model: {layers: 12, width: 384, inner_width: 2048, codebook_size: 8192}
teacher: {name: facebook/hubert-large-ll60k, layer: 18}
# The published runs used bf16. On a GPU, add train.precision=bf16.
train: {steps: 1000000, batch_size: 32, micro_batch_size: auto, seed: 114}
optim:
  model:
    lr: 1.0e-4
    betas: [0.5, 0.9]
    weight_decay: 0.01
    clip_norm: 1
    schedule: {name: inverse_sqrt, warmup: 10000}
checkpoint: {every: 5000}
validate: {every: 5000}

sizes:
  # The teacher costs more than the tokenizer, so it runs on only a part of the data. Several
  # codebooks make up for the depth and the data that one large codebook needs.
  small:
    data: {clip_seconds: 4, crop_seconds: 1.0, max_clips: 400, holdout: 0.02}
    model:
      latent_width: 192
      layers: 1
      width: 192
      inner_width: 384
      stages: 12
      codebook_size: 512
      orthogonal_start: true
    task: {commitment_weight: 1}
    teacher: {name: facebook/wav2vec2-base-960h, layer: 6}
    train: {steps: 2400, batch_size: 8, micro_batch_size: null}
    optim:
      model: {lr: 1.5e-3, betas: [0.9, 0.99], schedule: {name: linear, warmup: 30}}
    checkpoint: {every: 600}
    validate: {every: 600, samples_every: 50%}
  tiny:
    model: {layers: 1, width: 16, inner_width: 32, codebook_size: 16}
    teacher: {name: untrained, layer: 2}
    train: {steps: 24, batch_size: 4, micro_batch_size: null}
    optim: {model: {lr: 1.0e-2, schedule: {warmup: 4}}}
    checkpoint: {every: 10}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
