"""One recipe for each kind of pre-training task. The presets vary them."""
