description: Transcription by CTC, over a public encoder or one of your own
recipe: speech/ctc
start_from: nvidia/parakeet-ctc-0.6b
data: {joined_seconds: 3, speeds: [0.9, 1.0, 1.1], workers: 4}
encoder: {convolution_gradient: 0, mask_share: 0.2, mask_span: 3}
train: {steps: 16000, batch_size: 32, micro_batch_size: auto, precision: auto}
optim:
  model:
    name: adamw
    lr: 5.0e-5
    lr_scale: {head: 10}
    betas: [0.9, 0.98]
    clip_norm: 1
    schedule: {name: linear, warmup: 10%}
checkpoint: {every: 1000, export: best}
validate: {every: 1000}

sizes:
  small:
    data: {batch_seconds: 16, speeds: [0.8, 0.9, 1.0, 1.1, 1.2], workers: 0}
    encoder: {dropout: 0, frozen_share: 0.5, mask_share: 0}
    lora: {rank: 16, modules: all}
    train: {steps: 150, batch_size: 16, micro_batch_size: null}
    optim: {model: {lr: 1.5e-3, lr_scale: {head: 0.5}}}
    checkpoint: {every: 75}
    validate: {every: 100%, max_examples: 60, samples_every: 100%}
    log: {every: 10}
  tiny:
    start_from: null
    data: {workers: 0}
    model: {width: 32, layers: 2, heads: 2, inner_width: 64, channels: 16}
    encoder: {layer_drop: 0.2, convolution_gradient: 1, mask_share: 0.1, mask_span: 3}
    train: {steps: 24, batch_size: 4, micro_batch_size: null, precision: fp32}
    optim: {model: {lr: 2.0e-3}}
    checkpoint: {every: 10, export: last}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
