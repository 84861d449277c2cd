"""Fits a pipeline's thresholds to development data.

The networks run once for each window length, and a trial then costs milliseconds.
"""

import logging
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, get_args

import numpy as np

from dalsegno.families.diarization.data.conversations import Conversation
from dalsegno.families.diarization.evaluate.der import Errors, count_errors
from dalsegno.families.diarization.infer.clustering import Linkage, SpeakerCount
from dalsegno.families.diarization.infer.pipeline import Pipeline, Thresholds
from dalsegno.storage import digest_bytes

logger = logging.getLogger(__name__)

_LEVELS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
_CUTS = np.arange(0.3, 1.45, 0.03).round(3)
_CLUSTER_SIZES = (12, 30, 4, 1)
# A segmenter that confuses speakers blurs each embedding, and fewer meet in a shorter window.
_SHORT_WINDOW_SHARE = 0.4
_SHORTEST_WINDOW_SECONDS = 1.0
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
    chunk_seconds = pipeline.config.segmenter.chunk_seconds
    shorter = round(_SHORT_WINDOW_SHARE * chunk_seconds, 2)
    windows = [
        before.window_seconds,
        None,
        shorter if shorter >= _SHORTEST_WINDOW_SECONDS else None,
    ]
    levels = [before.segmentation, *(_LEVELS if pipeline.segmenter.powerset is None else ())]
    levels = list(dict.fromkeys(levels))
    results = []
    for window in dict.fromkeys(windows):
        trials = _Trials(pipeline, conversations, levels, window, collar, skip_overlap)
        start = _changed(before, window_seconds=window)
        results += [(trials.der(each), each) for each in (start, _search(trials, start, levels))]
    der, best = min(results, key=itemgetter(0))
    pipeline.config = pipeline.config.model_copy(update={"thresholds": best})
    return {
        "files": len(conversations),
        "der_before": results[0][0],
        "der": der,
        "thresholds": best.model_dump(),
    }


def _search(trials: "_Trials", start: Thresholds, levels: Sequence[float]) -> Thresholds:
    best = trials.best_clustering(_changed(start, min_gap_seconds=0.0))
    if len(levels) > 1:
        level = min(levels, key=lambda level: trials.der(_changed(best, segmentation=level)))
        best = trials.best_clustering(_changed(best, segmentation=level))
    return min((_changed(best, min_gap_seconds=gap) for gap in _GAP_SECONDS), key=trials.der)


class _Trials:
    def __init__(
        self,
        pipeline: Pipeline,
        conversations: Sequence[Conversation],
        levels: Sequence[float],
        window_seconds: float | None,
        collar: float,
        skip_overlap: bool,
    ) -> None:
        self._conversations = conversations
        self._collar, self._skip_overlap = collar, skip_overlap
        self._analyses = []
        for number, each in enumerate(conversations, 1):
            logger.info("Analysing %s (%d of %d).", each.name, number, len(conversations))
            analyses = pipeline.analyse(each.recording.path, levels, window_seconds)
            self._analyses.append(dict(zip(levels, analyses, strict=True)))
        self._known: dict[tuple[Any, ...], Errors] = {}

    def der(self, thresholds: Thresholds) -> float:
        files = range(len(self._conversations))
        return Errors.pooled(self._errors(file, thresholds) for file in files).der

    def best_clustering(self, start: Thresholds) -> Thresholds:
        usual, *other_sizes = _CLUSTER_SIZES
        start = _changed(start, min_cluster_size=usual, one_to_one=False)
        found = [self._best_cut(_changed(start, linkage=each)) for each in get_args(Linkage)]
        start = min(found, key=itemgetter(0))[1]
        found += [self._best_cut(_changed(start, min_cluster_size=size)) for size in other_sizes]
        best = min(found, key=itemgetter(0))[1]
        return min(best, _changed(best, one_to_one=True), key=self.der)

    def _best_cut(self, start: Thresholds) -> tuple[float, Thresholds]:
        row = [_changed(start, clustering=float(cut)) for cut in _CUTS]
        rates = np.pad([self.der(each) for each in row], len(_SMOOTHING) // 2, mode="edge")
        smooth = np.convolve(rates, _SMOOTHING, "valid")
        lowest = np.flatnonzero(smooth <= smooth.min() + 1e-9)
        return smooth.min(), row[lowest[len(lowest) // 2]]

    def _errors(self, file: int, thresholds: Thresholds) -> Errors:
        analysis, each = self._analyses[file][thresholds.segmentation], self._conversations[file]
        clusters = analysis.cluster(
            thresholds.clustering,
            thresholds.min_cluster_size,
            SpeakerCount(),
            linkage=thresholds.linkage,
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
