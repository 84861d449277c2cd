"""What the networks say of one recording, and the way from there to speaker turns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.thresholds import Linkage, Thresholds
from dalsegno.families.diarization.models.clustering.agglomerative import (
    Dendrogram,
    SpeakerCount,
    assign,
    units,
)
from dalsegno.families.diarization.models.clustering.counting import LocalSpeakers, Voices
from dalsegno.families.diarization.models.clustering.plda import Plda
from dalsegno.families.diarization.models.pieces import NOBODY
from dalsegno.families.diarization.models.windows import Windows
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Span, Turn

# An embedding of less lone speech than this share of a window is too noisy to shape a cluster.
_RELIABLE_RATIO = 0.2


class Diarization(NamedTuple):
    turns: list[Turn]
    vectors: dict[str, np.ndarray]
    """Each speaker's voice as a unit vector, comparable with what the embedding's `embed` gives."""


class Assignment(NamedTuple):
    clusters: np.ndarray
    """(windows, speakers): who each one is in the recording, or `NOBODY`."""
    centroids: np.ndarray
    """(clusters, width)"""
    certain: np.ndarray | None = None
    """(frames,): a cluster that outranks the windows' votes, or `NOBODY`."""


@dataclass(frozen=True)
class BaseAnalysis(ABC):
    windows: Windows
    seconds: float
    is_speaking: np.ndarray
    """(windows, frames, speakers)"""
    name: str = field(default="the recording", kw_only=True)
    """For messages."""
    _dendrograms: dict[Linkage, Dendrogram] = field(default_factory=dict, init=False)

    @property
    @abstractmethod
    def voices(self) -> Voices:
        """The vectors that shape the clusters."""

    @abstractmethod
    def frames_of_voices(self) -> list[np.ndarray]:
        """The recording's frames that each of those was made from."""

    @abstractmethod
    def assign(self, thresholds: Thresholds, count: SpeakerCount, plda: Plda | None) -> Assignment:
        """Who is who."""

    def diarize(
        self, assignment: Assignment, *, min_gap_seconds: float = 0.0, exclusive: bool = False
    ) -> Diarization:
        """Each frame goes to as many clusters as the windows count, those with the most votes."""
        counts = np.minimum(self._counts, 1) if exclusive else self._counts
        certain = np.full(len(counts), NOBODY) if assignment.certain is None else assignment.certain
        winners = self._most_voted(assignment.clusters, counts, certain)
        spoken = (
            (self.windows.frames.spans((winners == cluster).any(0), self.seconds), cluster)
            for cluster in np.unique(winners[winners >= 0])
        )
        ordered = sorted(each for each in spoken if each[0])
        found: dict[str, list[Span]] = {}
        for number, (own, _) in enumerate(ordered):
            filled = spans.union(own, bridge=min_gap_seconds)
            if exclusive:
                others = (*found.values(), *(times for times, _ in ordered[number + 1 :]))
                filled = spans.difference(
                    filled, spans.union(span for other in others for span in other)
                )
            found[f"SPEAKER_{number:02d}"] = filled
        vectors = units(assignment.centroids[[cluster for _, cluster in ordered]]).astype(
            np.float32
        )
        return Diarization(spans.as_turns(found), dict(zip(found, vectors, strict=True)))

    def _agglomerated(self, thresholds: Thresholds, count: SpeakerCount) -> np.ndarray:
        """The centroids, (clusters, width)."""
        if (linkage := thresholds.linkage) not in self._dendrograms:
            self._dendrograms[linkage] = Dendrogram(self.voices.vectors, linkage)
        cut = thresholds.clustering, thresholds.min_cluster_size
        return self._dendrograms[linkage].centroids(*cut, count)

    def _most_voted(
        self, clusters: np.ndarray, counts: np.ndarray, certain: np.ndarray
    ) -> np.ndarray:
        """(ranks, frames): each frame's clusters, then -1.

        Only the leaders are kept, so memory does not grow with the number of clusters.
        """
        leaders = np.full((counts.max(), len(counts)), -1, np.int32)
        leading_votes = np.zeros(leaders.shape, np.uint8)
        for cluster in np.setdiff1d(np.union1d(clusters, certain), NOBODY):
            is_member = clusters == cluster
            tally = np.zeros(len(counts), np.uint8)
            for window in np.flatnonzero(is_member.any(1)):
                activity = self.is_speaking[window] @ is_member[window]
                tally[self._offsets[window] :][: len(activity)] += activity
            tally[certain == cluster] = np.iinfo(tally.dtype).max
            at = np.flatnonzero(tally)
            names, votes = np.full(len(at), cluster), tally[at]
            for rank in range(len(leaders)):  # whoever is displaced tries the next rank
                held, held_votes = leaders[rank, at], leading_votes[rank, at]
                wins = votes > held_votes
                leaders[rank, at], names = np.where(wins, names, held), np.where(wins, held, names)
                leading_votes[rank, at] = np.maximum(votes, held_votes)
                votes = np.minimum(votes, held_votes)
        leaders[np.arange(len(leaders))[:, None] >= counts] = -1
        return leaders

    @cached_property
    def _offsets(self) -> list[int]:
        return self.windows.offsets(len(self.is_speaking))

    @cached_property
    def _counts(self) -> np.ndarray:
        speaking = self.is_speaking.sum(-1, dtype=np.uint8)
        covering = self.windows.add_up(np.ones_like(speaking))
        return np.rint(self.windows.add_up(speaking) / covering).astype(int)

    @cached_property
    def _is_alone(self) -> np.ndarray:
        return self.is_speaking & (self.is_speaking.sum(-1, keepdims=True, dtype=np.uint8) == 1)

    @property
    def _frame_seconds(self) -> float:
        return self.windows.frames.step / RATE


