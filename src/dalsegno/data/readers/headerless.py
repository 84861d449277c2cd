"""Lists without a header: paths or ids, fairseq's, LJSpeech's, VITS's and Flickr's."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import cache

from dalsegno.data import stores
from dalsegno.data.blob import Blob
from dalsegno.data.readers.lines import read_lines
from dalsegno.data.readers.rows import Row
from dalsegno.data.splits import is_sure
from dalsegno.errors import InputError

_FAIRSEQ_ROW = re.compile(r"([^\t]+)\t(\d+)\s*")
_FLICKR_ROW = re.compile(r"(.+?\.\w+)#\d+\t(.*)")
_FILE_NAME = re.compile(r".+\.[A-Za-z]\w{1,4}")
_TWO_NUMBERS = re.compile(r"[\d.:]+ +[\d.:]+( |$)")  # they may be a start and an end
_TIMES = re.compile(r"[\d:]+\.\d+\|[\d:]+\.\d+(\||$)")
_PIPE_FORMS = "path|text, path|speaker|text, path|text|speaker or path|speaker|language|text"

Entries = Iterator[Row | InputError]


def is_fairseq(head: list[str]) -> bool:
    """A folder on the first line, then a path and a number of samples on each."""
    return (
        len(head) > 1 and "\t" not in head[0].strip() and all(map(_FAIRSEQ_ROW.fullmatch, head[1:]))
    )


def is_flickr(head: list[str]) -> bool:
    return bool(head and _FLICKR_ROW.fullmatch(head[0]))


def is_piped(head: list[str]) -> bool:
    return bool(head) and all("|" in text for text in head if not text.startswith("#"))


def are_paths(head: list[str]) -> bool:
    return bool(head) and all(
        _FILE_NAME.fullmatch(text.strip().strip('"')) and "," not in text for text in head
    )


def read_paths(blob: Blob) -> Entries:
    return (Row(line, {"path": text.strip().strip('"')}) for line, text in _numbered(blob))


def label_after_paths(head: list[str], suffixes: tuple[str, ...]) -> str | None:
    """What the one cell after each path is, as in `a.wav 3` and `a.wav,test`."""
    rows = [_path_and_cell(suffixes).fullmatch(text) for text in head if not text.startswith("#")]
    cells = [row["cell"].strip() for row in rows if row]
    if not cells or len(cells) < len(rows) or any(map(_TWO_NUMBERS.match, cells)):
        return None
    if all(map(is_sure, cells)):
        return "split"
    return "text" if any(" " in cell for cell in cells) else "label"


def read_labelled(blob: Blob, label: str, suffixes: tuple[str, ...]) -> Entries:
    for line, text in _numbered(blob):
        if found := _path_and_cell(suffixes).fullmatch(text):
            yield Row(line, {"path": found["path"], label: found["cell"]})
        else:
            yield _unlike_the_rest(blob, line, f"a path and its {label}")


@cache
def _path_and_cell(suffixes: tuple[str, ...]) -> re.Pattern[str]:
    """The cell may not hold what parts it from the path, unless that is a space."""
    path = rf"[^\t]+?(?:{'|'.join(map(re.escape, suffixes))})"
    return re.compile(rf"(?i)(?P<path>{path})(?:([\t,;])| )(?P<cell>(?:(?!\2)[^\t])+)")


def read_flickr(blob: Blob) -> Entries:
    for line, text in _numbered(blob):
        if found := _FLICKR_ROW.fullmatch(text):
            yield Row(line, {"path": found[1], "caption": found[2]})
        else:
            yield _unlike_the_rest(blob, line, "NAME.jpg#0, a tab and the caption")


def read_fairseq(blob: Blob, watch: Callable[[str], None]) -> Entries:
    """`NAME.wrd` beside it has the transcripts. A root that is gone is left out."""
    lines = _numbered(blob)
    root = next(lines)[1].strip()
    starts = (posixpath.dirname(blob.file), posixpath.abspath("."))
    root = root if any(stores.is_folder(stores.join(each, root)) for each in starts) else ""
    watch(words := f"{blob.file.rpartition('.')[0]}.wrd")
    transcripts = read_lines(Blob(words)) if stores.status(words) else None
    for line, text in lines:
        cells: dict[str, str | None] = {}
        if transcripts is not None:
            cells["transcript"] = next(transcripts, None)
        if found := _FAIRSEQ_ROW.fullmatch(text):
            yield Row(line, {"path": posixpath.join(root, found[1]), **cells})
        else:
            yield _unlike_the_rest(blob, line, "a path, a tab and the number of samples")


def read_piped(blob: Blob, head: list[str]) -> Entries:
    names = _pipe_columns(blob, [text.split("|") for text in head if not text.startswith("#")])
    for line, text in _numbered(blob):
        cells = [cell.strip() for cell in text.split("|")]
        if len(cells) == len(names) or (len(cells) == 2 and names[1] == "text"):
            yield Row(line, dict(zip(names, cells, strict=False)))
        else:
            yield _unlike_the_rest(blob, line, "|".join(names))


def _pipe_columns(blob: Blob, rows: list[list[str]]) -> tuple[str, ...]:
    width = max(set(widths := [len(row) for row in rows]), key=widths.count, default=2)
    columns = [[row[place].strip() for row in rows if len(row) == width] for place in range(width)]
    are_words = [not any(" " in cell for cell in cells) for cells in columns]
    if width == 2:
        return ("path", "text")
    has_times = width > 2 and all(_TIMES.match("|".join(row[1:])) for row in rows)
    width = 0 if has_times else width
    if width == 3 and _FILE_NAME.fullmatch(columns[0][0]):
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
        path=str(blob),
        remedy=f"Start it with a line of column names. Without one it must be {_PIPE_FORMS}.",
    )


def _numbered(blob: Blob) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(read_lines(blob), start=1):
        if text.strip() and not text.lstrip().startswith("#"):
            yield line, text.rstrip("\n")


def _unlike_the_rest(blob: Blob, line: int, form: str) -> InputError:
    cause = "it is not like the lines above it"
    return InputError(cause, path=str(blob), line=line, remedy=f"Write it as {form}.")
