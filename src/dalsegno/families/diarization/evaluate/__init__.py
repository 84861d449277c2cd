"""Metrics, and the scoring of RTTM files. Nothing here imports torch."""
