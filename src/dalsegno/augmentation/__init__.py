"""Random changes to training audio and its labels. All are drawn from the example's generator."""

from dalsegno.augmentation.augmenter import AugmentConfig, Augmenter
from dalsegno.augmentation.clip import Clip

__all__ = ["AugmentConfig", "Augmenter", "Clip"]
