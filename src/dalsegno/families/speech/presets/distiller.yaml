description: DistilHuBERT, a two-layer student that predicts a large teacher's states
recipe: speech/distiller
data: {crop_seconds: 15.625, workers: 4}
model: {channels: 512, width: 768, layers: 2, heads: 12, inner_width: 3072}
teacher: {name: facebook/hubert-base-ls960, layers: [4, 12]}
task: {cosine_weight: 1.0}
# The published run used fp16. On a GPU, add train.precision=bf16 or fp16.
train: {steps: 200000, batch_size: 24, micro_batch_size: auto}
optim:
  model:
    name: adamw
    lr: 2.0e-4
    betas: [0.9, 0.98]
    eps: 1.0e-6
    weight_decay: 0.01
    decay_vectors: false
    clip_norm: 5
    schedule: {name: linear, warmup: 7%}
checkpoint: {every: 10000, keep: 10}
validate: {every: 5000}

sizes:
  # Minutes cannot train convolutions over samples. So the student keeps its full width, starts as
  # a copy of the teacher's first four layers, and leaves its convolutions as they are.
  small:
    data: {crop_seconds: 1.5, holdout: 0.01, workers: 0}
    model: {layers: 4, channel_norm: true, dropout: 0, attention_dropout: 0}
    teacher: {name: facebook/wav2vec2-base-960h, layers: [5, 7]}
    train: {steps: 200, batch_size: 2, micro_batch_size: null, freeze: [encoder.convolutions]}
    optim: {model: {lr: 1.0e-4}}
    checkpoint: {every: 100, keep: 2}
    validate: {every: 200, at_start: true, samples_every: 100%}
    log: {every: 10}
  tiny:
    data: {crop_seconds: 0.5, workers: 0}
    model:
      {channels: 16, width: 32, heads: 2, inner_width: 64, position_kernel: 8, position_groups: 4}
    teacher: {name: untrained, layers: [2, 4]}
    train: {steps: 24, batch_size: 4, micro_batch_size: null}
    optim: {model: {lr: 5.0e-3, schedule: {name: constant, warmup: 2}}}
    checkpoint: {every: 10, keep: 2}
    validate: {every: 12, samples_every: 100%}
    log: {every: 4}
