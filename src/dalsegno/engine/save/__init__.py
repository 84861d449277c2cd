"""Writes checkpoints and model folders."""
