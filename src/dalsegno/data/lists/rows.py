"""What a layout is given, and what that of a list gives: rows of text."""

import io
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, starmap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno import stores
from dalsegno.data.columns import PATH_COLUMNS, column_name
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Reading
from dalsegno.data.lists.lines import content_lines, read_blocks
from dalsegno.data.manifest import BATCH_ROWS
from dalsegno.errors import InputError
from dalsegno.media.text import composed
from dalsegno.stores.blob import Blob

MOST_COLUMNS = 4096
LARGEST_DOCUMENT = 1 << 30
PLAIN_SUFFIXES = (".txt", ".lst", ".list", ".flist", ".ids", ".token")
_SUFFIXES = (".csv", ".tsv", ".psv", ".jsonl", ".ndjson", ".json", ".scp", *PLAIN_SUFFIXES)
LIST_SUFFIXES = (*_SUFFIXES, *(f"{suffix}.gz" for suffix in _SUFFIXES), ".parquet")
FILE_NAME = re.compile(r".+\.[A-Za-z]\w{1,4}")
CONVERT = "Convert the audio to WAV or FLAC files, and list their paths."

_HEAD_LINES = 20


class Row(NamedTuple):
    line: int | None
    cells: Mapping[str, str | None]


@dataclass
class Rows:
    """Many rows of one list or of shards, by column. An empty cell is null."""

    path: str
    lines: pa.Array
    cells: dict[str, pa.Array]
    problems: dict[int, InputError] = field(default_factory=dict)
    """The first thing that is wrong with each row."""

    def refuse(self, is_bad: np.ndarray, cause: Callable[[int], str], remedy: str) -> None:
        for row in np.flatnonzero(is_bad).tolist():
            self.problems.setdefault(row, InputError(cause(row), remedy=remedy))

    def first_of(self, columns: Iterable[str]) -> pa.Array | None:
        """Each row's first cell among these columns, if the list has any of them."""
        present = [self.cells[name] for name in columns if name in self.cells]
        return pc.coalesce(*present) if present else None


Blocks = Iterator[Rows]


class DataPath:
    """What `--data` names, or a list `within` that folder."""

    def __init__(self, blob: Blob, reading: Reading, within: Folder | None = None) -> None:
        self.blob, self.path, self.reading, self.within = blob, blob.file, reading, within
        self.is_folder = within is None and stores.is_folder(self.path)
        if not self.is_folder:
            reading.notes.watch(self.path)
        self.is_list = not self.is_folder and stores.has_suffix(self.path, *LIST_SUFFIXES)
        name = posixpath.basename(stores.without_query(self.path)).lower().removesuffix(".gz")
        self.name = name if self.is_list else ""
        """Of a list, in lower case and without `.gz`."""
        named = reading.columns.get("path")
        self.path_columns = (column_name(named), *PATH_COLUMNS) if named else PATH_COLUMNS

    @cached_property
    def folder(self) -> Folder:
        self.reading.notes.is_storable &= not stores.is_url(self.path)
        return Folder(self.path, self.reading.notes.watch)

    @cached_property
    def head(self) -> list[str]:
        """A list's first few lines that are neither blank nor comments."""
        lines = content_lines(self.blob) if self.is_list else ()
        return [text for _, text in islice(lines, _HEAD_LINES)]

    @cached_property
    def document(self) -> Any:
        """All of it as one JSON value."""
        text = io.StringIO()
        for block in read_blocks(self.blob):
            if text.write(block) and text.tell() > LARGEST_DOCUMENT:
                remedy = "Write it as JSON lines, which may be of any size."
                raise InputError("it passes the limit of 1 GB", path=self.path, remedy=remedy)
        try:
            return json.loads(text.getvalue())
        except (ValueError, RecursionError) as error:
            cause = f"it is not valid JSON: {getattr(error, 'msg', error)}"
            remedy = "A .json file holds one JSON value, and a .jsonl file an object on each line."
            line = getattr(error, "lineno", None)
            raise InputError(cause, path=self.path, line=line, remedy=remedy) from error

    def beside(self, name: str) -> Blob | None:
        self.reading.notes.watch(uri := f"{posixpath.dirname(self.path)}/{name}")
        return Blob(uri) if stores.status(uri) else None

    def by_line(
        self, cells: Callable[[str], Mapping[str, str] | None], form: str, skip: int = 0
    ) -> Blocks:
        """A row for each line. One that gives no `cells` is a problem, for not having `form`."""

        def row(line: int, text: str) -> Row | InputError:
            if (found := cells(text)) is not None:
                return Row(line, found)
            cause = "it is not like the lines above it"
            return InputError(cause, line=line, remedy=f"Write it as {form}.")

        return in_blocks(starmap(row, islice(content_lines(self.blob), skip, None)), self.path)


def in_blocks(rows: Iterable[Row | InputError], path: str) -> Blocks:
    remaining = iter(rows)
    while block := list(islice(remaining, BATCH_ROWS // 4)):
        cells = [each.cells if isinstance(each, Row) else {} for each in block]
        names = dict.fromkeys(name for each in cells for name in each)
        require_few_columns(len(names), path, block[0].line)
        yield Rows(
            path,
            pa.array([each.line for each in block], pa.int64()),
            {name: text_column([each.get(name) for each in cells]) for name in names},
            {row: each for row, each in enumerate(block) if isinstance(each, InputError)},
        )


def text_column(cells: Iterable[str | None] | pa.Array) -> pa.Array:
    """Trimmed, with accents composed, and null where empty."""
    try:
        texts = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
    except UnicodeEncodeError:  # JSON can hold half a surrogate pair
        texts = pa.array([each and each.encode(errors="replace").decode() for each in cells])
    texts = pc.utf8_trim_whitespace(texts)
    if pc.all(pc.string_is_ascii(texts)).as_py() is False:
        texts = pa.array([each and composed(each) for each in texts.to_pylist()], pa.string())
    return pc.if_else(pc.equal(texts, ""), None, texts)


def cell_text(value: Any) -> str | None:
    """A list of texts, such as a picture's captions, has one on each line."""
    if isinstance(value, list):
        texts = (each for each in value if isinstance(each, str | int | float))
        return "\n".join(" ".join(str(each).split()) for each in texts)
    if value is None or isinstance(value, dict | bytes):
        return None
    return str(value).replace("\n", " ")


def on_one_line(cells: pa.Array) -> pa.Array:
    """A line break in a cell is a space, as labels keep their lines for several values."""
    return pc.replace_substring(cells, "\n", " ")


def require_few_columns(count: int, path: str, line: int | None) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}",
            path=path,
            line=line,
            remedy="Keep the columns that name and describe the items.",
        )
