description: Detection of each label as a class, such as speech and music, with PyanNet.
base: diarization/vad
task: {target: classes}

sizes:
  small:
    train: {steps: 1000}
