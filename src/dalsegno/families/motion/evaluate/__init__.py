"""Judges generated motion with an action recogniser, beside real motion."""

from dalsegno.families.motion.evaluate.protocol import score_model

__all__ = ["score_model"]
