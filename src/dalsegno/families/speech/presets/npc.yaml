description: NPC, convolutions that predict each filterbank frame from its surroundings
recipe: speech/npc
data: {crop_seconds: 15, workers: 4}
model:
  features: {kind: kaldi, window: hamming}
  width: 512
  layers: 4
  kernel: 15
  blind_frames: 5
  quantizer: {groups: 4, codes: 64, temperature: 1.0}
train: {epochs: 100, batch_size: 32}
optim:
  model: {name: adam, lr: 1.0e-3, clip_norm: 5}
checkpoint: {every: 2500, keep: 5}
validate: {every: 2500}

sizes:
  small:
    data: {crop_seconds: 1.5, workers: 0}
    model: {width: 128}
    train: {steps: 1200, batch_size: 8}
    optim: {model: {lr: 2.0e-3, schedule: {name: linear, warmup: 5%}}}
    checkpoint: {every: 200, keep: 2}
    validate: {every: 400, at_start: true}
  tiny:
    data: {crop_seconds: 1, workers: 0}
    model: {width: 32, layers: 2, quantizer: {codes: 8}}
    train: {steps: 24, batch_size: 4}
    optim: {model: {lr: 1.0e-2}}
    checkpoint: {every: 10, keep: 2}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
