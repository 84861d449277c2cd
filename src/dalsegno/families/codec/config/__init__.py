"""The keys of the codec presets."""
