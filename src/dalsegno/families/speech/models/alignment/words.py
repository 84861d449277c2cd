"""Times each word of a text of any length."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from dalsegno.families.speech.models.alignment.anchors import find_anchors
from dalsegno.families.speech.models.alignment.emissions import Emissions, letters
from dalsegno.families.speech.models.alignment.lattice import best_path
from dalsegno.families.speech.models.transcript import Word
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE
from dalsegno.media.transcripts.spacing import CJK, needs_space

_IDEOGRAPH = rf"(?=\w)[{CJK}]"
_WORD = re.compile(rf"[^\w\s]*(?:{_IDEOGRAPH}[^\w\s「『（“‘]*|(?:(?!{_IDEOGRAPH})\S)+)")
_SENTENCE_END = re.compile(r"[.?!…。？！।؟][\"'”’»」』)]*$")
_INNER_TOLL_LETTERS = 3.0
"""What it costs to leave or join the text inside a sentence. Between two it is free."""
_FULL_STOP_SECONDS = 0.6
_QUIET = 3e-3
"""Of a word's highest power: 25 dB below it."""
_STRETCH_SECONDS = 10
_MOST_CELLS = 40_000_000
"""Frames times states, at a byte each."""
_EDGE_FRAMES, _EDGE_WORDS = 4000, 300
_SURELY_FOUND_LETTERS = 4
"""A shorter word can be spoken and leave no trace in a model's output."""


class AlignedWord(NamedTuple):
    word: str
    """In the text's own spelling, with its punctuation."""
    start: float | None = None
    end: float | None = None
    """None if it is not spoken."""
    score: float = 0.0
    """From 0 to 1: how much of it the model found there."""
    follows_space: bool = True
    line: int = 0
    ends_sentence: bool = False
    """Or a line."""


class Alignment(NamedTuple):
    words: list[AlignedWord]
    extra: np.ndarray
    """(frames, 2): the start and end of each sound that belongs to no word."""

    @classmethod
    def of_transcript(cls, words: Sequence[Word]) -> "Alignment":
        """A model's own words. Where it writes no full stops, a long pause stands for one."""
        ends = [_SENTENCE_END.search(word.word) is not None for word in words]
        pauses = [after.start - word.end for word, after in pairwise([*words, words[-1]])]
        is_bare = not any(ends)
        aligned = [
            AlignedWord(
                *word[:3],
                word.score,
                word.follows_space,
                0,
                ends[number] or (is_bare and pauses[number] > _FULL_STOP_SECONDS),
            )
            for number, word in enumerate(words)
        ]
        return cls(aligned, np.zeros((0, 2)))


class _Stretch(NamedTuple):
    words: range
    frames: range


def align(
    emissions: Emissions, lines: Sequence[str], powers: np.ndarray | None = None
) -> Alignment:
    """The text may lack what is said, and hold what is not.

    With the `powers` of the recording's 10 ms frames, no word starts in the silence before it.
    """
    words = split_words(lines)
    sounded = [number for number, word in enumerate(words) if letters(word.word)]
    texts = [words[number].word for number in sounded]
    word_tokens = [emissions.spell(text) for text in texts]
    spelled = sum(len(letters(text)) for text, each in zip(texts, word_tokens, strict=True) if each)
    toll = _INNER_TOLL_LETTERS * sum(map(len, word_tokens)) / max(spelled, 1)
    ends = [any(word.ends_sentence for word in words[a:b]) for a, b in pairwise(sounded)]
    tolls = np.where([True, *ends, True], 0, toll)

    is_extra = emissions.is_voiced.copy()
    for stretch in _stretches(emissions, texts, word_tokens):
        first, last = stretch.words.start, stretch.words.stop
        part = emissions.part(stretch.frames.start, stretch.frames.stop)
        path = best_path(part, word_tokens[first:last], tolls[first : last + 1])
        is_extra[stretch.frames.start : stretch.frames.stop] &= path.words < 0
        for number in np.unique(path.words[path.words >= 0]).tolist():
            frames = np.flatnonzero((path.words == number) & path.emits)
            span, place = slice(frames[0], frames[-1] + 1), sounded[first + number]
            is_long = len(letters(words[place].word)) >= _SURELY_FOUND_LETTERS
            score = max(1 - float(path.costs[span].sum()) / len(frames), 0.0)
            if part.is_voiced[span].any() or score > 0 or not is_long:
                start, end = float(part.times[frames[0], 0]), float(part.times[frames[-1], 1])
                start = start if powers is None else _onset(powers, start, end)
                end = max(start, end)
                words[place] = words[place]._replace(start=start, end=end, score=score)
    _share_among_figures(
        words, [n for n, each in zip(sounded, word_tokens, strict=True) if not each]
    )
    _time_punctuation(words)
    return Alignment(words, emissions.times[is_extra])


