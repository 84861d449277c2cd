"""The measures of Action2Motion and ACTOR, and two that show stiffness and memorising."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import scipy.special
import torch
from torch import Tensor

_DIVERSITY_PAIRS = 200
_MULTIMODALITY_PAIRS = 20
_STARTS_AT_ONCE = 1024


def diversity(
    features: np.ndarray, rng: np.random.Generator, pairs: int = _DIVERSITY_PAIRS
) -> float:
    """The mean distance within pairs that are drawn with replacement."""
    first, second = features[rng.integers(len(features), size=(2, pairs))]
    return float(np.linalg.norm(first - second, axis=1).mean())


def multimodality(features: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> float:
    """The mean diversity within each action that is present."""
    groups = (features[actions == action] for action in np.unique(actions))
    return float(np.mean([diversity(group, rng, _MULTIMODALITY_PAIRS) for group in groups]))


def amplitude(windows: Sequence[Tensor]) -> float:
    """The mean over (frames, 3 x joints) windows of the joints' RMS distance from their means."""
    return float(np.mean([(3 * each.var(0, correction=0).mean()).sqrt() for each in windows]))


def interval(values: Sequence[float]) -> float:
    """Half the width of the mean's 95% confidence interval, from Student's t."""
    factor = scipy.special.stdtrit(len(values) - 1, 0.975)
    return float(factor * np.std(values, ddof=1) / np.sqrt(len(values)))


def nearest_distances(windows: Sequence[Tensor], clips: Iterable[Tensor]) -> np.ndarray:
    """Each window's RMS joint distance from the closest stretch of any clip.

    Both are (frames, 3 x joints). A clip that is shorter than a window is set against its start.
    """
    by_length = defaultdict(list)
    for index, window in enumerate(windows):
        by_length[len(window)].append(index)
    groups = [(at, torch.stack([windows[each] for each in at])) for at in by_length.values()]
    nearest = np.full(len(windows), np.inf)
    for clip in clips:
        centre = clip.mean(0)  # keeps the distances accurate in float32
        for indices, group in groups:
            frames = min(group.shape[1], len(clip))
            queries = (group[:, :frames] - centre).mT.flatten(1)
            for stretches in (clip - centre).unfold(0, frames, 1).split(_STARTS_AT_ONCE):
                distances = torch.cdist(queries, stretches.flatten(1)).amin(1).numpy()
                points = queries.shape[1] / 3
                nearest[indices] = np.minimum(nearest[indices], distances / np.sqrt(points))
    return nearest
