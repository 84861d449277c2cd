description: Whisper, fine-tuned to transcribe or translate, wholly or through LoRA
recipe: speech/whisper
start_from: openai/whisper-small
data: {workers: 4}
encoder: {mask_share: 0.05}
task: {clips_in_a_window: 4, thin_padding: true, timestamp_share: 0.3, silence_share: 0.04}
train: {steps: 4000, batch_size: 32, micro_batch_size: auto, precision: auto}
optim:
  model:
    name: adamw
    lr: 1.0e-5
    betas: [0.9, 0.98]
    clip_norm: 1
    schedule: {name: linear, warmup: 10%}
checkpoint: {every: 500, export: best}
validate: {every: 500}

sizes:
  small:
    start_from: openai/whisper-tiny
    data: {batch_seconds: 80, speeds: [0.9, 1.0, 1.1], workers: 0}
    encoder: {mask_share: 0}
    task: {clips_in_a_window: 12}
    train: {steps: 48, batch_size: 12, micro_batch_size: null}
    optim: {model: {lr: 4.0e-5}}
    checkpoint: {every: 24}
    validate: {every: 100%, max_examples: 60, samples_every: 100%}
    log: {every: 5}
  tiny:
    start_from: null
    data: {workers: 0}
    model: {width: 16, layers: 1, heads: 1, inner_width: 32}
    encoder: {layer_drop: 0.2}
    task: {clips_in_a_window: 2}
    train: {steps: 16, batch_size: 4, micro_batch_size: null, precision: fp32}
    optim: {model: {lr: 3.0e-2}}
    checkpoint: {every: 10, export: last}
    validate: {every: 16, samples_every: 100%}
    log: {every: 4}
