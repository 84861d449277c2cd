description: Mockingjay with 12 layers, which reconstructs the linear spectrum from log-mel frames
base: speech/mockingjay
data: {crop_seconds: 5}
model:
  features: {kind: log_mel, deltas: 0}
  layers: 12
task: {target: linear}

sizes:
  small:
    model: {layers: 4}
    train: {steps: 2500}
    optim: {model: {lr: 8.0e-4}}  # at the two-layer rate, four layers collapse to a constant
