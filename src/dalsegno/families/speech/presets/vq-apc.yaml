description: VQ-APC, which is APC with a bottleneck of 512 codes before its prediction
base: speech/apc
model:
  quantizer: {groups: 1, codes: 512, temperature: 0.5}

sizes:
  small:
    model: {quantizer: {codes: 128}}
    train: {steps: 700}
    validate: {every: 350}
  tiny:
    model: {quantizer: {codes: 16}}
    optim: {model: {lr: 3.0e-2}}
