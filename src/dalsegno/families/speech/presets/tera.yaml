description: TERA, a transformer that reconstructs masked spans and bands of log-mel frames
base: speech/mockingjay
model:
  features: {kind: log_mel, deltas: 0}
task: {frequency_masks: 1, widest_frequency_mask: 16}

sizes:
  small:
    train: {steps: 4000}
