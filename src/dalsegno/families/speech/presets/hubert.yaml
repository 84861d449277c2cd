description: HuBERT, which predicts the k-means units of masked speech; continues any encoder
recipe: speech/hubert
# The first iteration of HuBERT Base. A batch is about the published 2,800 s of speech.
data: {crop_seconds: 15.625, workers: 4}
model: {width: 768, layers: 12, heads: 12, inner_width: 3072, channels: 512}
encoder: {layer_drop: 0.05, convolution_gradient: 0.1, mask_share: 0.8, mask_span: 10}
task: {units: 100, head_width: 256, convolution_penalty: 10}
train: {steps: 250000, batch_size: 224, micro_batch_size: auto}
optim:
  model:
    name: adamw
    lr: 5.0e-4
    betas: [0.9, 0.98]
    eps: 1.0e-6
    weight_decay: 0.01
    clip_norm: 10
    schedule: {name: linear, warmup: 8%}
checkpoint: {every: 10000, keep: 5}
validate: {every: 5000}

sizes:
  # For continuing an encoder, with --from. Minutes cannot train one from scratch.
  small:
    data: {crop_seconds: 1.5, workers: 0}
    model: {width: 256, layers: 4, heads: 4, inner_width: 1024, channels: 128}
    encoder: {convolution_gradient: 0, mask_share: 0.5, mask_span: 5}
    task: {units: 50, clustered_seconds: 90, convolution_penalty: 0}
    train: {steps: 120, batch_size: 8, micro_batch_size: null}
    optim: {model: {lr: 5.0e-5, lr_scale: {head: 40}}}
    checkpoint: {every: 60, keep: 2}
    validate: {every: 120, samples_every: 100%}
    log: {every: 10}
  tiny:
    data: {crop_seconds: 1, workers: 0}
    model: {width: 32, layers: 2, heads: 2, inner_width: 64, channels: 16}
    encoder: {layer_drop: 0.2, mask_share: 0.5, mask_span: 3}
    task: {units: 8, clustered_seconds: 10, head_width: 16}
    train: {steps: 24, batch_size: 4, micro_batch_size: null}
    optim: {model: {lr: 5.0e-3}}
    checkpoint: {every: 10, keep: 2}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
