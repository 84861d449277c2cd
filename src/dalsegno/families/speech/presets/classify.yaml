description: A label for each clip, from a public encoder or one of your own
recipe: speech/classify
start_from: microsoft/wavlm-base-plus
data: {longest_seconds: 10, speeds: [0.9, 1.0, 1.1], workers: 4}
encoder: {layer_drop: 0.05, convolution_gradient: 0, mask_share: 0.1}
train: {steps: 10000, batch_size: 32, micro_batch_size: auto}
optim:
  model:
    name: adamw
    lr: 5.0e-5
    lr_scale: {head: 20}
    betas: [0.9, 0.98]
    clip_norm: 1
    schedule: {name: linear, warmup: 10%}
checkpoint: {every: 500, export: best}
validate: {every: 500}

sizes:
  small:
    start_from: facebook/wav2vec2-base-960h
    data: {longest_seconds: 4, batch_seconds: 16, workers: 0}
    encoder: {frozen_share: 0.25, mask_share: 0}
    task: {label_smoothing: 0.1}
    train: {steps: 160, batch_size: 8, micro_batch_size: null}
    optim: {model: {lr: 1.0e-4}}
    checkpoint: {every: 160}
    validate: {every: 160, samples_every: 100%}
    log: {every: 10}
  tiny:
    start_from: null
    data: {speeds: [1.0], workers: 0}
    model: {width: 32, layers: 2, heads: 2, inner_width: 64, channels: 32}
    encoder: {dropout: 0, layer_drop: 0.2, convolution_gradient: 1, mask_span: 3}
    task: {head_width: 16}
    train: {steps: 36, batch_size: 8, micro_batch_size: null}
    optim: {model: {lr: 3.0e-3, lr_scale: {head: 2}}}
    checkpoint: {every: 10, export: last}
    validate: {every: 18, samples_every: 100%}
    log: {every: 4}
