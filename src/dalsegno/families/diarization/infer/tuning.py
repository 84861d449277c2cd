"""Fits a pipeline's thresholds and PLDA to development data.

The networks run once for each window length, and a trial then costs milliseconds.
"""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import product
from operator import itemgetter
from typing import Any, get_args

import numpy as np

from dalsegno.families.diarization.config.thresholds import Linkage, Thresholds
from dalsegno.families.diarization.data.conversations import Conversation
from dalsegno.families.diarization.models.analysis import Assignment, BaseAnalysis
from dalsegno.families.diarization.models.clustering.agglomerative import SpeakerCount
from dalsegno.families.diarization.models.clustering.plda import Plda
from dalsegno.families.diarization.models.listening import Listener
from dalsegno.families.diarization.models.pipeline import Pipeline
from dalsegno.media.turns.der import Errors, count_errors
from dalsegno.storage import digest_bytes

logger = logging.getLogger(__name__)

_LEVELS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
_CUTS = np.arange(0.3, 1.45, 0.03).round(3)
_CLUSTER_SIZES = (12, 30, 4, 1)
_VBX_CUTS = (1.0, 0.9, 1.1, 0.8, 1.2, 0.6, 1.3, 0.4)
_SAME_SPEAKER = (0.57, 0.65, 0.5, 0.73, 0.8, 0.4, 0.9, 1.0, 1.2)
_FACTORS = (0.5, 2, 0.25, 4, 8, 16)
# The usual settings were chosen on many conversations, and do not give way to less than this.
_SMALLEST_GAIN = 0.002
_PURE_SHARE = 0.8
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
    shorter = round(_SHORT_WINDOW_SHARE * pipeline.config.segmenter.chunk_seconds, 2)
    windows = [
        before.window_seconds,
        None,
        shorter if shorter >= _SHORTEST_WINDOW_SECONDS else None,
    ]
    levels = [before.segmentation, *(_LEVELS if pipeline.segmenter.powerset is None else ())]
    levels = list(dict.fromkeys(levels))
    results = []
    for window in dict.fromkeys(windows):
        start = before.changed(window_seconds=window)
        listener = Listener(pipeline.segmenter, pipeline.embedder, start)
        analyses = [_analyses(listener, each, levels) for each in conversations]
        trials = partial(_Trials, conversations, analyses, collar, skip_overlap)
        own = trials([pipeline.plda])
        results += [
            (own.der(each), each, pipeline.plda) for each in (start, _search(own, start, levels))
        ]
        if before.method == "vbx" and pipeline.plda is None:
            voices = [
                _labelled_vectors(each, by_level[levels[0]])
                for each, by_level in zip(conversations, analyses, strict=True)
            ]
            # Each half of the files gets the other's PLDA, or it would always seem to help.
            halves = [_fit_plda(voices[1::2]), _fit_plda(voices[::2])]
            if all(halves):
                best = _search(fitted := trials(halves), start, levels)
                results.append((fitted.der(best), best, _fit_plda(voices)))
    der, best, plda = min(results, key=itemgetter(0))
    origin = "none" if plda is None else "kept" if plda is pipeline.plda else "fitted"
    pipeline.config = pipeline.config.model_copy(update={"thresholds": best})
    pipeline.set_plda(plda)
    return {
        "files": len(conversations),
        "der_before": results[0][0],
        "der": der,
        "plda": origin,
        "thresholds": best.model_dump(),
    }


def _analyses(
    listener: Listener, file: Conversation, levels: Sequence[float]
) -> dict[float, BaseAnalysis]:
    logger.info("Analysing %s.", file.name)
    if len(levels) == 1:
        return {levels[0]: listener.recall(file.recording)}
    return dict(zip(levels, listener.analyse(file.recording, levels), strict=True))


def _labelled_vectors(file: Conversation, analysis: BaseAnalysis) -> list[tuple[str, np.ndarray]]:
    """The vectors that the reference gives almost wholly to one speaker."""
    labels, frames = sorted({turn.label for turn in file.turns}), analysis.frames_of_voices()
    if not (labels and frames):
        return []
    truth = analysis.windows.frames.activity(file.turns, labels, max(map(np.max, frames)) + 1)
    shares = np.stack([truth[each].mean(0) for each in frames])
    return [
        (file.speaker(labels[share.argmax()]), vector)
        for share, vector in zip(shares, analysis.voices.vectors, strict=True)
        if 2 * share.max() - share.sum() >= _PURE_SHARE
    ]


