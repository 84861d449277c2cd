"""The form in which transcripts are scored and matched: no case and no punctuation."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from dalsegno.media.transcripts.spacing import CJK, UNSPACED

_SILENT_SYMBOLS = "|¦~^`<>♪♫"
"""Unicode calls them symbols, like the spoken `$` and `+`. A bar is often typed for a danda."""
_INVISIBLE = re.compile(
    "\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
"""Not the two joiners, which Persian and the Indic scripts spell with."""
# NFKC splits these letters of Thai and Lao, which nobody types in two parts.
_SPLIT_AM = re.compile("([\u0e4d\u0ecd])([\u0e48-\u0e4b\u0ec8-\u0ecb]?)([\u0e32\u0eb2])")
_GAP = "\0"
_NEEDLESS_GAP = re.compile(
    f"(?<=[{UNSPACED}]){_GAP}+(?=[{UNSPACED}])|(?<=[{CJK}])[ {_GAP}]+|[ {_GAP}]+(?=[{CJK}])"
)
_UNSPACED_SPACE = re.compile(f"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])")
_WORD = re.compile(f"[{UNSPACED}]|[^ {UNSPACED}]+")
_TEXTS_SAMPLED = 1000
_TURKISH_LETTERS = frozenset("ıİğĞşŞ")
_ROMANIAN_LETTERS = frozenset("ăĂţŢțȚ")


def normalized(text: str, *, turkish: bool | None = None) -> str:
    """NFKC in lower case. Punctuation becomes a space, in scripts that have spaces.

    An apostrophe inside a word stays. In `turkish`, I is the capital of ı; by default the text's
    own letters tell.

    >>> normalized("“Don’t,” she said."), normalized("你好，世界。"), normalized("IŞIK")
    ("don't she said", '你好世界', 'ışık')
    """
    text = unicodedata.normalize("NFKC", without_invisible(text).replace("´", "'"))
    text = _SPLIT_AM.sub(lambda found: found[2] + chr(ord(found[3]) + 1), text)
    if is_turkish([text]) if turkish is None else turkish:
        text = text.replace("I", "ı")
    text = text.lower().replace("i\u0307", "i").replace("’", "'")
    gapped = "".join(_GAP if _is_punctuation(each) else each for each in " ".join(text.split()))
    words = _NEEDLESS_GAP.sub("", gapped).replace(_GAP, " ").split()
    return " ".join(filter(None, (word.strip("'") for word in words)))


def scored_words(text: str) -> list[str]:
    """What WER counts in a normalized text. In a script without spaces it is each character."""
    return _WORD.findall(text)


def scored_characters(text: str) -> str:
    """What CER counts in a normalized text: no spaces where they are a matter of taste."""
    return _UNSPACED_SPACE.sub("", text)


def is_turkish(texts: Iterable[str]) -> bool:
    """Or Azerbaijani. A name such as Erdoğan does not make a text so."""
    words = [word for text in texts if not text.isascii() for word in text.split()]
    telling = "".join(word for word in words if word[0] in "Iİ" or not word[1:].islower())
    letters = {*telling, *"".join(word for word in words if word[0].islower())}
    return bool(letters & _TURKISH_LETTERS) and not letters & _ROMANIAN_LETTERS


def is_turkish_corpus(texts: Sequence[str]) -> bool:
    """Then `Isparta güzel` is Turkish too, though none of its own letters shows it."""
    sample = texts[:: len(texts) // _TEXTS_SAMPLED + 1]
    return 4 * sum(is_turkish([text]) for text in sample) >= max(len(sample), 1)


def without_invisible(text: str) -> str:
    """Without direction marks, soft hyphens, zero-width spaces and a terminal's codes."""
    return _INVISIBLE.sub("", text)


def _is_punctuation(character: str) -> bool:
    is_mark = unicodedata.category(character).startswith("P") and character != "'"
    return is_mark or character in _SILENT_SYMBOLS
