description: Overlapped speech detection with PyanNet.
base: diarization/vad
task: {target: overlap}

sizes:
  small:
    augment:
      transforms:
        - {name: mix, probability: 0.5, snr_decibels: [0, 10]}
        - {name: gain, probability: 1, decibels: [-6, 6]}
    train: {steps: 1500}
  tiny:
    augment:
      transforms:
        - {name: mix, probability: 0.2}
