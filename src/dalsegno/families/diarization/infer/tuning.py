"""Fits a pipeline's thresholds and PLDA to development data, where that clearly helps.

A search finds a gain on any recordings that it is scored on. So each recording is scored with
what the same search finds on the other half of them, and the starting settings stay unless those
scores are clearly better. More folds would share most of their recordings, and so their luck.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from operator import itemgetter
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy.sparse.csgraph import connected_components

from dalsegno.engine.validate.intervals import estimate, paired_change
from dalsegno.families.diarization.config.thresholds import Linkage, Thresholds
from dalsegno.families.diarization.data.conversations import Conversation
from dalsegno.families.diarization.infer.trials import Analyses, Trials, analyse
from dalsegno.families.diarization.models.analyser import Analyser
from dalsegno.families.diarization.models.analysis import BaseAnalysis
from dalsegno.families.diarization.models.clustering.plda import Plda
from dalsegno.families.diarization.models.pipeline import Pipeline
from dalsegno.runs.comparison import Change

logger = logging.getLogger(__name__)

_LEVELS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8)
_CUTS = np.arange(0.3, 1.45, 0.03).round(3)
_CLUSTER_SIZES = (12, 30, 4, 1)
_VBX_CUTS = (1.0, 0.9, 1.1, 0.8, 1.2, 0.6, 1.3, 0.4)
_SAME_SPEAKER = (0.57, 0.65, 0.5, 0.73, 0.8, 0.4, 0.9, 1.0, 1.2)
_FACTORS = (0.5, 2, 0.25, 4, 8, 16)
_GAP_SECONDS = (0.0, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
_SMALLEST_GAIN = 0.002
# The defaults were chosen on many conversations and not on these, so they need no interval, which
# two or three recordings seldom give. They need this gain, and no recording may lose by them.
_GAIN_FOR_DEFAULTS = 0.05
_NOT_CLUSTERING = {"window_seconds", "window_hops", "segmentation", "known_speaker"}
_FEWEST_FOR_A_SPREAD = 4
_STANDARD_ERRORS = 2
_FEWEST_GROUPS = 5
_PURE_RATIO = 0.8
# A segmenter that confuses speakers blurs each embedding, and fewer meet in a shorter window.
_SHORT_WINDOW_RATIO = 0.4
_SHORTEST_WINDOW_SECONDS = 1.0
# A cut is judged with its neighbours, so that a lucky dip or a cliff's edge does not win.
_SMOOTHING = np.array([1, 2, 3, 2, 1]) / 9


class _Choice(NamedTuple):
    origin: str
    thresholds: Thresholds
    plda: Plda | None
    seconds: np.ndarray
    """(conversations, 2): in error and of speech, under settings that were not fitted to each."""


def tune(
    pipeline: Pipeline,
    conversations: Sequence[Conversation],
    *,
    collar: float = 0.0,
    skip_overlap: bool = False,
) -> dict[str, Any]:
    """Set the pipeline's thresholds and PLDA, and report the DER before and after."""
    before = pipeline.config.thresholds
    levels = [before.segmentation, *(_LEVELS if pipeline.segmenter.powerset is None else ())]
    levels = list(dict.fromkeys(levels))
    groups = _SpeakerGroups(conversations)
    make_trials = partial(Trials, conversations, collar=collar, skip_overlap=skip_overlap)
    own_pldas = [pipeline.plda] * len(conversations)

    def analyse_all(window: float | None) -> list[Analyses]:
        settings = before.changed(window_seconds=window)
        analyser = Analyser(pipeline.segmenter, pipeline.embedder, settings)
        return [analyse(analyser, each, levels) for each in conversations]

    analyses = analyse_all(before.window_seconds)
    trials = make_trials(analyses, own_pldas)
    start = _Choice("starting", before, pipeline.plda, trials.seconds(before))
    best = unfitted = _with_defaults_if_better(start, trials, groups)
    for window in _windows(pipeline) if groups.can_be_parted else ():
        if window != before.window_seconds:
            analyses = analyse_all(window)
            trials = make_trials(analyses, own_pldas)
        options = [(trials, pipeline.plda)]
        if before.method == "vbx" and pipeline.plda is None:
            usual = [each[levels[0]] for each in analyses]
            options += [(make_trials(analyses, own), plda) for own, plda in _pldas(usual, groups)]
        for option, plda in options:
            search = _Search(option, unfitted.thresholds.changed(window_seconds=window), levels)
            seconds = groups.cross_validate(search, option, unfitted.seconds)
            if groups.is_clear_gain(best.seconds, seconds):
                best = _Choice("fitted", search(np.arange(len(conversations))), plda, seconds)

    pipeline.config = pipeline.config.model_copy(update={"thresholds": best.thresholds})
    pipeline.set_plda(best.plda)
    change = groups.compare(start.seconds, best.seconds)
    logger.info("%s", _conclusion(best.origin, change, groups))
    return {
        "files": len(conversations),
        "settings": best.origin,
        "der_before": change.before,
        "der": change.after,
        "der_change_interval": change.interval and list(change.interval),
        "der_verdict": change.verdict,
        "plda": "none" if best.plda is None else "kept" if best.plda is start.plda else "fitted",
        "thresholds": best.thresholds.model_dump(),
    }


