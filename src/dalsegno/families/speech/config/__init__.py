"""The keys of the family's presets and models."""