@dataclass(frozen=True)
class Analysis(BaseAnalysis):
    """With a vector for each speaker in each window."""

    embeddings: np.ndarray
    """(windows, speakers, width)"""

    @cached_property
    def voices(self) -> Voices:
        frames = self.is_speaking.sum(1)[self._is_reliable]
        seconds = frames * self._frame_seconds / self.windows.hops  # as windows overlap
        return Voices(self.embeddings[self._is_reliable], seconds)

    def frames_of_voices(self) -> list[np.ndarray]:
        return [
            self._offsets[window] + np.flatnonzero(self.is_speaking[window, :, speaker])
            for window, speaker in np.argwhere(self._is_reliable)
        ]

    def assign(self, thresholds: Thresholds, count: SpeakerCount, plda: Plda | None) -> Assignment:
        if not self._is_active.any():
            return Assignment(np.full(self._is_active.shape, NOBODY), self.voices.vectors)
        if thresholds.method == "vbx":
            centroids = self.voices.centroids(self.voices.cluster(thresholds, count, plda))
        else:
            centroids = self._agglomerated(thresholds, count)
        clusters = assign(
            self.embeddings, self._is_active, centroids, one_to_one=thresholds.one_to_one
        )
        return Assignment(clusters, centroids)

    @cached_property
    def _is_active(self) -> np.ndarray:
        return self.is_speaking.any(1) & np.isfinite(self.embeddings).all(-1)

    @cached_property
    def _is_reliable(self) -> np.ndarray:
        is_reliable = self._is_active & (self._is_alone.mean(1) >= _RELIABLE_RATIO)
        return is_reliable if is_reliable.any() else self._is_active


@dataclass(frozen=True)
class PieceAnalysis(BaseAnalysis):
    """With a vector for each piece of one voice."""

    pieces: np.ndarray
    """(frames,): each frame's piece, or `NOBODY`."""
    vectors: np.ndarray
    """(pieces, width)"""

    @cached_property
    def voices(self) -> Voices:
        seconds = np.bincount(self.pieces[self.pieces != NOBODY]) * self._frame_seconds
        return Voices(self.vectors, seconds, self._local)

    def frames_of_voices(self) -> list[np.ndarray]:
        frames = np.flatnonzero(self.pieces != NOBODY)
        return np.split(frames, np.flatnonzero(np.diff(self.pieces[frames])) + 1)[
            : len(self.vectors)
        ]

    def assign(self, thresholds: Thresholds, count: SpeakerCount, plda: Plda | None) -> Assignment:
        is_active: np.ndarray = np.any(self.is_speaking, axis=1)
        if not len(self.vectors):
            return Assignment(np.full(is_active.shape, NOBODY), self.vectors)
        if thresholds.method == "vbx":
            labels = self.voices.cluster(thresholds, count, plda)
        else:
            centroids = self._agglomerated(thresholds, count)
            nearest = (self.vectors @ units(centroids).T).argmax(1)
            labels = np.unique(nearest, return_inverse=True)[1]
        seconds = self._local.by_speaker @ np.eye(labels.max() + 1)[labels]
        clusters = np.where(seconds.any(1), seconds.argmax(1), NOBODY).reshape(is_active.shape)
        certain = np.append(labels, NOBODY)[self.pieces]
        self._guess_unembedded(clusters, is_active, certain)
        return Assignment(clusters, self.voices.centroids(labels), certain)

    def _guess_unembedded(
        self, clusters: np.ndarray, is_active: np.ndarray, certain: np.ndarray
    ) -> None:
        """One who is never alone in a window is taken for the nearest in time who is not in it."""
        frames = np.flatnonzero(certain != NOBODY)
        changes = np.flatnonzero(np.diff(self.pieces[frames], prepend=NOBODY))
        starts, owners = frames[changes], certain[frames[changes]]
        for window, speaker in np.argwhere(is_active & (clusters == NOBODY)):
            middle = (
                self._offsets[window] + np.flatnonzero(self.is_speaking[window, :, speaker]).mean()
            )
            distances = np.abs(starts - middle) + len(certain) * np.isin(owners, clusters[window])
            clusters[window, speaker] = owners[distances.argmin()]

    @cached_property
    def _local(self) -> LocalSpeakers:
        count, _, speakers = self.is_speaking.shape
        window, frame, speaker = np.nonzero(self._is_alone)
        piece = self.pieces[np.array(self._offsets)[window] + frame]
        window, speaker, piece = (each[piece != NOBODY] for each in (window, speaker, piece))
        seconds = np.full(len(piece), self._frame_seconds)
        return LocalSpeakers(
            csr_array(
                (seconds, (window * speakers + speaker, piece)),
                (count * speakers, len(self.vectors)),
            ),
            csr_array((seconds, (window, piece)), (count, len(self.vectors))),
        )
