description: FAcodec, which splits speech into prosody, content, residual and timbre. Conversion swaps the timbre, not the pitch
recipe: codec/facodec
data: {crop_seconds: 1.0, workers: 4}
model:
  sample_rate: 24000
  strides: [2, 5, 5, 6]
  width: 1024
  lstm_layers: 2
  codebook_size: 1024
teacher: {name: facebook/wav2vec2-xlsr-53-espeak-cv-ft}
task: {phone_classes: 1024, speaker_classes: 20000}
train: {steps: 670000, batch_size: 8, micro_batch_size: auto}
optim:
  discriminator:
    lr: 1.0e-4
    betas: [0.9, 0.98]
    eps: 1.0e-9
    weight_decay: 0.1
    clip_norm: 10
    schedule: {name: exponential, gamma: 0.999996}
  generator:
    lr: 1.0e-4
    betas: [0.9, 0.98]
    eps: 1.0e-9
    weight_decay: 0.1
    clip_norm: 1000
    schedule: {name: exponential, gamma: 0.999996}
checkpoint: {every: 2000}
validate: {every: 2000, samples_every: 2%}

sizes:
  # Minutes cannot train convolutions over samples, nor a discriminator worth listening to.
  small:
    data: {crop_seconds: 0.5, clip_seconds: 6, holdout: 0.03, in_memory: true, workers: 0}
    model:
      sample_rate: 16000
      strides: [2, 4, 5, 5]
      backbone: spectral
      width: 128
      inner_width: 256
      layers: 2
      orthogonal_start: true
      mel_fft_size: 1024
      mel_window: 800
      prosody_width: 24
      prosody_layers: 2
      prosody_dropout: 0
      timbre_width: 48
      timbre_dropout: 0
    teacher: {name: facebook/wav2vec2-base-960h, labelled_share: 0.05}
    task:
      mel_windows: [128, 512]
      spectrum_weight: 200
      magnitude_weight: 15
      feature_weight: 0.2
      commitment_weight: 3
      quantizer_dropout: 0.1
      residual_share: 0.6
      timbre_seconds: 1.5
      phone_weight: 2
      speaker_weight: 0.5
      reversal: 0.5
      predictor_layers: 0
      phone_classes: 1
      speaker_classes: 1
    discriminator: {start: 98%, periods: [2, 3], period_width: 2, windows: [512], band_width: 4}
    train: {steps: 600, batch_size: 12, micro_batch_size: null}
    optim:
      discriminator: {lr: 1.0e-3}
      generator:
        lr: 3.0e-3
        betas: [0.8, 0.99]
        weight_decay: 0.01
        clip_norm: 50
        schedule: {name: linear, warmup: 30}
    checkpoint: {every: 200}
    validate: {every: 200, samples_every: 50%}
  tiny:
    data: {crop_seconds: 0.08, workers: 0}
    model:
      sample_rate: 8000
      strides: [80]
      width: 16
      encoder_width: 4
      decoder_width: 8
      lstm_layers: 1
      codebook_size: 32
      residual_stages: 2
      mel_fft_size: 512
      mel_window: 320
      prosody_width: 8
      prosody_layers: 2
      timbre_width: 8
    teacher: {name: untrained}
    task:
      mel_windows: [64, 256]
      feature_weight: 0.5
      commitment_weight: 3
      timbre_seconds: 0.25
      predictor_layers: 0
      phone_classes: 1
      speaker_classes: 1
    discriminator: {start: 10, periods: [2], period_width: 1, windows: [], band_width: 2}
    train: {steps: 20, batch_size: 4, micro_batch_size: null}
    optim: {discriminator: {lr: 1.0e-3}, generator: {lr: 2.0e-3}}
    checkpoint: {every: 10}
    validate: {every: 10, samples_every: 100%}
    log: {every: 2}
