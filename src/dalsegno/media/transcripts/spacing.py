"""Scripts that put no spaces between words."""

import re
from collections.abc import Iterable

CJK = (
    "\u2e80-\u2fdf\u3001-\u312f\u31a0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\uff01-\uff0f\uff1a-\uff20\uff5b-\uff9f\U00020000-\U000323af"
)
"""Chinese and Japanese with their punctuation, for a character class. Korean has spaces."""
UNSPACED = f"{CJK}\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
"""Also Thai, Lao, Tibetan, Burmese and Khmer, where a space ends a phrase."""

_UNSPACED = re.compile(f"[{UNSPACED}]")


def is_unspaced(character: str) -> bool:
    return _UNSPACED.match(character) is not None


def needs_space(before: str, after: str) -> bool:
    """Whether a space belongs between two words or lines."""
    return not (is_unspaced(before[-1:]) and is_unspaced(after[:1]))


def join_words(words: Iterable[str]) -> str:
    """Words or lines as one text.

    >>> join_words(["今日は", "雨です"]), join_words(["it", "rains"])
    ('今日は雨です', 'it rains')
    """
    parts: list[str] = []
    for word in filter(None, words):
        parts += [" ", word] if parts and needs_space(parts[-1], word) else [word]
    return "".join(parts)