def _conclusion(origin: str, change: Change, groups: "_SpeakerGroups") -> str:
    if origin == "fitted":
        return f"DER, with settings fitted to other recordings: {change.summary}."
    if origin == "default":
        return f"The default settings replace the starting ones. DER: {change.summary}."
    if not groups.can_be_parted:
        return (
            "The starting settings stay: to judge others, it needs recordings that share no "
            "speaker with each other."
        )
    return "The starting settings stay: no others were clearly better on unseen recordings."


def _windows(pipeline: Pipeline) -> list[float | None]:
    shorter = round(_SHORT_WINDOW_RATIO * pipeline.config.segmenter.chunk_seconds, 2)
    others = [None, shorter if shorter >= _SHORTEST_WINDOW_SECONDS else None]
    return list(dict.fromkeys([pipeline.config.thresholds.window_seconds, *others]))


def _with_defaults_if_better(start: _Choice, trials: Trials, groups: "_SpeakerGroups") -> _Choice:
    defaults = Thresholds(**start.thresholds.model_dump(include=_NOT_CLUSTERING))
    if defaults.embed != start.thresholds.embed:  # the analyses are of another kind
        return start
    seconds = trials.seconds(defaults)
    is_large = _der(start.seconds) - _der(seconds) >= _GAIN_FOR_DEFAULTS
    is_general = is_large and (seconds[:, 0] <= start.seconds[:, 0]).all()
    if is_general or groups.is_clear_gain(start.seconds, seconds):
        return _Choice("default", defaults, start.plda, seconds)
    return start


def _der(seconds: np.ndarray) -> float:
    errors, speech = seconds.sum(0)
    return float(errors / max(speech, 1e-9))


class _SpeakerGroups:
    """Which conversations have a speaker in common, and so cannot judge each other's settings."""

    def __init__(self, conversations: Sequence[Conversation]) -> None:
        self.conversations = conversations
        labels = [{turn.label for turn in each.turns} for each in conversations]
        known = [
            set(map(each.speaker, own)) for each, own in zip(conversations, labels, strict=True)
        ]
        self._same_label, self._same_person = (
            np.array([[bool(one & other) for other in names] for one in names])
            | np.eye(len(names), dtype=bool)
            for names in (labels, known)
        )
        count, groups = connected_components(self._same_label)
        files = np.arange(len(conversations))
        self._units = groups if count >= _FEWEST_GROUPS else files
        self.can_be_parted = not self._same_person.all()

    def strangers_to(self, files: np.ndarray) -> np.ndarray:
        """Those of the other half that have none of their speakers.

        Equal labels count as one person, unless that leaves nobody, as `A` and `B` would.
        """
        is_other = self._units % 2 != self._units[files[0]] % 2
        by_label, by_person = (
            np.flatnonzero(is_other & ~same[files].any(0))
            for same in (self._same_label, self._same_person)
        )
        return by_label if len(by_label) else by_person

    def halves(self) -> list[np.ndarray]:
        return [np.flatnonzero(self._units % 2 == side) for side in range(2)]

    def cross_validate(
        self, fit: Callable[[np.ndarray], Thresholds], trials: Trials, otherwise: np.ndarray
    ) -> np.ndarray:
        """Each conversation's seconds under what `fit` makes of strangers, if it has any."""
        seconds, fit_once = otherwise.copy(), cache(lambda *files: fit(np.array(files)))
        for file in range(len(seconds)):
            if len(others := self.strangers_to(np.array([file]))):
                seconds[file] = trials.seconds(fit_once(*others))[file]
        return seconds

    def compare(self, before: np.ndarray, after: np.ndarray) -> Change:
        names = self._units.astype(str).tolist()
        return paired_change(*(estimate(each[:, 0], each[:, 1], names) for each in (before, after)))

    def is_clear_gain(self, before: np.ndarray, after: np.ndarray) -> bool:
        change = self.compare(before, after)
        return change.verdict == "better" and change.before - change.after > _SMALLEST_GAIN


