description: A transformer that reconstructs what SpecAugment's time and frequency masks hid
base: speech/tera
task:
  span_share: 0
  time_masks: 2
  widest_time_mask: 100
  frequency_masks: 2
  widest_frequency_mask: 9

sizes:
  # The time masks shrink with the crops.
  small:
    task: {widest_time_mask: 20}
    train: {steps: 3000}
  tiny:
    task: {widest_time_mask: 10}
