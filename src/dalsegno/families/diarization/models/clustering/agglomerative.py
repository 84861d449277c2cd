"""Agglomerative clustering of a recording's embeddings."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.optimize import linear_sum_assignment

from dalsegno.errors import InputError
from dalsegno.families.diarization.config.thresholds import Linkage

# Linkage needs every pairwise distance: 64 MB for this many, and gigabytes for two hours' worth.
MOST_CLUSTERED = 4000


@dataclass(frozen=True)
class SpeakerCount:
    fewest: int = 1
    most: float = math.inf

    @classmethod
    def of(cls, exact: int | None, fewest: int | None, most: int | None) -> "SpeakerCount":
        given = [number for number in (exact, fewest, most) if number is not None]
        count = cls(max(exact or 1, fewest or 1), min(exact or math.inf, most or math.inf))
        if min(given, default=1) < 1 or count.fewest > count.most:
            raise InputError(
                "no number of speakers fits what was asked for",
                remedy="Give a count of at least 1, or a minimum that is at most the maximum.",
            )
        return count


class Dendrogram:
    """The merges of unit vectors, built once and then cut in any way."""

    def __init__(self, embeddings: np.ndarray, method: Linkage = "centroid") -> None:
        count = min(len(embeddings), MOST_CLUSTERED)
        self._embeddings = embeddings[np.arange(count) * len(embeddings) // count]
        self._merges = linkage(units(self._embeddings), method) if count > 1 else np.zeros((0, 4))

    def centroids(self, threshold: float, min_size: int, count: SpeakerCount) -> np.ndarray:
        """(clusters, width). Clusters under `min_size` join the nearest larger one."""
        total = len(self._embeddings)
        min_size = max(min(min_size, round(0.1 * total)), 1)
        level = self._level(threshold, min_size, count)
        while min_size > 1 and max(self._large_counts(min_size)[level], 1) < count.fewest:
            min_size //= 2
            level = self._level(threshold, min_size, count)
        labels = self._labels(level)
        large = np.flatnonzero(np.bincount(labels) >= min_size)
        if not len(large):
            return self._embeddings.mean(0, keepdims=True)
        means = means_by_label(units(self._embeddings), labels)
        nearest = (units(means) @ units(means[large]).T).argmax(1)
        nearest[large] = np.arange(len(large))
        return means_by_label(self._embeddings, nearest[labels])

    @cached_property
    def _ordered(self) -> tuple[np.ndarray, np.ndarray]:
        """The merges from low to high, and their heights.

        With centroid linkage a merge can be lower than one inside it, and then counts as that one.
        """
        total = len(self._embeddings)
        heights = np.zeros(2 * total - 1)
        for index, (first, second, height, _) in enumerate(self._merges):
            heights[total + index] = max(height, heights[int(first)], heights[int(second)])
        order = np.argsort(heights[total:], kind="stable")
        return order, heights[total:][order]

    def _large_counts(self, min_size: int) -> np.ndarray:
        """How many clusters are large after 0, 1, 2... merges."""
        total = len(self._embeddings)
        is_large = (np.append(np.ones(total), self._merges[:, 3]) >= min_size).astype(int)
        change = is_large[total:] - is_large[self._merges[:, :2].astype(int)].sum(1)
        return np.cumsum(np.append(is_large[:total].sum(), change[self._ordered[0]]))

    def _level(self, threshold: float, min_size: int, count: SpeakerCount) -> int:
        """How many merges to make: the number nearest the threshold that best fits the count."""
        at_threshold = np.searchsorted(self._ordered[1], threshold, side="right")
        counts = np.maximum(self._large_counts(min_size), 1)
        misfit = np.maximum(np.maximum(count.fewest - counts, counts - count.most), 0)
        if not misfit[at_threshold]:
            return int(at_threshold)
        # Low in the tree few clusters are large because most points are still alone. Such a
        # level fits a count by accident, so look only from the level with the most upwards.
        levels = np.arange(counts.argmax(), len(counts))
        best = levels[misfit[levels] == misfit[levels].min()]
        return int(best[np.abs(best - at_threshold).argmin()])

    def _labels(self, level: int) -> np.ndarray:
        total = len(self._embeddings)
        roots = np.arange(2 * total - 1)
        for index in self._ordered[0][:level][::-1]:
            first, second = self._merges[index, :2]
            roots[int(first)] = roots[int(second)] = roots[total + index]
        return np.unique(roots[:total], return_inverse=True)[1]


def assign(
    embeddings: np.ndarray, is_active: np.ndarray, centroids: np.ndarray, *, one_to_one: bool
) -> np.ndarray:
    """Each (window, speaker)'s nearest centroid, or -1 where the speaker is inactive."""
    cosines = units(embeddings) @ units(centroids).T
    clusters = np.where(is_active, cosines.argmax(-1), -1)
    if one_to_one:
        for window in np.flatnonzero(is_active.sum(1) > 1):
            speakers = np.flatnonzero(is_active[window])
            rows, columns = linear_sum_assignment(cosines[window, speakers], maximize=True)
            clusters[window, speakers[rows]] = columns
    return clusters


def units(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def means_by_label(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sums = np.zeros((labels.max() + 1, vectors.shape[1]), vectors.dtype)
    np.add.at(sums, labels, vectors)
    return sums / np.bincount(labels)[:, None].astype(vectors.dtype)
