description: Fine-tunes the decoder of Mimi, EnCodec or DAC from Hugging Face, so the tokens stay the same
recipe: codec/public
start_from: kyutai/mimi
data: {crop_seconds: 2.0, workers: 4}
task: {feature_weight: 2, quantizer_dropout: 0.5}
discriminator: {warmup: 2000}
train: {steps: 50000, batch_size: 32, micro_batch_size: auto, freeze: [network.encoder]}
optim:
  discriminator: {lr: 1.0e-4, betas: [0.8, 0.99], clip_norm: 10}
  generator:
    lr: 5.0e-5
    betas: [0.8, 0.99]
    clip_norm: 1000
    schedule: {name: cosine, warmup: 500}
checkpoint: {every: 2000}
validate: {every: 2000, max_examples: 256, samples_every: 4%}

sizes:
  small:
    data: {crop_seconds: 0.4, holdout: 0.03, in_memory: true, workers: 0}
    task: {stages: 8, quantizer_dropout: 0.25, feature_weight: 0.2}
    # Minutes cannot train a discriminator worth listening to.
    discriminator:
      {start: 100%, warmup: 20%, periods: [2, 3], period_width: 2, windows: [512], band_width: 4}
    train: {steps: 200, batch_size: 4, micro_batch_size: null}
    optim:
      discriminator: {lr: 1.0e-3}
      generator: {lr: 5.0e-5, clip_norm: 50, schedule: {name: linear, warmup: 10}}
    checkpoint: {every: 50%}
    validate: {every: 100%, max_examples: 32, samples_every: 100%}
  tiny:
    start_from: null
    data: {crop_seconds: 0.08, workers: 0}
    task: {mel_windows: [64, 256], feature_weight: 0.5}
    discriminator: {start: 4, warmup: 6, periods: [], windows: [128], band_width: 2}
    train: {steps: 20, batch_size: 4, micro_batch_size: null}
    optim:
      discriminator: {lr: 1.0e-3}
      generator: {lr: 1.0e-2, schedule: {name: constant, warmup: 0}}
    checkpoint: {every: 10}
    validate: {every: 10, samples_every: 100%}
    log: {every: 2}
