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
# The mean of t seconds is about t / (t + _NOISE_SECONDS) voice.
_NOISE_SECONDS = 1.5
# A cluster is judged by its part in this much speech, at its busiest. Scattered laughs and coughs
# then weigh no more in an hour than in a minute.
_STRETCH_SECONDS = 15.0
# More such stretches than this do not make its mean any surer.
_MOST_STRETCHES = 3
# How far a cosine moves if the segmenter took two clusters for one voice, or for two. It often
# misses a change of speaker, and seldom invents one.
_WEIGHT_OF_SAME = 0.05
_WEIGHT_OF_APART = 0.15
_HALF_TRUSTED_PAIRS = 8.0
# The thresholds suit vectors of two speakers that are at most this alike.
_STRANGERS_COSINE = 0.1
# Those of one speaker must stay this alike, or what is taken away is the voice itself.
_OWN_COSINE = 0.3
_FEWEST_STRANGERS_RATIO = 0.1
_SPLIT_ITERATIONS = 10


class LocalSpeakers(NamedTuple):
    """Which vectors the segmenter took for one voice."""

    by_speaker: csr_array
    """(windows * speakers, vectors): the seconds of each vector that one window's speaker has."""
    by_window: csr_array
    """(windows, vectors): the same, summed over each window's speakers."""

    def pairs(self, members: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of seconds that share a window, for each two of the (vectors, clusters).

        Both are (clusters, clusters): the pairs that it gave one speaker, and those it gave two.
        """
        same, every = ((part.T @ part).toarray() for part in (each @ members for each in self))
        return same, every - same

    def pairs_of_vectors(self, members: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The same as (vectors, clusters), without a vector's pairs with itself."""
        same, every = (
            (each.T @ (each @ members)).toarray()
            - each.power(2).sum(0)[:, None] * members.toarray()
            for each in self
        )
        return same, every - same

    def products(self, points: np.ndarray) -> np.ndarray:
        """The dot products of different vectors, summed over those two kinds of pairs."""
        same, every = (np.square(each @ points).sum() for each in self)
        with_itself, with_itself_at_all = (
            each.power(2).sum(0) @ np.square(points).sum(1) for each in self
        )
        return np.array([same - with_itself, every - with_itself_at_all - (same - with_itself)])


class Voices:
    """A recording's vectors in time order, and the seconds of speech that each stands for."""

    def __init__(
        self, vectors: np.ndarray, seconds: np.ndarray, local: LocalSpeakers | None = None
    ) -> None:
        self.vectors, self.seconds, self._local = vectors, seconds, local
        self._starts = np.cumsum(seconds) - seconds
        self._dendrograms: dict[Linkage, Dendrogram] = {}
        self._latest: tuple[object, np.ndarray] | None = None

    def cluster(self, thresholds: Thresholds, count: SpeakerCount, plda: Plda | None) -> np.ndarray:
        """Each vector's speaker, counted from 0."""
        # Tuning tries many of the later settings in a row.
        later = ("same_speaker", "min_speaker_seconds", "min_speaker_share", "min_gap_seconds")
        key = thresholds.model_dump(exclude=set(later)), plda
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._refined(thresholds, plda)
        labels = self._latest[1].copy()
        if thresholds.same_speaker is not None:
            labels = self._reassigned(self._steadied(labels, thresholds.same_speaker, thresholds))
        while labels.max() + 1 > count.most:
            labels = self._with_one_fewer(labels)
        while labels.max() + 1 < min(count.fewest, len(labels)):
            labels = self._with_one_more(labels, self._latest[1])
        return labels

    def centroids(self, labels: np.ndarray) -> np.ndarray:
        """(speakers, width): unit vectors in the embedding's own space."""
        return units(self._sums(labels, units(self.vectors)))

    @cached_property
    def _units(self) -> np.ndarray:
        """Unit vectors, less as much of their mean as a shared channel or the model puts in all."""
        points = units(self.vectors.astype(float))
        if self._local is None:
            return points
        pairs = same, apart = self._local.products(np.ones((len(points), 1)))
        if min(same, apart) <= _FEWEST_STRANGERS_RATIO * (same + apart):
            return points
        mean, best = np.average(points, axis=0, weights=self.seconds), points
        for ratio in 1 - np.geomspace(1, 0.01, 50):
            centred = units(points - ratio * mean)
            own, strangers = self._local.products(centred) / pairs
            if own < _OWN_COSINE:
                break
            best = centred
            if strangers <= _STRANGERS_COSINE:
                break
        return best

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
        self, labels: np.ndarray, same_speaker: float, thresholds: Thresholds
    ) -> np.ndarray:
        """Joins clusters that are one voice, and shares out those too brief to be a speaker."""
        fewest = min(thresholds.min_speaker_share * self.seconds.sum(), _STRETCH_SECONDS)
        while labels.max():
            seconds = np.bincount(labels, self.seconds)
            busiest = np.array([self._busiest(rows) for rows in _rows_by_label(labels)])
            is_brief = (busiest < thresholds.min_speaker_seconds) | (seconds < fewest)
            centroids = units(self._sums(labels))
            trusted = np.minimum(seconds, np.minimum(_MOST_STRETCHES * busiest, _STRETCH_SECONDS))
            likeness = self._likeness(labels, centroids, trusted)
            if likeness.max() >= same_speaker:
                first, second = np.unravel_index(likeness.argmax(), likeness.shape)
                labels = np.where(labels == first, second, labels)
            elif is_brief.any():
                briefest = np.where(is_brief, seconds, np.inf).argmin()
                cosines = self._units[labels == briefest] @ centroids.T
                cosines[:, briefest] = -np.inf
                labels[labels == briefest] = cosines.argmax(1)
            else:
                break
            labels = _renumbered(labels)
        return labels

    def _reassigned(self, labels: np.ndarray) -> np.ndarray:
        """Each vector goes to the speaker whose other vectors it is most like."""
        if self._local is None or not labels.max():
            return labels
        members, sums = _members(labels), self._sums(labels)
        cosines = self._units @ units(sums).T
        others = units(sums[labels] - self.seconds[:, None] * self._units)
        cosines[np.arange(len(labels)), labels] = (self._units * others).sum(1)
        view = _view(*self._local.pairs_of_vectors(members))
        return _renumbered((cosines + _WEIGHT_OF_SAME * view).argmax(1))

    def _busiest(self, rows: np.ndarray) -> float:
        """The most seconds that these vectors have in any stretch of the speech."""
        starts, own = self._starts[rows], np.append(0, np.cumsum(self.seconds[rows]))
        return (own[np.searchsorted(starts, starts + _STRETCH_SECONDS)] - own[:-1]).max()

    def _likeness(
        self, labels: np.ndarray, centroids: np.ndarray, seconds: np.ndarray
    ) -> np.ndarray:
        """The clusters' corrected cosines, moved by the segmenter's view."""
        likeness = _corrected_cosines(centroids, seconds)
        if self._local is not None:
            view = _view(*self._local.pairs(_members(labels)))
            likeness += view * np.where(view > 0, _WEIGHT_OF_SAME, _WEIGHT_OF_APART)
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

    def _with_one_more(self, labels: np.ndarray, finer: np.ndarray) -> np.ndarray:
        """Splits off the likeliest other voice: half of a cluster, or one of VBx's within it."""
        splits = [
            (rows[is_apart], rows[~is_apart])
            for rows in _rows_by_label(labels)
            for is_apart in (self._half(rows), *(finer[rows] == np.unique(finer[rows])[:, None]))
            if not is_apart.all()
        ]
        labels = labels.copy()
        labels[max(splits, key=self._distinctness)[0]] = labels.max() + 1
        return labels

    def _distinctness(self, sides: tuple[np.ndarray, np.ndarray]) -> float:
        """Ward's measure without the noise, and without the weight that length alone gives."""
        busiest = np.array([self._busiest(rows) for rows in sides])
        centroids = units(np.stack([self.seconds[rows] @ self._units[rows] for rows in sides]))
        return (1 - _corrected_cosines(centroids, busiest)[0, 1]) / (1 / busiest).sum()

    def _half(self, rows: np.ndarray) -> np.ndarray:
        """Which of the vectors are on one side, by two-means from their principal axis."""
        seconds = self.seconds[rows]
        points = self._units[rows] - np.average(self._units[rows], axis=0, weights=seconds)
        axis = np.linalg.svd(points * np.sqrt(seconds)[:, None], full_matrices=False)[2][0]
        along = points @ axis
        is_apart = np.arange(len(rows)) == along.argmax()
        for _ in range(_SPLIT_ITERATIONS):
            if not 0 < np.count_nonzero(along > 0) < len(rows):
                break
            is_apart = along > 0
            first, second = (
                np.average(points[side], 0, seconds[side]) for side in (is_apart, ~is_apart)
            )
            along = (points - (first + second) / 2) @ (first - second)
        return is_apart

    def _sums(self, labels: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        return _members(labels, self.seconds).T @ (self._units if points is None else points)


def _view(same: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """From 1, where the segmenter surely found one voice, to -1 for two."""
    return (same - apart) / (same + apart + _HALF_TRUSTED_PAIRS)


def _corrected_cosines(centroids: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """What the cosines would be with no noise, for means of this many seconds."""
    seconds = np.maximum(seconds, _NOISE_SECONDS)
    purity = np.sqrt(seconds / (seconds + _NOISE_SECONDS))
    return centroids @ centroids.T / np.outer(purity, purity)


def _rows_by_label(labels: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]


def _members(labels: np.ndarray, weights: np.ndarray | None = None) -> csr_array:
    """(vectors, clusters)"""
    values = np.ones(len(labels)) if weights is None else weights
    return csr_array((values, (np.arange(len(labels)), labels)))


def _renumbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]
