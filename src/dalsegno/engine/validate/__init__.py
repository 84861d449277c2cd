"""Scores on held-out data, and what they decide."""
