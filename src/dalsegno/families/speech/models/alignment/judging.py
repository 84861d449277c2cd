"""Tells a wrong transcript from a hard one.

A hard accent lowers a clip's agreement with its own text, but not to where another clip's text
scores. So each clip is also scored against such decoys, and they set the bar. That holds for any
model and script, where a fixed threshold holds for one.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dalsegno.families.speech.models.alignment.emissions import Emissions, letters
from dalsegno.families.speech.models.alignment.words import agreement, align

WRONG = "the text is not what is said"
UNSPOKEN = "text that is not spoken"
UNWRITTEN = "speech that the text lacks"
SILENT = "no speech"

_DECOYS_CAUGHT = 0.97
_FEWEST_LETTERS = 8
"""A shorter text may be misheard whole, so it must score like a usual decoy to be set aside."""
_FEWEST_OF_A_SPEAKER = 5
_SURE_SCORE = 0.85
_MISSING_LETTERS = 20
"""About four words."""


class Evidence(NamedTuple):
    score: float
    decoys: list[float]
    letters: int
    fault: str | None
    """One that shows in the clip alone."""


def weigh(emissions: Emissions, text: str, decoys: Sequence[str]) -> Evidence:
    """`decoys` are other clips' texts. With none, the text spelt backwards stands in."""
    others = [each for each in decoys if letters(each) != letters(text)] or [text[::-1]]
    scores = [round(agreement(emissions, each), 4) for each in (text, *others)]
    return Evidence(scores[0], scores[1:], len(letters(text)), _partial_fault(emissions, text))


def is_informative(clips: Sequence[Evidence]) -> bool:
    """False if texts score like decoys: the model does not know the speech, or all are wrong."""
    decoys = [each for clip in clips for each in clip.decoys]
    return bool(clips) and np.quantile([c.score for c in clips], 0.75) > np.quantile(decoys, 0.9)


def verdicts(clips: Sequence[Evidence], speakers: Sequence[str | None]) -> list[str | None]:
    """Why each clip is set aside, or None."""
    if not clips:
        return []
    decoys = [each for clip in clips for each in clip.decoys]
    chance, likely, bar = np.quantile(decoys, [0.5, 0.8, _DECOYS_CAUGHT])
    by_speaker = defaultdict(list)
    for clip, speaker in zip(clips, speakers, strict=True):
        by_speaker[speaker].append(clip.score)
    bars = {}
    for speaker, scores in by_speaker.items():
        # Whom the model understands badly, but better than by chance, it judges more mildly.
        usual = np.median(scores)
        is_known = len(scores) >= _FEWEST_OF_A_SPEAKER and usual > likely
        bars[speaker] = min(bar, (chance + usual) / 2) if is_known else bar

    def verdict(clip: Evidence, speaker: str | None) -> str | None:
        is_low = clip.score <= (bars[speaker] if clip.letters >= _FEWEST_LETTERS else chance)
        if clip.fault == SILENT:  # the text's tokens may still be the runners-up
            return SILENT if is_low else None
        return WRONG if is_low else clip.fault

    return list(map(verdict, clips, speakers))


def _partial_fault(emissions: Emissions, text: str) -> str | None:
    """Where the model plainly follows the rest, and one side has several words more."""
    if not emissions.is_voiced.any():
        return SILENT
    words, extra = align(emissions, [text])
    scores = [word.score for word in words if word.start is not None]
    if not scores or np.mean(scores) < _SURE_SCORE:
        return None
    runs = groupby(words, key=lambda word: word.start is None)
    unspoken = max(
        (len(letters("".join(w.word for w in run))) for is_it, run in runs if is_it), default=0
    )
    transcript, frames = emissions.best_letters()
    unwritten = int(np.isin(emissions.times[frames, 0], extra[:, 0]).sum()) if transcript else 0
    if abs(unspoken - unwritten) < _MISSING_LETTERS:
        return None
    return UNSPOKEN if unspoken > unwritten else UNWRITTEN
