"""How surround sound is mixed to mono."""

from collections.abc import Sequence

import numpy as np

# A film's dialogue is in the centre alone, so a plain mean would bury it under five other channels.
_WEIGHTS = {"FC": 4.0, "FL": 1.0, "FR": 1.0, "LFE": 0.0}
_OTHER_WEIGHT = 0.5


def surround_weights(names: Sequence[str]) -> np.ndarray | None:
    """For channels with FFmpeg's names. They add up to 1. None where all count alike."""
    if len(names) < 3 or "FC" not in names:
        return None
    weights = np.array([_WEIGHTS.get(name, _OTHER_WEIGHT) for name in names], np.float32)
    return weights / weights.sum()
