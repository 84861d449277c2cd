description: RepCodec's residual VQ-VAE with a moving-average codebook, whose 32 codes keep only content
base: codec/vqvae
model: {backbone: residual, layers: 2, quantizer: ema, codebook_size: 32, standardize: false}
task: {commitment_weight: 1.0, codebook_weight: 0}

sizes:
  small:
    model: {stages: 1, codebook_size: 32}
    train: {steps: 600}
  tiny:
    optim: {model: {lr: 3.0e-3}}
