description: VQGAN, which turns a picture into a grid of codes and back; the first stage of DALL-E
recipe: image/vqgan

# The shape of taming-transformers' f16 model with 1,024 codes, which the keys' defaults give.
task:
  perceptual_network: microsoft/resnet-50
  perceptual_weight: 1.0
augment:
  smallest_crop: 1.0
evaluate:
  feature_network: facebook/dinov2-small
data:
  workers: 4
train:
  steps: 500000
  batch_size: 16
  micro_batch_size: 8
optim:
  discriminator: {name: adam, lr: 5.4e-5, betas: [0.5, 0.9]}
  generator: {name: adam, lr: 5.4e-5, betas: [0.5, 0.9]}
validate:
  every: 5000

sizes:
  small:
    data: {workers: 0}
    model:
      picture_size: 64
      patch_size: 4
      width: 48
      width_multipliers: [1, 1]
      blocks_per_level: 1
      attention_sizes: []
      norm_groups: 4
      latent_width: 32
      code_width: 16
      codebook_size: 512
      codebook_decay: 0.95
    discriminator: {start: 40%, width: 16, layers: 2, clip_input: true}
    task:
      squared_weight: 3.0
      perceptual_weight: 0.0
      commitment_weight: 0.25
      codebook_weight: 0.0
      adversarial_weight: 0.1
    augment: {flip: true, smallest_crop: null}
    evaluate: {feature_network: null}
    train: {steps: 4500, batch_size: 16, micro_batch_size: null}
    optim:
      discriminator: {lr: 5.0e-4}
      generator:
        lr: 2.0e-3
        betas: [0.9, 0.95]
        clip_norm: 1.0
        schedule: {name: linear, warmup: 50}
    validate: {every: 500}
    checkpoint: {every: 500}
  tiny:
    data: {workers: 0}
    model:
      picture_size: 16
      patch_size: 2
      width: 8
      width_multipliers: [1, 2]
      blocks_per_level: 1
      attention_sizes: [4]
      norm_groups: 2
      latent_width: 8
      code_width: 4
      codebook_size: 32
    discriminator: {start: 12, width: 4, layers: 1}
    task: {perceptual_weight: 0.0, commitment_weight: 0.25, adversarial_weight: 0.1}
    augment: {flip: true, smallest_crop: 0.9}
    evaluate: {feature_network: null}
    train: {steps: 24, batch_size: 8, micro_batch_size: null}
    optim:
      discriminator: {lr: 1.0e-3}
      generator: {lr: 5.0e-3}
    validate: {every: 12, samples_every: 12}
    checkpoint: {every: 12}
    log: {every: 2}
