"""A backoff n-gram model of words: read from an ARPA file, or estimated from plain text."""

import gzip
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from dalsegno.errors import InputError
from dalsegno.media.text import decode_text, read_text
from dalsegno.media.transcripts.spacing import UNSPACED

Gram = tuple[str, ...]

BEGIN, END, UNKNOWN = "<s>", "</s>", "<unk>"

_ORDER = 3
_DISCOUNT = 0.75
_MOST_BYTES = 200 << 20
"""The tables are Python's, and take about eight times the file's size."""
_ARPA_REMEDY = "Give a whole ARPA file, or plain text with a sentence on each line."


def words_in(text: str) -> list[str]:
    """As a model lists them: in lower case, with no punctuation but an apostrophe inside a word."""
    folded = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
    plain = "".join(c if c == "'" or unicodedata.category(c)[0] in "LMN" else " " for c in folded)
    spaced = re.sub(f"([{UNSPACED}])", r" \1 ", plain)  # there, each character counts as a word
    return list(filter(None, (word.strip("'") for word in spaced.split())))


class NgramModel:
    """Both tables hold natural logarithms."""

    def __init__(self, probabilities: dict[Gram, float], backoffs: dict[Gram, float]) -> None:
        self._probabilities, self._backoffs = probabilities, backoffs
        self._order = max(map(len, probabilities))
        self.words = {gram[0] for gram in probabilities if len(gram) == 1} - {BEGIN, END, UNKNOWN}
        if (UNKNOWN,) not in probabilities:
            probabilities[UNKNOWN,] = min(probabilities[word,] for word in self.words)

    @classmethod
    def read(cls, path: Path) -> Self:
        text = _text_of(path)
        if re.search(r"^\\data\\\s*$", text, re.MULTILINE):
            return cls(*_read_arpa(text, path))
        sentences = list(filter(None, map(words_in, text.splitlines())))
        if not sentences:
            raise InputError("it holds no words", path=path, remedy=_ARPA_REMEDY)
        return cls.estimate(sentences)

    @classmethod
    def estimate(cls, sentences: Iterable[Sequence[str]]) -> Self:
        """Trigrams with interpolated Kneser-Ney smoothing."""
        counts: list[Counter[Gram]] = [Counter() for _ in range(_ORDER + 1)]
        for sentence in sentences:
            words = (BEGIN, *sentence, END)
            for end in range(2, len(words) + 1):
                gram = words[max(end - _ORDER, 0) : end]
                counts[len(gram)][gram] += 1
        for size in range(_ORDER, 1, -1):  # a shorter one counts the words that it follows
            counts[size - 1].update(gram[1:] for gram in counts[size])
        counts[1][UNKNOWN,] = 0
        chances: dict[Gram, float] = {(): 1 / len(counts[1])}
        spared: dict[Gram, float] = {}
        for grams in counts[1:]:
            totals: Counter[Gram] = Counter()
            for gram, count in grams.items():
                totals[gram[:-1]] += count
            kinds = Counter(gram[:-1] for gram in +grams)
            spared |= {past: _DISCOUNT * kinds[past] / totals[past] for past in totals}
            for gram, count in grams.items():
                own = max(count - _DISCOUNT, 0) / totals[gram[:-1]]
                chances[gram] = own + spared[gram[:-1]] * chances[gram[1:]]
        tables = (
            {gram: math.log(p) for gram, p in each.items() if gram} for each in (chances, spared)
        )
        return cls(*tables)

    @cached_property
    def beginnings(self) -> set[str]:
        """Every start of a word that it knows."""
        return {word[:end] for word in self.words for end in range(len(word) + 1)}

    def score(self, past: Gram, word: str) -> tuple[Gram, float]:
        """The past that matters after this word, and the word's log probability."""
        gram = (*past, word if word in self.words or word == END else UNKNOWN)
        backed_off = 0.0
        while gram not in self._probabilities and len(gram) > 1:
            backed_off += self._backoffs.get(gram[:-1], 0.0)
            gram = gram[1:]
        following = gram[max(len(gram) - self._order + 1, 0) :]
        return following, backed_off + self._probabilities.get(gram, 0.0)


def _text_of(path: Path) -> str:
    remedy = "Prune the model, or build it from less text."
    too_large = InputError(f"it holds over {_MOST_BYTES >> 20} MB", path=path, remedy=remedy)
    if path.suffix.lower() != ".gz":
        if path.is_file() and path.stat().st_size > _MOST_BYTES:
            raise too_large
        return read_text(path)
    try:
        with gzip.open(path) as file:
            content = file.read(_MOST_BYTES + 1)
    except (OSError, EOFError) as error:
        raise InputError(f"it cannot be read: {error}", path=path, remedy=_ARPA_REMEDY) from error
    if len(content) > _MOST_BYTES:
        raise too_large
    return decode_text(content, path)


def _read_arpa(text: str, path: Path) -> tuple[dict[Gram, float], dict[Gram, float]]:
    """Of entries that differ only in letter case, the likeliest stays."""
    probabilities: dict[Gram, float] = {}
    backoffs: dict[Gram, float] = {}
    for gram, probability, backoff in _arpa_entries(text, path):
        if probability > probabilities.get(gram, -math.inf):
            probabilities[gram] = probability
            if backoff:
                backoffs[gram] = backoff
    if not any(len(gram) == 1 and gram[0] not in (BEGIN, END, UNKNOWN) for gram in probabilities):
        raise InputError("it lists no words", path=path, remedy=_ARPA_REMEDY)
    return probabilities, backoffs


def _arpa_entries(text: str, path: Path) -> Iterator[tuple[Gram, float, float]]:
    size = 0
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.lower().split()
        if fields == ["\\end\\"]:
            return
        if len(fields) == 1 and (heading := re.fullmatch(r"\\(\d)-grams:", fields[0])):
            size = int(heading[1])
        elif fields and size:
            try:
                probability, backoff, *extra = map(float, [fields[0], *(fields[size + 1 :] or "0")])
                if extra or len(fields) <= size or not probability <= 0 or math.isnan(backoff):
                    raise ValueError
            except ValueError as error:
                cause = f"the line is no {size}-gram with its log probability"
                raise InputError(cause, path=path, line=number, remedy=_ARPA_REMEDY) from error
            yield tuple(fields[1 : size + 1]), probability * math.log(10), backoff * math.log(10)
    raise InputError("it is cut short: it has no \\end\\", path=path, remedy=_ARPA_REMEDY)
