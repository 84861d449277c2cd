description: Mini DALL-E with sandwich norm and 49,408 text tokens, as CLIP's tokenizer has
base: image/dalle

# Graphcore's L16_CLIP_vocab. For CLIP's own tokens, name its merges file as text.tokenizer.
text:
  vocabulary_size: 49408
model:
  sandwich_norm: true
train:
  epochs: 200
  batch_size: 16
optim:
  model:
    lr: 3.0e-4
    schedule:
      name: plateau
      per_epoch: false
      warmup: 0
      milestones: []
      gamma: 0.5
      patience: 10
      cooldown: 10
      min_lr: 1.0e-6
validate:
  every: 1 epoch
log:
  every: 50

sizes:
  tiny:
    optim:
      model:
        schedule: {name: plateau, milestones: []}
