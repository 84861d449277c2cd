"""Judges generated motion with an action recogniser, beside real motion."""