def agreement(emissions: Emissions, text: str) -> float:
    """From 0 to 1: the share of a clip's sounds and of its text's tokens that match each other."""
    word_tokens = [emissions.spell(each.word) for each in split_words([text]) if letters(each.word)]
    if not word_tokens or not len(emissions):
        return 0.0
    path = best_path(emissions, word_tokens, np.zeros(len(word_tokens) + 1), flat_cost=0.5)
    worst = 0.5 * (emissions.is_voiced.sum() + sum(len(each) or 1 for each in word_tokens))
    return max(1 - path.total / float(worst), 0.0)


def split_words(lines: Sequence[str]) -> list[AlignedWord]:
    """At spaces. In Chinese and Japanese each character counts as a word."""
    words: list[AlignedWord] = []
    for number, line in enumerate(lines):
        for found in _WORD.finditer(line):
            text, is_spaced = found[0], line[found.start() - 1].isspace()
            if not found.start():
                is_spaced = not words or needs_space(words[-1].word, text)
            ends = found.end() == len(line) or _SENTENCE_END.search(text) is not None
            words.append(AlignedWord(text, None, None, 0.0, is_spaced, number, ends))
    return words


def _stretches(
    emissions: Emissions, texts: Sequence[str], word_tokens: Sequence[Sequence[int]]
) -> Iterator[_Stretch]:
    transcript, frames = emissions.best_letters()
    cuts = [(0, 0)]
    anchors = [
        (word, int(frames[at])) for word, at in find_anchors(list(map(letters, texts)), transcript)
    ]
    for (word, frame), (next_word, next_frame) in pairwise(
        [*anchors, (len(texts), len(emissions))]
    ):
        last_word, last_frame = cuts[-1]
        seconds = emissions.times[next_frame - 1, 1] - emissions.times[last_frame, 0]
        is_due = seconds > _STRETCH_SECONDS or next_word - last_word > _EDGE_WORDS
        if is_due and frame > last_frame:
            cuts.append((word, frame))
    for (first, start), (last, end) in pairwise([*cuts, (len(texts), len(emissions))]):
        words, span = range(first, last), range(start, end)
        states = sum(2 * len(each) + 3 for each in word_tokens[first:last])
        if states * len(span) <= _MOST_CELLS:
            parts = [_Stretch(words, span)]
        else:  # Minutes have no anchor, so only the ends of the matches beside them are sought.
            count, length = min(_EDGE_WORDS, len(words) // 2), min(_EDGE_FRAMES, len(span) // 2)
            parts = [
                _Stretch(words[:count], span[:length]),
                _Stretch(words[len(words) - count :], span[len(span) - length :]),
            ]
        yield from (part for part in parts if part.words and part.frames)


def _onset(powers: np.ndarray, start: float, end: float) -> float:
    """Models place a word early after a pause, or give it the pause."""
    per_second = SAMPLE_RATE / HOP
    first = round(start * per_second)
    own = powers[first : round(end * per_second)]
    if not len(own):
        return start
    floor = np.quantile(powers[max(first - 100, 0) : first + len(own) + 100], 0.1)
    is_sound = own >= min(max(4 * floor, _QUIET * own.max()), own.max() / 4)
    return max(start, (first + int(is_sound.argmax())) / per_second)


def _share_among_figures(words: list[AlignedWord], figures: Sequence[int]) -> None:
    """Nothing tells where one figure ends and the next begins, but their lengths."""
    timed = [number for number in figures if words[number].start is not None]
    for _, group in groupby(
        enumerate(timed), key=lambda pair: (pair[1] - pair[0], words[pair[1]].line)
    ):
        run = [number for _, number in group]
        shares = np.cumsum([0, *(len(words[number].word) for number in run)])
        edges = np.interp(
            shares, [0, shares[-1]], [words[run[0]].start or 0, words[run[-1]].end or 0]
        )
        for number, (start, end) in zip(run, pairwise(edges.tolist()), strict=True):
            words[number] = words[number]._replace(start=start, end=end)


def _time_punctuation(words: list[AlignedWord]) -> None:
    """A dash between spaces takes no time, at the edge of the word that it belongs with."""
    silent = [number for number, word in enumerate(words) if not letters(word.word)]
    opening = set()
    for number in silent:
        before = words[number - 1]
        if not number or before.line != words[number].line or number - 1 in opening:
            opening.add(number)
        else:
            words[number] = words[number]._replace(
                start=before.end, end=before.end, score=before.score
            )
    for number in sorted(opening - {len(words) - 1}, reverse=True):
        after = words[number + 1]
        words[number] = words[number]._replace(
            start=after.start, end=after.start, score=after.score
        )
