recipe: curve:FitCurve
train:
  steps: 300
optim:
  model:
    lr: 2e-2
