"""Finds a recording's speakers among its vectors, with a count that holds at any length.

VBx charges a fixed price for a speaker while the evidence grows with the recording, so sooner or
later it splits one person by their tone. The cosine between two clusters' means does not depend
on length, and has the last word.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dalsegno.families.diarization.config.thresholds import Linkage, Thresholds
from dalsegno.families.diarization.models.clustering import vbx
from dalsegno.families.diarization.models.clustering.agglomerative import (
    Dendrogram,
    SpeakerCount,
    units,
)
from dalsegno.families.diarization.models.clustering.plda import MOST_DIMENSIONS, Plda

_MOST_STARTING_CLUSTERS = 200
# The mean of t seconds is about t / (t + _NOISE_SECONDS) voice. Speech past the cap adds little.
_NOISE_SECONDS = 1.5
_SETTLED_SECONDS = 10.0
# How far the segmenter's opinion moves a cosine, and the pairs of seconds that earn it half.
_SEGMENTER_WEIGHT = 0.2
_HALF_TRUSTED_PAIRS = 8.0
# Laughs and coughs add up to a cluster in any long recording.
_SMALLEST_SHARE = 0.004
# The thresholds suit vectors of different speakers that are at most this alike.
_STRANGERS_COSINE = 0.3
_FEWEST_STRANGERS_SHARE = 0.1
_SPLIT_ITERATIONS = 10


class Hearing(NamedTuple):
    """Which vectors the segmenter took for one voice."""

    by_speaker: csr_array
    """(windows * speakers, vectors): the seconds of each vector that one window's speaker has."""
    by_window: csr_array
    """(windows, vectors): the same, summed over each window's speakers."""

    def pairs(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The products of `values` (vectors, width), over pairs of seconds that share a window.

        Both are (width, width): for pairs that it gave one speaker, and for those it gave two.
        """
        same, every = (part.T @ part for part in (each @ values for each in self))
        return same, every - same


class Voices:
    """A recording's vectors in time order, and the seconds of speech that each stands for."""

    def __init__(
        self, vectors: np.ndarray, seconds: np.ndarray, hearing: Hearing | None = None
    ) -> None:
        self.vectors, self.seconds, self._hearing = vectors, seconds, hearing
        self._dendrograms: dict[Linkage, Dendrogram] = {}
        self._latest: tuple[object, np.ndarray] | None = None

    def cluster(self, thresholds: Thresholds, count: SpeakerCount, plda: Plda | None) -> np.ndarray:
        """Each vector's speaker, counted from 0."""
        # Tuning tries many of the later settings in a row.
        key = (
            thresholds.changed(same_speaker=None, min_speaker_seconds=0, min_gap_seconds=0),
            plda,
        )
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._refined(thresholds, plda)
        labels = self._latest[1].copy()
        if thresholds.same_speaker is not None:
            labels = self._steadied(labels, thresholds.same_speaker, thresholds.min_speaker_seconds)
        while labels.max() + 1 > count.most:
            labels = self._with_one_fewer(labels)
        while labels.max() + 1 < min(count.fewest, len(labels)):
            labels = self._with_one_more(labels)
        return labels

    def centroids(self, labels: np.ndarray) -> np.ndarray:
        """(speakers, width): unit vectors in the embedding's own space."""
        return units(self._sums(labels, units(self.vectors)))

    @cached_property
    def _units(self) -> np.ndarray:
        """Unit vectors, less as much of their mean as a shared channel or the model puts in all."""
        points = units(self.vectors.astype(float))
        if self._hearing is None:
            return points
        same, apart = (each.item() for each in self._hearing.pairs(np.ones((len(points), 1))))
        if apart <= _FEWEST_STRANGERS_SHARE * (same + apart):
            return points
        mean = np.average(points, axis=0, weights=self.seconds)
        for share in 1 - np.geomspace(1, 0.01, 30):
            centred = units(points - share * mean)
            if np.trace(self._hearing.pairs(centred)[1]) <= _STRANGERS_COSINE * apart:
                break
        return centred

    def _refined(self, thresholds: Thresholds, plda: Plda | None) -> np.ndarray:
        """VBx's clusters, from agglomerative ones."""
        if thresholds.linkage not in self._dendrograms:
            self._dendrograms[thresholds.linkage] = Dendrogram(self._units, thresholds.linkage)
        bounds = SpeakerCount(most=_MOST_STARTING_CLUSTERS)
        starts = self._dendrograms[thresholds.linkage].centroids(thresholds.clustering, 1, bounds)
        # With no PLDA, a wide embedding must not count for more than a narrow one.
        scale = 1 if plda else MOST_DIMENSIONS / self.vectors.shape[1]
        posteriors = vbx.refine(
            self._observations(thresholds, plda),
            (self._units @ units(starts).T).argmax(1),
            fa=scale * thresholds.fa,
            fb=scale * thresholds.fb,
            loop=thresholds.loop,
        )
        return _renumbered(posteriors.argmax(1))

    def _observations(self, thresholds: Thresholds, plda: Plda | None) -> vbx.Observations:
        weights = self.seconds if thresholds.by_duration else np.ones(len(self.seconds))
        if plda is not None:
            return vbx.Observations(*plda.project(self.vectors), weights)
        # Take half of a unit vector's variance to lie between speakers, evenly in all directions.
        width = self.vectors.shape[1]
        return vbx.Observations(self._units * np.sqrt(2 * width), np.ones(width), weights)

    def _steadied(
        self, labels: np.ndarray, same_speaker: float, fewest_seconds: float
    ) -> np.ndarray:
        """Joins clusters that are one voice, and shares out those too brief to be a speaker."""
        fewest_seconds = max(fewest_seconds, _SMALLEST_SHARE * self.seconds.sum())
        while labels.max():
            seconds, centroids = np.bincount(labels, self.seconds), units(self._sums(labels))
            likeness = self._likeness(labels, centroids, seconds)
            if likeness.max() >= same_speaker:
                first, second = np.unravel_index(likeness.argmax(), likeness.shape)
                labels = np.where(labels == first, second, labels)
            elif seconds.min() < fewest_seconds:
                is_brief = labels == seconds.argmin()
                cosines = self._units[is_brief] @ centroids.T
                cosines[:, seconds.argmin()] = -np.inf
                labels[is_brief] = cosines.argmax(1)
            else:
                break
            labels = _renumbered(labels)
        return labels

    def _likeness(
        self, labels: np.ndarray, centroids: np.ndarray, seconds: np.ndarray
    ) -> np.ndarray:
        """The cosines that the clusters would have with no noise, moved by the segmenter's view."""
        settled = np.minimum(seconds, _SETTLED_SECONDS)
        purity = np.sqrt(settled / (settled + _NOISE_SECONDS))
        likeness = centroids @ centroids.T / np.outer(purity, purity)
        if self._hearing is not None:
            same, apart = (each.toarray() for each in self._hearing.pairs(_members(labels)))
            likeness += _SEGMENTER_WEIGHT * (same - apart) / (same + apart + _HALF_TRUSTED_PAIRS)
        np.fill_diagonal(likeness, -np.inf)
        return likeness

    def _with_one_fewer(self, labels: np.ndarray) -> np.ndarray:
        """Ward's rule, which gives up a brief speaker before it joins two who talk a lot."""
        seconds = np.bincount(labels, self.seconds)
        means = self._sums(labels) / seconds[:, None]
        costs = np.square(means[:, None] - means).sum(-1) / (1 / seconds[:, None] + 1 / seconds)
        np.fill_diagonal(costs, np.inf)
        first, second = np.unravel_index(costs.argmin(), costs.shape)
        return _renumbered(np.where(labels == first, second, labels))

    def _with_one_more(self, labels: np.ndarray) -> np.ndarray:
        """Halves the cluster whose halves explain the most variance."""
        members = (np.flatnonzero(labels == label) for label in range(labels.max() + 1))
        halves = (self._halved(rows) for rows in members if len(rows) > 1)
        labels = labels.copy()
        labels[max(halves, key=lambda half: half[0])[1]] = labels.max() + 1
        return labels

    def _halved(self, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """Two-means from the principal axis: the variance that it explains, and one half."""
        seconds = self.seconds[rows]
        points = self._units[rows] - np.average(self._units[rows], axis=0, weights=seconds)
        along = points @ np.linalg.eigh((points.T * seconds) @ points)[1][:, -1]
        is_apart, gain = np.arange(len(rows)) == along.argmax(), 0.0
        for _ in range(_SPLIT_ITERATIONS):
            if not 0 < np.count_nonzero(along > 0) < len(rows):
                break
            is_apart = along > 0
            sides = (is_apart, ~is_apart)
            first, second = (np.average(points[side], 0, seconds[side]) for side in sides)
            along = (points - (first + second) / 2) @ (first - second)
            gain = np.square(first - second).sum() / sum(1 / seconds[side].sum() for side in sides)
        return gain, rows[is_apart]

    def _sums(self, labels: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        return _members(labels, self.seconds).T @ (self._units if points is None else points)


def _members(labels: np.ndarray, weights: np.ndarray | None = None) -> csr_array:
    """(vectors, clusters)"""
    values = np.ones(len(labels)) if weights is None else weights
    return csr_array((values, (np.arange(len(labels)), labels)))


def _renumbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]
