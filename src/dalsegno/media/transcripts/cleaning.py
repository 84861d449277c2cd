"""Takes out of a transcript what nobody says: markup, notes and speakers' names."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dalsegno.media.transcripts.normalization import without_invisible
from dalsegno.media.transcripts.spacing import join_words

_RUBY = re.compile(r"<(r[tp])\b[^<>]*>[^<]*(?:</\1>)?", re.I)
_TAGS = "[biucvsp]|em|strong|span|div|font|lang|ruby|rb|rtc"
MARKUP = re.compile(
    rf"</?(?:{_TAGS})(?:[ .][^<>]*)?>|<\d[\d:.]{{4,14}}>|<\|[^<>|]*\|>|\{{\\[^{{}}]*\}}", re.I
)
_LINE_BREAK = re.compile(r"\\[Nn]|<br\s*/?>|\n", re.I)
_ENTITY = re.compile(r"&#?\w{2,8};")
_VOICE = re.compile(r"<v(?:\.[^ <>]*)? ([^<>]+)>", re.I)

_TURN = re.compile(r"(?:^|(?<=\s))(?:>{2,3}|＞＞|≫)\s*")
_DASH = re.compile(r"^[-‐–—]\s*(?![\d\s-])")
_NUMBERED = r"(?:speaker|spk)[ _-]?(?:\d+|[A-Z]\b)"
_SURE_NAME = re.compile(
    rf"[\[(【]([^\[\]()【】]{{1,40}})[\])】]\s*[:：]\s*|[\[(]({_NUMBERED})[\])]\s*|({_NUMBERED})\s*[:：]\s*",
    re.I,
)
_NAME = re.compile(r"([^\W\d_][\w.'’#-]{0,24}(?: [\w.'’#-]{1,24}){0,3}) ?(?::(?:\s+|$)|：\s*)")
_FEWEST_NAMINGS = 3

_NOTE = re.compile(
    r"\[[^\[\]]*\]|［[^［］]*］|【[^【】]*】|<[a-z_/-]{3,20}>|(?<!\S)\*[^\W\d][^*]{1,30}\*$|[♩-♬]",
    re.I,
)
_PARENTHESIS = re.compile(r"[(（]([^()（）]*)[)）]")
_SOUND = re.compile(
    r"laugh|applau|music|inaudible|unintelligible|crosstalk|cough|sigh|noise|silence|笑|拍手", re.I
)
_LONGEST_NOTE, _LONGEST_INNER_NOTE = 8, 2
"""In words, beside and inside a sentence. A longer parenthesis is more likely read aloud."""


class Line(NamedTuple):
    text: str
    speaker: str | None = None


def clean_lines(
    texts: Sequence[str], removed: Counter[str], *, are_captions: bool = False
) -> list[list[Line]]:
    """The spoken lines of each of one file's texts. `removed` counts the rest by its kind.

    The texts come together because `Ann:` is known for a name by how the others begin. Captions
    also put notes in parentheses, and a dash before a new speaker.
    """
    plain = [_plain_lines(text, removed) for text in texts]
    names = _names([line.text for lines in plain for line in lines], len(texts), are_captions)
    spoken = ([_spoken(line, names, removed, are_captions) for line in lines] for lines in plain)
    return [[line for line in lines if line.speaker or line.text] for lines in spoken]


def _plain_lines(text: str, removed: Counter[str]) -> list[Line]:
    def without(pattern: re.Pattern[str], text: str) -> str:
        text, count = pattern.subn("", text)
        _count(removed, "markup tags", count)
        return text

    text = _ENTITY.sub(lambda found: html.unescape(found[0]), text).replace("\\h", " ")
    visible = without_invisible(text)
    _count(removed, "invisible characters", len(text) - len(visible))
    # A note may run over a line break.
    visible = re.sub(r"\[[^\[\]]{0,80}\]|\([^()]{0,80}\)", _on_one_line, visible)
    lines = []
    for line in _LINE_BREAK.split(unicodedata.normalize("NFC", visible)):
        voice = _VOICE.search(line)
        line, turns = _TURN.subn("", without(MARKUP, without(_RUBY, line)))
        _count(removed, "marks of a new speaker", turns)
        lines.append(Line(" ".join(line.split()), voice[1].strip() if voice else None))
    return lines


def _on_one_line(found: re.Match[str]) -> str:
    return _LINE_BREAK.sub(" ", found[0])


def _names(lines: Sequence[str], texts: int, are_captions: bool) -> set[str]:
    """The words before a colon that name a speaker, unlike `Note:` or `She said:`."""
    found = Counter(each[1] for line in lines if (each := _NAME.match(_DASH.sub("", line))))
    capitalized = Counter({name: count for name, count in found.items() if _is_title(name)})
    are_usual = found.total() > 1 and 2 * found.total() > (texts if texts > 1 else len(lines))
    if are_usual and (are_captions or len(found) < found.total()):
        return set(found)
    shouted = {name for name in found if are_captions and name.isupper() and len(name) > 1}
    recurring = {name for name, count in capitalized.items() if count >= _FEWEST_NAMINGS}
    return shouted | recurring


def _is_title(name: str) -> bool:
    return not any(word[0].islower() for word in name.split())


def _spoken(line: Line, names: set[str], removed: Counter[str], are_captions: bool) -> Line:
    text, speaker = line
    if are_captions:
        text, dashes = _DASH.subn("", text)
        _count(removed, "marks of a new speaker", dashes)
    named = _NAME.match(text)
    if found := _SURE_NAME.match(text) or (named if named and named[1] in names else None):
        text, speaker = text[found.end() :], next(filter(None, found.groups())).strip()
        _count(removed, "speakers' names", 1)

    def without_note(found: re.Match[str]) -> str:
        before, after = found.string[: found.start()], found.string[found.end() :]
        if found.re is _PARENTHESIS and not _is_note(before, found[1], after, are_captions):
            return found[0]
        _count(removed, "notes such as [music]", 1)
        return "\n"

    pieces = _PARENTHESIS.sub(without_note, _NOTE.sub(without_note, text)).split("\n")
    text = join_words(piece.strip() for piece in pieces)
    if len(pieces) > 1:
        text = re.sub(r" (?=[,.;:?!](?:\s|$))", "", text).lstrip(",.;: ")
    return Line(text if any(map(str.isalnum, text)) else "", speaker)


def _is_note(before: str, inside: str, after: str, are_captions: bool) -> bool:
    words = len(inside.split())
    is_short = words <= _LONGEST_INNER_NOTE
    if is_short and _SOUND.search(inside):
        return True
    is_first, is_last = not before.strip(), not after.strip()
    stands_apart = is_first or is_last or before.rstrip().endswith((".", "?", "!"))
    has_letters = any(map(str.isalpha, inside))
    return are_captions and has_letters and (is_short or (stands_apart and words <= _LONGEST_NOTE))


def _count(removed: Counter[str], kind: str, count: int) -> None:
    if count:
        removed[kind] += count