def _fit_plda(files: Sequence[list[tuple[str, np.ndarray]]]) -> Plda | None:
    pairs = [pair for file in files for pair in file]
    names, speakers = np.unique([name for name, _ in pairs], return_inverse=True)
    if len(names) < 2 or len(pairs) < 2 * len(names):
        return None
    return Plda.fit(np.stack([vector for _, vector in pairs]), speakers)


def _search(trials: "_Trials", start: Thresholds, levels: Sequence[float]) -> Thresholds:
    search = trials.best_vbx if start.method == "vbx" else trials.best_clustering
    best = search(start.changed(min_gap_seconds=0.0))
    if len(levels) > 1:
        level = min(levels, key=lambda level: trials.der(best.changed(segmentation=level)))
        best = search(best.changed(segmentation=level))
    return min((best.changed(min_gap_seconds=gap) for gap in _GAP_SECONDS), key=trials.der)


class _Trials:
    def __init__(
        self,
        conversations: Sequence[Conversation],
        analyses: Sequence[dict[float, BaseAnalysis]],
        collar: float,
        skip_overlap: bool,
        pldas: Sequence[Plda | None],
    ) -> None:
        """The files take the `pldas` in turn."""
        self._conversations, self._analyses, self._pldas = conversations, analyses, pldas
        self._collar, self._skip_overlap = collar, skip_overlap
        self._known: dict[tuple[Any, ...], Errors] = {}

    def der(self, thresholds: Thresholds) -> float:
        files = range(len(self._conversations))
        return Errors.pooled(self._errors(file, thresholds) for file in files).der

    def best_vbx(self, start: Thresholds) -> Thresholds:
        """The start and the joining both set the scale of cosines, so are searched together."""
        joinings = (None,) if start.same_speaker is None else _SAME_SPEAKER
        scales = product(_VBX_CUTS, joinings)
        best = self._better(
            start, [start.changed(clustering=cut, same_speaker=same) for cut, same in scales]
        )
        for key in ("fb", "fa"):
            best = self._better(
                best, [best.changed(**{key: getattr(best, key) * factor}) for factor in _FACTORS]
            )
        return best

    def _better(self, current: Thresholds, others: Sequence[Thresholds]) -> Thresholds:
        best = min(others, key=self.der)
        return best if self.der(best) < self.der(current) - _SMALLEST_GAIN else current

    def best_clustering(self, start: Thresholds) -> Thresholds:
        usual, *other_sizes = _CLUSTER_SIZES
        start = start.changed(min_cluster_size=usual, one_to_one=False)
        found = [self._best_cut(start.changed(linkage=each)) for each in get_args(Linkage)]
        start = min(found, key=itemgetter(0))[1]
        found += [self._best_cut(start.changed(min_cluster_size=size)) for size in other_sizes]
        best = min(found, key=itemgetter(0))[1]
        return min(best, best.changed(one_to_one=True), key=self.der)

    def _best_cut(self, start: Thresholds) -> tuple[float, Thresholds]:
        row = [start.changed(clustering=float(cut)) for cut in _CUTS]
        rates = np.pad([self.der(each) for each in row], len(_SMOOTHING) // 2, mode="edge")
        smooth = np.convolve(rates, _SMOOTHING, "valid")
        lowest = np.flatnonzero(smooth <= smooth.min() + 1e-9)
        return smooth.min(), row[lowest[len(lowest) // 2]]

    def _errors(self, file: int, thresholds: Thresholds) -> Errors:
        analysis, each = self._analyses[file][thresholds.segmentation], self._conversations[file]
        assignment = analysis.assign(
            thresholds, SpeakerCount(), self._pldas[file % len(self._pldas)]
        )
        if (
            len(assignment.centroids)
            > len({turn.label for turn in each.turns}) + _HOPELESS_EXTRA_CLUSTERS
        ):
            assignment = Assignment(np.full_like(assignment.clusters, -1), assignment.centroids)
        # Most cuts give the same clusters as a neighbour.
        decided = (
            part.tobytes() for part in (assignment.clusters, assignment.certain) if part is not None
        )
        key = (
            file,
            thresholds.segmentation,
            thresholds.min_gap_seconds,
            *map(digest_bytes, decided),
        )
        if key not in self._known:
            turns = analysis.diarize(assignment, min_gap_seconds=thresholds.min_gap_seconds).turns
            self._known[key] = count_errors(
                each.turns,
                turns,
                each.regions,
                collar=self._collar,
                skip_overlap=self._skip_overlap,
            )
        return self._known[key]
