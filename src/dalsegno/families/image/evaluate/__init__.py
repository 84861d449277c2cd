"""The family's measures."""
