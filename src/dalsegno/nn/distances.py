"""Distances between two sets of feature vectors, for judging generated examples against real ones.

Both take (count, width) arrays or CPU tensors, whose counts may differ, and work in float64.
"""

import numpy as np
from numpy.typing import ArrayLike

_KERNEL_ROWS = 1024


def frechet_distance(a: ArrayLike, b: ArrayLike) -> float:
    """The squared Fréchet distance between Gaussians fitted to the sets, as in FID.

    It is biased upwards for small sets, so compare only values from sets of the same sizes.
    """
    first, second = _feature_sets(a, b)
    shift = first.mean(axis=0) - second.mean(axis=0)
    root_a, root_b = _covariance_root(first), _covariance_root(second)
    # tr((Sa Sb)^½) is the sum of the singular values of Ra Rbᵀ. Unlike a matrix square root,
    # this stays real and accurate with fewer examples than features.
    overlap = np.linalg.svd(root_a @ root_b.T, compute_uv=False).sum()
    spread = np.square(root_a).sum() + np.square(root_b).sum() - 2 * overlap
    return max(float(shift @ shift + spread), 0.0)


def kernel_distance(a: ArrayLike, b: ArrayLike) -> float:
    """KID: the squared maximum mean discrepancy under the kernel (x·y / width + 1)³.

    The estimate uses every pair and is unbiased, so it can fall a little below zero.
    """
    first, second = _feature_sets(a, b)
    between = _kernel_sum(first, second) / (len(first) * len(second))
    return float(_mean_within(first) + _mean_within(second) - 2 * between)


def _feature_sets(a: ArrayLike, b: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.asarray(a).astype(np.float64), np.asarray(b).astype(np.float64)
    if first.ndim != 2 or second.ndim != 2 or first.shape[1] != second.shape[1]:
        raise ValueError(f"expected two (count, width) arrays, got {first.shape}, {second.shape}")
    if min(len(first), len(second)) < 2:
        raise ValueError("each set needs at least two feature vectors")
    return first, second


def _covariance_root(features: np.ndarray) -> np.ndarray:
    """R, of at most `width` rows, such that RᵀR is the unbiased covariance."""
    centred = features - features.mean(axis=0)
    return np.linalg.qr(centred, mode="r") / np.sqrt(len(features) - 1)


def _kernel(products: np.ndarray, width: int) -> np.ndarray:
    base = products / width + 1
    return base * base * base


def _kernel_sum(first: np.ndarray, second: np.ndarray) -> float:
    """In blocks of rows: the whole matrix of 50,000 examples would take 20 GB."""
    blocks = np.split(first, range(_KERNEL_ROWS, len(first), _KERNEL_ROWS))
    return sum(_kernel(block @ second.T, first.shape[1]).sum() for block in blocks)


def _mean_within(features: np.ndarray) -> float:
    count, width = features.shape
    with_itself = _kernel(np.square(features).sum(axis=1), width).sum()
    return (_kernel_sum(features, features) - with_itself) / (count * (count - 1))
