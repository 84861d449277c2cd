"""What a recogniser made of a recording, in the few megabytes an hour that alignment needs."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from dalsegno.families.speech.data.vocabulary import Vocabulary
from dalsegno.families.speech.models.transcript import Word
from dalsegno.media.transcripts.normalization import normalized

BLANK = 0
"""Also stands for spaces and punctuation, which tell nothing of what is said."""

_CANDIDATES = 8
_WORST_NATS = 10.0
"""A token this far below a frame's best costs 1, as does any worse: a sure model may be wrong."""


@dataclass(frozen=True)
class Emissions:
    tokens: np.ndarray
    """(frames, candidates), the best first."""
    costs: np.ndarray
    """(frames, candidates): 0 for the best, and at most 1."""
    times: np.ndarray
    """(frames, 2): each frame's start and end in seconds."""
    letters_of: Callable[[int], str]
    spell: Callable[[str], Sequence[int]]
    """The tokens of a word's `letters`, or none if the model cannot write it."""

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def is_voiced(self) -> np.ndarray:
        return self.tokens[:, 0] != BLANK

    @cached_property
    def _centres(self) -> np.ndarray:
        return self.times.mean(1)

    def between(self, start: float, end: float) -> "Emissions":
        return self.part(*np.searchsorted(self._centres, [start, end]))

    def part(self, first: int, last: int) -> "Emissions":
        tokens, costs, times = (each[first:last] for each in (self.tokens, self.costs, self.times))
        return Emissions(tokens, costs, times, self.letters_of, self.spell)

    def best_letters(self) -> tuple[str, np.ndarray]:
        """The greedy transcript as `letters` gives it, and each letter's frame."""
        best = self.tokens[:, 0]
        frames = np.flatnonzero(self.is_voiced & (np.diff(best, prepend=BLANK) != 0))
        texts = [self.letters_of(token) for token in best[frames].tolist()]
        return "".join(texts), np.repeat(frames, [len(text) for text in texts])


@lru_cache(maxsize=1 << 16)
def letters(word: str) -> str:
    """A word as it is matched: normalized, with no spaces or apostrophes."""
    return normalized(word).replace(" ", "").replace("'", "")


class CtcTokens:
    """Merges the tokens of a vocabulary that differ only in case or in a leading space."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        special = (vocabulary.blank, vocabulary.unknown, "<s>", "</s>")
        own = [
            "" if token in special else letters(vocabulary.text_of(number))
            for number, token in enumerate(vocabulary.tokens)
        ]
        self._texts = sorted({"", *own})
        merged = {text: number for number, text in enumerate(self._texts)}
        self._merged = np.array([merged[text] for text in own], np.int32)
        self._encoded: dict[str, list[int]] = {}

    def emissions(self, blocks: Iterable[np.ndarray], frame_seconds: float) -> Emissions:
        """From consecutive (frames, tokens) of log-probabilities."""
        tokens, costs = [], []
        for scores in blocks:
            best = np.argsort(-scores, axis=1, kind="stable")[:, :_CANDIDATES]
            below = scores.max(1, keepdims=True) - np.take_along_axis(scores, best, 1)
            tokens.append(self._merged[best])
            costs.append((below / _WORST_NATS).clip(max=1).astype(np.float16))
        times = (np.arange(sum(map(len, tokens)))[:, None] + [0, 1]) * frame_seconds
        arrays = [np.concatenate(each or [np.zeros((0, 1), np.int32)]) for each in (tokens, costs)]
        return Emissions(arrays[0], arrays[1], times, self._texts.__getitem__, self.spell)

    def spell(self, word: str) -> list[int]:
        if word not in self._encoded:
            known = "".join(map(self._writable, normalized(word)))
            is_figure = any(each.isnumeric() and self._vocabulary.lacks(each) for each in word)
            parts = [] if is_figure or 2 * len(known) < len(letters(word)) else known.split()
            merged = self._merged[[n for each in parts for n in self._vocabulary.encode(each)]]
            self._encoded[word] = merged[merged != BLANK].tolist()
        return self._encoded[word]

    def _writable(self, character: str) -> str:
        """Itself, or else the letter without its accent, or else nothing."""
        forms = (character, unicodedata.normalize("NFD", character)[0])
        return next((each for each in forms if not self._vocabulary.lacks(each)), "")


def emissions_of_words(words: Iterable[Word]) -> Emissions:
    """For a model without frames, such as Whisper: a sure frame for each letter that it wrote.

    Blanks lie between them, so the best path is the alignment with the fewest edits.
    """

    def frames() -> Iterator[tuple[int, float, float]]:
        latest = 0.0
        for word in words:
            written, start = letters(word.word), max(word.start, latest)
            yield from [(BLANK, latest, start), (BLANK, start, start)]
            latest = max(word.end, start)
            edges = np.linspace(start, latest, len(written) + 1).tolist()
            for letter, first, last in zip(written, edges, edges[1:], strict=False):
                yield from [(ord(letter), first, last), (BLANK, last, last)]

    rows = np.fromiter(frames(), np.dtype((float, 3)))
    tokens = rows[:, :1].astype(np.int32)
    return Emissions(tokens, np.zeros(tokens.shape, np.float16), rows[:, 1:], chr, _code_points)


def _code_points(word: str) -> list[int]:
    """Whisper may write a figure in digits or in words."""
    return [] if any(map(str.isdigit, word)) else list(map(ord, letters(word)))
