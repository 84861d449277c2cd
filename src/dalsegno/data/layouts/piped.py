"""LJSpeech's and VITS's: cells between bars, with no header."""

import re

from dalsegno.data.readers.rows import FILE_NAME, Blocks, ListFile
from dalsegno.errors import InputError

FILE_NAMES = ()

_TIMES = re.compile(r"[\d:]+\.\d+\|[\d:]+\.\d+(\||$)")
_FORMS = "path|text, path|speaker|text, path|text|speaker or path|speaker|language|text"


def matches(listing: ListFile) -> bool:
    return bool(listing.head) and all("|" in text for text in listing.head)


def read(listing: ListFile) -> Blocks:
    names = _columns([text.split("|") for text in listing.head], listing.path)

    def cells(text: str) -> dict[str, str] | None:
        found = text.split("|")
        fits = len(found) == len(names) or (len(found) == 2 and names[1] == "text")
        return dict(zip(names, found, strict=False)) if fits else None

    return listing.by_line(cells, "|".join(names))


def _columns(rows: list[list[str]], path: str) -> tuple[str, ...]:
    width = max(set(widths := [len(row) for row in rows]), key=widths.count)
    columns = [[row[place].strip() for row in rows if len(row) == width] for place in range(width)]
    are_words = [not any(" " in cell for cell in cells) for cells in columns]
    if width == 2:
        return ("path", "text")
    width = 0 if all(_TIMES.match("|".join(row[1:])) for row in rows) else width
    if width == 3 and FILE_NAME.fullmatch(columns[0][0]):
        if all(map(str.isdigit, columns[2])) and not all(map(str.isdigit, columns[1])):
            return ("path", "text", "speaker")
        if are_words[1] and columns[1] != columns[2]:
            return ("path", "speaker", "text")
    if width == 3:  # LJSpeech's, whose last column has numbers spelt out
        return ("path", "text", "transcript")
    if width == 4 and are_words[1] and are_words[2]:
        return ("path", "speaker", "language", "text")
    raise InputError(
        f"it has {len(columns)} columns and no header",
        path=path,
        remedy=f"Start it with a line of column names. Without one it must be {_FORMS}.",
    )
