"""LJSpeech's and VITS's: cells between bars, with no header."""

import re
from difflib import SequenceMatcher

from dalsegno.data.lists.rows import FILE_NAME, Blocks, DataPath
from dalsegno.errors import InputError

_TIMES = re.compile(r"[\d:]+\.\d+\|[\d:]+\.\d+(\||$)")
_BAR = re.compile(r"\|")
_BARE_BAR = re.compile(r"(?<!\s)\|(?=[^\s|])")
_SECONDS = re.compile(r"\d+([.,]\d+)?")
_FORMS = "path|text, path|speaker|text, path|text|speaker or path|speaker|language|text"


def matches(source: DataPath) -> bool:
    return bool(source.head) and all("|" in text for text in source.head)


def read(source: DataPath) -> Blocks:
    bar = _BARE_BAR if _has_bars_in_text(source.head) else _BAR
    names = _columns(list(map(bar.split, source.head)), source.path)

    def cells(text: str) -> dict[str, str] | None:
        found = bar.split(text)
        found = found if len(found) <= len(names) else _BARE_BAR.split(text)
        fits = len(found) == len(names) or (len(found) == 2 and names[1] == "text")
        return dict(zip(names, found, strict=False)) if fits else None

    return source.by_line(cells, "|".join(names))


def _has_bars_in_text(lines: list[str]) -> bool:
    """Hindi is often typed with a bar for its full stop, which has a space beside it or ends."""
    if not all(_BARE_BAR.search(line) for line in lines):
        return False
    bare, every = ([len(bar.split(line)) for line in lines] for bar in (_BARE_BAR, _BAR))
    is_spaced = any(re.search(r"\s\||\|\s+\S|[\u0900-\u0bff]\|$", line) for line in lines)
    is_ljspeech = set(every) == {3} and _are_alike([line.split("|") for line in lines])
    return is_spaced and len(set(bare)) == 1 and bare != every and not is_ljspeech


def _are_alike(rows: list[list[str]]) -> bool:
    """Whether the third cells are the second ones again, with numbers spelt out."""
    pairs = [(row[1].lower(), row[2].lower()) for row in rows if len(row) == 3 and row[2].strip()]
    alike = sum(
        any(map(str.isdigit, first)) or SequenceMatcher(None, first, second, False).ratio() > 0.6
        for first, second in pairs
    )
    return bool(pairs) and 2 * alike >= len(pairs)


def _columns(rows: list[list[str]], path: str) -> tuple[str, ...]:
    width = max(set(widths := [len(row) for row in rows]), key=widths.count)
    columns = [[row[at].strip() for row in rows if len(row) == width] for at in range(width)]
    are_words = [not any(" " in cell for cell in cells) for cells in columns]
    if width == 2:
        return ("path", "text")
    width = 0 if all(_TIMES.match("|".join(row[1:])) for row in rows) else width
    if width == 3:
        if all(map(_SECONDS.fullmatch, columns[2])) and not all(map(str.isdigit, columns[1])):
            return ("path", "text", "speaker" if all(map(str.isdigit, columns[2])) else "duration")
        is_named = FILE_NAME.fullmatch(columns[0][0]) or not are_words[2]
        is_repeated = 2 * len(set(columns[2])) <= len(columns[2])
        if is_named and are_words[1] and columns[1] != columns[2]:
            return ("path", "speaker", "text")
        if _are_alike(rows) or not any(columns[2]):  # LJSpeech's
            return ("path", "text", "transcript")
        if are_words[2] and not are_words[1] and is_repeated:
            return ("path", "text", "speaker")
    if width == 4 and are_words[1] and are_words[2]:
        return ("path", "speaker", "language", "text")
    raise InputError(
        f"it has {len(columns)} columns and no header",
        path=path,
        remedy=f"Start it with a line of column names. Without one it must be {_FORMS}.",
    )
