"""One recipe for each task, in pre-training or in fine-tuning. The presets vary them."""
