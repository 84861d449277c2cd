description: A waveform codec in the style of the Descript codec, with a bitrate chosen at encode time
recipe: codec/dac
data: {crop_seconds: 0.38, workers: 4}
model:
  sample_rate: 24000
  strides: [2, 4, 5, 8]
  width: 1024
  stages: 32
  codebook_size: 1024
task: {feature_weight: 2}
train: {steps: 400000, batch_size: 72, micro_batch_size: auto}
optim:
  discriminator:
    lr: 1.0e-4
    betas: [0.8, 0.99]
    weight_decay: 0.01
    clip_norm: 10
    schedule: {name: exponential, gamma: 0.999996}
  generator:
    lr: 1.0e-4
    betas: [0.8, 0.99]
    weight_decay: 0.01
    clip_norm: 1000
    schedule: {name: exponential, gamma: 0.999996}
checkpoint: {every: 5000}
validate: {every: 5000, samples_every: 2%}

sizes:
  # Minutes cannot train convolutions over samples, nor a discriminator worth listening to.
  small:
    data: {crop_seconds: 0.5, holdout: 0.03, in_memory: true, workers: 0}
    model:
      sample_rate: 16000
      backbone: spectral
      width: 192
      inner_width: 384
      layers: 2
      stages: 11
      orthogonal_start: true
    task:
      mel_windows: [128, 512]
      spectrum_weight: 300
      feature_weight: 0.2
      commitment_weight: 3
      quantizer_dropout: 0.25
    discriminator: {start: 98%, periods: [2, 3], period_width: 2, windows: [512], band_width: 4}
    train: {steps: 2000, batch_size: 12, micro_batch_size: null}
    optim:
      discriminator: {lr: 1.0e-3}
      generator: {lr: 2.5e-3, clip_norm: 50, schedule: {name: linear, warmup: 30}}
    checkpoint: {every: 500}
    validate: {every: 500, samples_every: 25%}
  tiny:
    data: {crop_seconds: 0.08, workers: 0}
    model:
      sample_rate: 8000
      strides: [80]
      width: 16
      encoder_width: 4
      decoder_width: 8
      stages: 3
      codebook_size: 32
    task: {mel_windows: [64, 256], feature_weight: 0.5, commitment_weight: 3}
    discriminator: {start: 10, periods: [], windows: [128], band_width: 2}
    train: {steps: 20, batch_size: 4, micro_batch_size: null}
    optim: {discriminator: {lr: 1.0e-3}, generator: {lr: 5.0e-3}}
    checkpoint: {every: 10}
    validate: {every: 10, samples_every: 100%}
    log: {every: 2}
