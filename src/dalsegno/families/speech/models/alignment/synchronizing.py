"""Finds by how much subtitles are out of step with their speech, and moves them."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.stats import theilslopes

from dalsegno.families.speech.models.alignment.emissions import letters
from dalsegno.families.speech.models.alignment.words import AlignedWord
from dalsegno.media.turns.subtitles import Cue

_FRAME_RATES = (24_000 / 1001, 24, 25)
_SPEEDS = sorted({one / other for one in _FRAME_RATES for other in _FRAME_RATES})
_SURE_SCORE = 0.5
_FEWEST_LETTERS = 8
_FEWEST_CUES = 2
_FEWEST_FOUND_RATIO = 0.1
_REPEAT_REACH = 4
_FEWEST_CUES_FOR_DRIFT = 5
_MOST_CUES_FITTED = 500
_NOTICEABLE_SECONDS = 0.25
_ASTRAY_SECONDS = 0.5
_MARGIN_SECONDS = 0.2

Spans = dict[int, tuple[float, float]]
"""By a cue's number, when its words are spoken."""


class Correction(NamedTuple):
    """The right time is `speed` times the stated one, plus `shift`."""

    speed: float = 1.0
    shift: float = 0.0

    def __str__(self) -> str:
        moved = f"{abs(self.shift):.2f} s {'later' if self.shift > 0 else 'earlier'}"
        return moved if self.speed == 1 else f"stretched by {self.speed:.4f}, and {moved}"

    def apply(self, cue: Cue) -> Cue:
        start, end = (round(self.speed * each + self.shift, 3) for each in cue[:2])
        return cue._replace(start=start, end=end)


def spoken_spans(words: Sequence[AlignedWord]) -> Spans:
    """Of the lines that were found whole, and are too long to have matched by chance."""
    spans = {}
    for line, group in groupby(words, key=lambda word: word.line):
        own = list(group)
        start, end = own[0].start, own[-1].end
        is_long = sum(len(letters(word.word)) for word in own) >= _FEWEST_LETTERS
        is_sure = np.mean([word.score for word in own]) >= _SURE_SCORE
        if start is not None and end is not None and is_long and is_sure:
            spans[line] = start, end
    return spans


def find_correction(cues: Sequence[Cue], spans: Spans) -> Correction:
    """No change, unless the cues as they stand cut off speech."""
    if len(spans) < _FEWEST_CUES:
        return Correction()
    stated, spoken = np.array([cues[line][:2] for line in spans]), np.array(list(spans.values()))
    speed = _speed(stated.mean(1), spoken.mean(1))
    leads, trails = (spoken - speed * stated).T
    # A cue may open early and linger, so the tighter cues say what range of shifts is right.
    latest, earliest = np.quantile(leads, 0.3), np.quantile(trails, 0.7)
    shift = float(latest + earliest) / 2
    is_in_step = earliest <= 0 <= latest or abs(shift) < _NOTICEABLE_SECONDS
    correction = Correction() if speed == 1 and is_in_step else Correction(speed, shift)
    moved = [correction.apply(cue) for cue in cues]
    return correction if len(astray(moved, spans)) <= len(astray(cues, spans)) else Correction()


def astray(cues: Sequence[Cue], spans: Spans) -> list[int]:
    """The cues that miss some of their speech."""
    return [
        line
        for line, (start, end) in spans.items()
        if max(cues[line].start - start, end - cues[line].end) > _ASTRAY_SECONDS
    ]


def is_in_step(cues: Sequence[Cue], spans: Spans) -> bool:
    return not astray(cues, spans) and find_correction(cues, spans) == Correction()


def synchronized(
    cues: Sequence[Cue], spans: Spans, duration: float
) -> tuple[list[Cue | None], str | None]:
    """The cues in their places, or None for one that has none; and what was done, if anything.

    One correction serves the file. Cues that it leaves astray, as after a scene that was cut, go to
    their own words, and those between two such cues go with them.
    """
    if len(spans) < max(_FEWEST_CUES, _FEWEST_FOUND_RATIO * len(cues)):
        spans = {}  # so few may be chance, from a model that does not know the language
    correction = find_correction(cues, spans)
    moved: list[Cue | None] = [correction.apply(cue) for cue in cues]
    corrected = list(filter(None, moved))
    spans = _without_repeats(corrected, spans)
    lines = sorted(spans)
    shifts = {
        line: (sum(spans[line]) - corrected[line].start - corrected[line].end) / 2
        for line in _surely_astray(corrected, spans)
    }
    for line, cue in enumerate(corrected):
        place = bisect_left(lines, line)
        beside = lines[max(place - 1, 0) : place + 1]
        if line in shifts:
            start, end = spans[line]
            before, after = (
                spans.get(line - 1, (0, -np.inf))[1],
                spans.get(line + 1, (np.inf, 0))[0],
            )
            start = max(start - _MARGIN_SECONDS, (before + start) / 2)
            moved[line] = cue._replace(
                start=start, end=min(end + _MARGIN_SECONDS, (end + after) / 2)
            )
        elif line not in spans and any(each in shifts for each in beside):
            own = [shifts.get(each, 0.0) for each in beside]
            is_sure = np.ptp(own) < _ASTRAY_SECONDS
            moved[line] = Correction(shift=float(np.mean(own))).apply(cue) if is_sure else None
    done = [str(correction)] if correction != Correction() else []
    done += [f"{len(shifts)} of {len(cues)} cues moved to their words"] if shifts else []
    return [cue and _inside(cue, duration) for cue in moved], "; ".join(done) or None


def _surely_astray(cues: Sequence[Cue], spans: Spans) -> list[int]:
    """A jump takes several cues along. One alone may only seem astray, by a model's slip."""
    found = set(astray(cues, spans))
    pairs = (pair for pair in pairwise(sorted(spans)) if found.issuperset(pair))
    return sorted({line for pair in pairs for line in pair})


def _without_repeats(cues: Sequence[Cue], spans: Spans) -> Spans:
    """Whisper writes a repeated line once, and then either of its cues may be found there."""
    texts = [letters(cue.text) for cue in cues]
    return {
        line: span
        for line, span in spans.items()
        if texts[max(line - _REPEAT_REACH, 0) : line + _REPEAT_REACH + 1].count(texts[line]) == 1
        or not astray(cues, {line: span})
    }


def _inside(cue: Cue, duration: float) -> Cue | None:
    """Most of it must lie in the recording."""
    start, end = round(max(float(cue.start), 0), 3), round(min(float(cue.end), duration), 3)
    return cue._replace(start=start, end=end) if 2 * (end - start) > cue.end - cue.start else None


def _speed(stated: np.ndarray, spoken: np.ndarray) -> float:
    """A ratio of two frame rates where one fits. Otherwise a recorder's clock has drifted."""
    if len(stated) < _FEWEST_CUES_FOR_DRIFT:
        return 1.0
    every = slice(None, None, 1 + len(stated) // _MOST_CUES_FITTED)
    slope, _, lowest, highest = theilslopes(spoken[every], stated[every], alpha=0.99)
    slack = _NOTICEABLE_SECONDS / np.ptp(stated)
    fitting = [each for each in _SPEEDS if lowest - slack <= each <= highest + slack]
    if 1 in fitting:
        return 1.0
    return min(fitting, key=lambda each: abs(each - slope), default=float(slope))