def _pldas(
    analyses: Sequence[BaseAnalysis], groups: _SpeakerGroups
) -> Iterator[tuple[list[Plda], Plda]]:
    """One for each conversation that was fitted to other speakers, and one from all of them."""
    voices = [_labelled_vectors(*pair) for pair in zip(groups.conversations, analyses, strict=True)]
    own: dict[int, Plda] = {}
    for half in groups.halves():
        if (plda := _fit_plda([voices[file] for file in groups.strangers_to(half)])) is None:
            return
        own |= dict.fromkeys(half.tolist(), plda)
    if (whole := _fit_plda(voices)) is not None:
        yield [own[file] for file in range(len(analyses))], whole


def _labelled_vectors(file: Conversation, analysis: BaseAnalysis) -> list[tuple[str, np.ndarray]]:
    """The vectors that the reference gives almost wholly to one speaker."""
    labels, frames = sorted({turn.label for turn in file.turns}), analysis.frames_of_voices()
    if not (labels and frames):
        return []
    truth = analysis.windows.frames.activity(file.turns, labels, max(map(np.max, frames)) + 1)
    ratios = np.stack([truth[each].mean(0) for each in frames])
    return [
        (file.speaker(labels[ratio.argmax()]), vector)
        for ratio, vector in zip(ratios, analysis.voices.vectors, strict=True)
        if 2 * ratio.max() - ratio.sum() >= _PURE_RATIO
    ]


def _fit_plda(files: Sequence[list[tuple[str, np.ndarray]]]) -> Plda | None:
    pairs = [pair for file in files for pair in file]
    names, speakers = np.unique([name for name, _ in pairs], return_inverse=True)
    if len(names) < 2 or len(pairs) < 2 * len(names):
        return None
    return Plda.fit(np.stack([vector for _, vector in pairs]), speakers)


@dataclass
class _Search:
    """From some conversations to their best settings, a few keys at a time."""

    trials: Trials
    start: Thresholds
    levels: Sequence[float]

    def __call__(self, files: np.ndarray) -> Thresholds:
        cluster = self._vbx if self.start.method == "vbx" else self._agglomerative
        best = cluster(files, self.start)
        level = self._better(files, best, "segmentation", self.levels)
        if level != best:
            best = cluster(files, level)
        return self._better(files, best, "min_gap_seconds", _GAP_SECONDS)

    def _better(
        self, files: np.ndarray, current: Thresholds, key: str, values: Sequence[float]
    ) -> Thresholds:
        return self._surest(files, current, [current.changed(**{key: each}) for each in values])

    def _surest(
        self, files: np.ndarray, current: Thresholds, others: Sequence[Thresholds]
    ) -> Thresholds:
        """By the gain less what may be luck: the best conversation's, or the spread of all."""
        errors, speech = self.trials.seconds(current)[files].T

        def sure_gain(other: Thresholds) -> float:
            gains = errors - self.trials.seconds(other)[files, 0]
            luck = max(gains.max(), 0) if len(files) > 1 else 0
            if len(files) >= _FEWEST_FOR_A_SPREAD:
                luck = max(luck, _STANDARD_ERRORS * gains.std(ddof=1) * np.sqrt(len(files)))
            return float((gains.sum() - luck) / max(speech.sum(), 1e-9))

        best = max(others, key=sure_gain)
        return best if sure_gain(best) > _SMALLEST_GAIN else current

    def _vbx(self, files: np.ndarray, start: Thresholds) -> Thresholds:
        """The start and the joining both set the scale of cosines, so are searched together."""
        joinings = (None,) if start.same_speaker is None else _SAME_SPEAKER
        scales = product(_VBX_CUTS, joinings)
        grid = [start.changed(clustering=cut, same_speaker=same) for cut, same in scales]
        best = self._surest(files, start, grid)
        for key in ("fb", "fa"):
            best = self._better(files, best, key, [getattr(best, key) * each for each in _FACTORS])
        return best

    def _agglomerative(self, files: np.ndarray, start: Thresholds) -> Thresholds:
        usual, *other_sizes = _CLUSTER_SIZES
        plain = start.changed(min_cluster_size=usual, one_to_one=False)
        found = [self._best_cut(files, plain.changed(linkage=each)) for each in get_args(Linkage)]
        linked = min(found, key=itemgetter(0))[1]
        found += [self._best_cut(files, linked.changed(min_cluster_size=n)) for n in other_sizes]
        best = min(found, key=itemgetter(0))[1]
        return self._surest(files, start, [best, best.changed(one_to_one=True)])

    def _best_cut(self, files: np.ndarray, start: Thresholds) -> tuple[float, Thresholds]:
        row = [start.changed(clustering=float(cut)) for cut in _CUTS]
        rates = [_der(self.trials.seconds(each)[files]) for each in row]
        smooth = np.convolve(np.pad(rates, len(_SMOOTHING) // 2, mode="edge"), _SMOOTHING, "valid")
        lowest = np.flatnonzero(smooth <= smooth.min() + 1e-9)
        return smooth.min(), row[lowest[len(lowest) // 2]]
