"""Finds the speaker's name at the end of an RTTM line.

The format has one word for it, then a confidence and a lookahead. People write names with spaces
and leave those two out, so the name's end is read from the whole file, and a doubt is refused.
"""

import re
from collections.abc import Iterable, Sequence

BLANK = "<NA>"

_DECIMAL = re.compile(r"[-+]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e[-+]?\d+)", re.IGNORECASE)
_VALUES_AFTER_A_NAME = 2


class SpeakerNames:
    """An ending is a SPEAKER line's fields from the name onwards."""

    def __init__(self, endings: Iterable[Sequence[str]]) -> None:
        # `Speaker 2 <NA>` has a name and a confidence, or a name of two words and no lookahead.
        short = [each for each in endings if len(each) in (2, 3)]
        numbered = [each for each in short if _is_numbered(each)]
        has_confidences = any(_DECIMAL.fullmatch(each[1]) for each in short)
        self._has_both_values = any(len(each) == 3 and _are_blank(each[1:]) for each in short)
        self._numbers_differ = len({each[1] for each in numbered}) > 1 and not has_confidences
        stems = {each[0] for each in numbered}
        self._has_one_stem = len(stems) == 1 and not self._has_both_values

    def read(self, ending: Sequence[str]) -> str | None:
        """The name, or None if the fields after it cannot be told from it."""
        first, *rest = ending
        if self._numbers_differ and _is_numbered(ending):
            return f"{first} {rest[0]}" if self._has_one_stem else None
        values = 0
        while values < min(len(rest), _VALUES_AFTER_A_NAME) and _is_value(rest[-1 - values]):
            values += 1
        words = rest[: len(rest) - values]
        is_closed = values == _VALUES_AFTER_A_NAME or (values and not self._has_both_values)
        is_stray = (_is_blank(word) or _DECIMAL.fullmatch(word) or "<" in word for word in words)
        if (words and (first == BLANK or not is_closed or any(is_stray))) or BLANK in first[1:]:
            return None
        return " ".join([first, *words])


def _is_numbered(ending: Sequence[str]) -> bool:
    return len(ending) in (2, 3) and ending[1].isdigit() and _are_blank(ending[2:])


def _is_blank(word: str) -> bool:
    return word.upper() in (BLANK, "NA", "N/A", "-")


def _are_blank(words: Sequence[str]) -> bool:
    return all(map(_is_blank, words))


def _is_value(word: str) -> bool:
    return _is_blank(word) or word.isdigit() or _DECIMAL.fullmatch(word) is not None
