"""The names of `dalsegno.data.augmentation`, where release 0.2 offered them."""

from dalsegno.data.augmentation import AugmentConfig, Augmenter, Clip

__all__ = ["AugmentConfig", "Augmenter", "Clip"]
