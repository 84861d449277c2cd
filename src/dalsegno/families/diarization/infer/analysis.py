"""What the networks say of one recording, and the way from there to speaker turns."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dalsegno.families.diarization import spans
from dalsegno.families.diarization.infer.clustering import Dendrogram, Linkage, SpeakerCount, assign
from dalsegno.families.diarization.infer.windows import Windows
from dalsegno.media.turns.annotations import Span, Turn

# An embedding of less lone speech than this share of a window is too noisy to shape a cluster.
_RELIABLE_SHARE = 0.2


@dataclass(frozen=True)
class Analysis:
    windows: Windows
    seconds: float
    is_speaking: np.ndarray
    """(windows, frames, speakers)"""
    embeddings: np.ndarray
    """(windows, speakers, width)"""
    _dendrograms: dict[Linkage, Dendrogram] = field(default_factory=dict, init=False)

    def cluster(
        self,
        threshold: float,
        min_size: int,
        count: SpeakerCount,
        *,
        linkage: Linkage = "centroid",
        one_to_one: bool = False,
    ) -> np.ndarray:
        """(windows, speakers): who each one is in the recording, or -1 for nobody."""
        if not self._is_active.any():
            return np.full(self._is_active.shape, -1)
        if linkage not in self._dendrograms:
            self._dendrograms[linkage] = Dendrogram(self._reliable_embeddings(), linkage)
        centroids = self._dendrograms[linkage].centroids(threshold, min_size, count)
        return assign(self.embeddings, self._is_active, centroids, one_to_one=one_to_one)

    def turns(
        self, clusters: np.ndarray, *, min_gap_seconds: float = 0.0, exclusive: bool = False
    ) -> list[Turn]:
        """Each frame goes to as many clusters as the windows count, those with the most votes."""
        counts = np.minimum(self._counts, 1) if exclusive else self._counts
        winners = self._most_voted(clusters, counts)
        active = ((winners == cluster).any(0) for cluster in np.unique(winners[winners >= 0]))
        times = sorted(
            filter(None, (self.windows.frames.spans(row, self.seconds) for row in active))
        )
        found: dict[str, list[Span]] = {}
        for number, own in enumerate(times):
            filled = spans.union(own, bridge=min_gap_seconds)
            if exclusive:
                taken = [
                    span for other in (*found.values(), *times[number + 1 :]) for span in other
                ]
                filled = spans.difference(filled, spans.union(taken))
            found[f"SPEAKER_{number:02d}"] = filled
        return spans.as_turns(found)

    def _most_voted(self, clusters: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(ranks, frames): each frame's clusters, then -1.

        Only the leaders are kept, so memory does not grow with the number of clusters.
        """
        leaders = np.full((counts.max(), len(counts)), -1, np.int32)
        leading_votes = np.zeros(leaders.shape, np.uint8)
        for cluster in np.unique(clusters[clusters >= 0]):
            is_member = clusters == cluster
            tally = np.zeros(len(counts), np.uint8)
            for window in np.flatnonzero(is_member.any(1)):
                activity = self.is_speaking[window] @ is_member[window]
                tally[self._offsets[window] :][: len(activity)] += activity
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
    def _is_active(self) -> np.ndarray:
        return self.is_speaking.any(1) & np.isfinite(self.embeddings).all(-1)

    def _reliable_embeddings(self) -> np.ndarray:
        is_alone = self.is_speaking & (self.is_speaking.sum(-1, keepdims=True, dtype=np.uint8) == 1)
        is_reliable = self._is_active & (is_alone.mean(1) >= _RELIABLE_SHARE)
        return self.embeddings[is_reliable if is_reliable.any() else self._is_active]
