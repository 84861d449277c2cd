description: Audio ALBERT, one transformer layer applied three times to masked log-mel frames
base: speech/mockingjay
model:
  features: {kind: log_mel, deltas: 0}
  share_layers: true
