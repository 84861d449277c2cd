description: APC, a recurrent network that predicts filterbank frames 50 ms ahead
recipe: speech/apc
data: {crop_seconds: 15, workers: 4}
model:
  features: {kind: kaldi, window: hamming}
  width: 512
  layers: 3
task: {frames_ahead: 5}
train: {epochs: 100, batch_size: 32, micro_batch_size: auto}
optim:
  model: {name: adam, lr: 1.0e-4, clip_norm: 5}
checkpoint: {every: 2500, keep: 5}
validate: {every: 2500}

sizes:
  small:
    data: {crop_seconds: 1.5, workers: 0}
    # A short run learns more from the band below 4 kHz, and from looking a little further ahead.
    model: {features: {bands: 60, highest_hz: 4000}, width: 192, dropout: 0}
    task: {frames_ahead: 8}
    train: {steps: 1500, batch_size: 16, micro_batch_size: null}
    optim: {model: {lr: 6.0e-3, schedule: {name: linear, warmup: 5%}}}
    checkpoint: {every: 200, keep: 2}
    validate: {every: 750, at_start: true}
  tiny:
    data: {crop_seconds: 0.5, workers: 0}
    model: {width: 32, layers: 2}
    train: {steps: 24, batch_size: 4, micro_batch_size: null}
    optim: {model: {lr: 1.0e-2}}
    checkpoint: {every: 10, keep: 2}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
