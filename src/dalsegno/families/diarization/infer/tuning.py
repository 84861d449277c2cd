"""Fits a pipeline's thresholds to development data.

The networks run once. After that a trial costs milliseconds, so a grid is searched in full.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from dalsegno.families.diarization.data.conversations import Conversation
from dalsegno.families.diarization.evaluate.der import Errors, count_errors
from dalsegno.families.diarization.infer.clustering import SpeakerCount
from dalsegno.families.diarization.infer.pipeline import Pipeline, Thresholds
from dalsegno.storage import digest_bytes

logger = logging.getLogger(__name__)

_LEVELS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
_CUTS = np.arange(0.2, 1.6, 0.025).round(3)
_CLUSTER_SIZES = (12, 20, 6, 3, 1)
_GAP_SECONDS = (0.0, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
# A trial with this many speakers too many is slow to score, and counts as finding nobody.
_HOPELESS_EXTRA_CLUSTERS = 100
# A cut is judged with its neighbours, so that a lucky dip or a cliff's edge does not win.
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9


def tune(
    pipeline: Pipeline,
    conversations: Sequence[Conversation],
    *,
    collar: float = 0.0,
    skip_overlap: bool = False,
) -> dict[str, Any]:
    """Set the thresholds that give the lowest DER, and report it before and after."""
    before = pipeline.config.thresholds
    levels = _LEVELS if pipeline.segmenter.powerset is None else ()
    trials = _Trials(
        pipeline,
        conversations,
        list(dict.fromkeys([before.segmentation, *levels])),
        collar,
        skip_overlap,
    )
    best = trials.best_clustering(before)
    if levels:
        level = min(levels, key=lambda level: trials.der(_changed(best, segmentation=level)))
        best = trials.best_clustering(_changed(best, segmentation=level))
    best = min((_changed(best, min_gap_seconds=gap) for gap in _GAP_SECONDS), key=trials.der)
    best = min(best, before, key=trials.der)
    pipeline.config = pipeline.config.model_copy(update={"thresholds": best})
    return {
        "files": len(conversations),
        "der_before": trials.der(before),
        "der": trials.der(best),
        "thresholds": best.model_dump(),
    }


class _Trials:
    def __init__(
        self,
        pipeline: Pipeline,
        conversations: Sequence[Conversation],
        levels: Sequence[float],
        collar: float,
        skip_overlap: bool,
    ) -> None:
        self._conversations = conversations
        self._collar, self._skip_overlap = collar, skip_overlap
        self._analyses = []
        for number, each in enumerate(conversations, 1):
            logger.info("Analysing %s (%d of %d).", each.name, number, len(conversations))
            analyses = pipeline.analyse(each.recording.path, levels)
            self._analyses.append(dict(zip(levels, analyses, strict=True)))
        self._known: dict[tuple[Any, ...], Errors] = {}

    def der(self, thresholds: Thresholds) -> float:
        files = range(len(self._conversations))
        return Errors.pooled(self._errors(file, thresholds) for file in files).der

    def best_clustering(self, start: Thresholds) -> Thresholds:
        candidates: list[tuple[float, Thresholds]] = []
        for size in _CLUSTER_SIZES:
            row = [
                _changed(start, clustering=float(cut), min_cluster_size=size, one_to_one=False)
                for cut in _CUTS
            ]
            rates = np.pad([self.der(each) for each in row], len(_SMOOTHING) // 2, mode="edge")
            smooth = np.convolve(rates, _SMOOTHING, "valid")
            lowest = np.flatnonzero(smooth <= smooth.min() + 1e-9)
            candidates.append((smooth.min(), row[lowest[len(lowest) // 2]]))
        best = min(candidates, key=lambda candidate: candidate[0])[1]
        return min(best, _changed(best, one_to_one=True), key=self.der)

    def _errors(self, file: int, thresholds: Thresholds) -> Errors:
        analysis, each = self._analyses[file][thresholds.segmentation], self._conversations[file]
        clusters = analysis.cluster(
            thresholds.clustering,
            thresholds.min_cluster_size,
            SpeakerCount(),
            one_to_one=thresholds.one_to_one,
        )
        if clusters.max() > len({turn.label for turn in each.turns}) + _HOPELESS_EXTRA_CLUSTERS:
            clusters = np.full_like(clusters, -1)
        # Most cuts give the same clusters as a neighbour.
        key = (
            file,
            thresholds.segmentation,
            thresholds.min_gap_seconds,
            digest_bytes(clusters.tobytes()),
        )
        if key not in self._known:
            turns = analysis.turns(clusters, min_gap_seconds=thresholds.min_gap_seconds)
            self._known[key] = count_errors(
                each.turns,
                turns,
                each.regions,
                collar=self._collar,
                skip_overlap=self._skip_overlap,
            )
        return self._known[key]


def _changed(thresholds: Thresholds, **changes: Any) -> Thresholds:
    return thresholds.model_copy(update=changes)
