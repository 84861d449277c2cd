"""Cuts an aligned recording into clips, at its pauses."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from dalsegno.families.speech.models.alignment.emissions import letters
from dalsegno.families.speech.models.alignment.words import AlignedWord, Alignment
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE

_SENTENCE_PAUSE_SECONDS = 0.25
_LONG_PAUSE_SECONDS = 3
_MISRECOGNIZED_WORDS, _MISRECOGNIZED_FRAMES, _NOISE_FRAMES = 3, 20, 3
_MARGIN_SECONDS = 0.4
_DOUBT_SECONDS = 0.08
"""How far a word's edge may lie from where a model puts it."""
_QUIET_FRAMES = 8
_PER_SECOND = SAMPLE_RATE / HOP


class Cut(NamedTuple):
    start: float
    end: float
    first: int
    last: int
    """The clip says `words[first:last]`."""


class _Timed(NamedTuple):
    number: int
    start: float
    end: float


def cut_clips(alignment: Alignment, powers: np.ndarray, longest: float) -> list[Cut]:
    """A clip holds no speech that its text lacks, and lasts at most `longest` seconds.

    `powers` are those of the recording's 10 ms frames.
    """
    words, extra = alignment
    timed = [
        _Timed(number, word.start, word.end)
        for number, word in enumerate(words)
        if word.start is not None and word.end is not None and letters(word.word)
    ]
    centres = extra.mean(1)
    runs = [timed[:1]] if timed else []
    for before, after in pairwise(timed):
        first, last = np.searchsorted(centres, [before.end, after.start])
        if _parts(words[before.number : after.number], after.start - before.end, last - first):
            runs.append([])
        runs[-1].append(after)
    pieces = [each for run in runs for each in _within(run, words, longest - 2 * _MARGIN_SECONDS)]

    sounds = np.concatenate([extra, np.reshape([each[1:] for each in timed], (-1, 2))])
    starts, ends = np.sort(sounds, axis=0).T
    starts, ends = np.append(starts, np.inf), np.append(ends, -np.inf)
    levels, duration = uniform_filter1d(powers, _QUIET_FRAMES), len(powers) / _PER_SECOND
    cuts = []
    for piece in pieces:
        opening, closing = piece[0], piece[-1]
        earlier = ends[np.searchsorted(ends[:-1], opening.start + 1e-6) - 1]
        later = starts[np.searchsorted(starts, closing.end - 1e-6)]
        start = max(_quietest(levels, earlier, opening.start), opening.start - _MARGIN_SECONDS, 0)
        end = min(_quietest(levels, closing.end, later), closing.end + _MARGIN_SECONDS, duration)
        if end > start:
            cuts.append(Cut(round(start, 2), round(end, 2), *_with_marks(words, piece)))
    return cuts


def _parts(words: Sequence[AlignedWord], pause: float, extra_frames: int) -> bool:
    """Whether a clip ends between two timed words. `words` are the first and those after it.

    Inside a sentence, a few words that were not found are more likely misheard than unspoken.
    """
    missing = sum(bool(letters(word.word)) for word in words[1:])
    if any(word.ends_sentence for word in words):
        return bool(missing or extra_frames) or pause >= _SENTENCE_PAUSE_SECONDS
    allowed = _MISRECOGNIZED_FRAMES if missing else _NOISE_FRAMES
    return missing > _MISRECOGNIZED_WORDS or extra_frames > allowed or pause > _LONG_PAUSE_SECONDS


def _within(
    run: list[_Timed], words: Sequence[AlignedWord], seconds: float
) -> Iterator[list[_Timed]]:
    """Each piece ends at the longest pause of its later half, and rather at punctuation."""
    first = 0
    while run[-1].end - run[first].start > seconds and first < len(run) - 1:
        opening = run[first].start
        options: list[tuple[float, int]] = []
        for place in range(first, len(run) - 1):
            word, following = run[place : place + 2]
            if options and word.end - opening > seconds:
                break
            is_marked = not words[word.number].word[-1].isalnum()
            pause = following.start - word.end + _SENTENCE_PAUSE_SECONDS * is_marked
            options.append((pause * min(2 * (word.end - opening) / seconds, 1), place + 1))
        last = max(options)[1]
        yield run[first:last]
        first = last
    yield run[first:]


def _quietest(levels: np.ndarray, start: float, end: float) -> float:
    """Where to part two sounds. The middle of a long pause will do."""
    if end - start > 2 * _MARGIN_SECONDS:
        return (start + end) / 2
    first = max(round((start - _DOUBT_SECONDS) * _PER_SECOND), 0)
    near = levels[first : round((end + _DOUBT_SECONDS) * _PER_SECOND) + 1]
    return float(first + near.argmin()) / _PER_SECOND if len(near) else end


def _with_marks(words: Sequence[AlignedWord], piece: Sequence[_Timed]) -> tuple[int, int]:
    """Its words' numbers, with the punctuation that stands alone beside them."""
    first, last = piece[0].number, piece[-1].number + 1
    while first and not letters(words[first - 1].word) and words[first - 1].end == piece[0].start:
        first -= 1
    while last < len(words) and not letters(words[last].word) and words[last].end == piece[-1].end:
        last += 1
    return first, last
