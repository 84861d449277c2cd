description: "SSeRiouSS: speaker segmentation over a frozen WavLM or another speech network."
base: diarization/segmentation
model: {encoder: ssl, dropout: 0}
teacher: {name: microsoft/wavlm-base}
train: {freeze: [encoder.network]}

sizes:
  small:
    model: {encoder: ssl, ssl_layer: 2}
    train: {steps: 200, batch_size: 8}
  tiny:
    model: {encoder: ssl}
    teacher: {name: untrained}
    train: {freeze: [], batch_size: 4}
    optim:
      model: {lr: 5.0e-3}
