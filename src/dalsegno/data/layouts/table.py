"""A table with a header, as programs and spreadsheets save it. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dalsegno.data.columns import ID_COLUMNS, column_name
from dalsegno.data.lists.lines import read_blocks, read_lines
from dalsegno.data.lists.rows import (
    Blocks,
    DataPath,
    Rows,
    on_one_line,
    require_few_columns,
    text_column,
)
from dalsegno.data.manifest import BATCH_ROWS, may_hold
from dalsegno.errors import InputError
from dalsegno.outputs.spreadsheet import ESCAPED, unescape_cell
from dalsegno.stores.blob import Blob

FILE_NAMES = (
    r"metadata(_\w+)?\.[ct]sv",
    r"(\w+_)?manifest\.[ct]sv",
    r"captions(_\w+)?\.(csv|tsv|txt)",
    r"validated\.tsv",
)

_DELIMITERS = ",\t;|"
_MOST_LINES_ABOVE_HEADER = 20
_CELLS_AT_ONCE = 1 << 19
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,4}\b")


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def matches(source: DataPath) -> bool:
    return source.is_list and _header(source) is not None


def _header(source: DataPath) -> Header | None:
    return (
        _header_with(source.blob, source.path_columns)
        or _header_above_files(source.blob, source.reading.kind.suffixes)
        or _header_with(source.blob, ID_COLUMNS)
    )


def _header_with(blob: Blob, keys: Sequence[str]) -> Header | None:
    """The line that names one of `keys`. Of several above the first row, the others are titles."""
    found = None
    for line, text in enumerate(islice(read_lines(blob), _MOST_LINES_ABOVE_HEADER), start=1):
        readings = [Header(line, each, _names(text, each)) for each in _DELIMITERS]
        headers = [each for each in readings if not set(keys).isdisjoint(each.names)]
        header = max(headers, key=lambda each: len(each.names), default=None)
        if found and (_FILE_NAME.search(text) or (header is None and text.strip())):
            break
        if header and (not found or sum(map(bool, header.names)) >= sum(map(bool, found.names))):
            found = header
    return found


def _header_above_files(blob: Blob, suffixes: tuple[str, ...]) -> Header | None:
    """A first line whose name for the files is unknown. That column is then called `path`."""
    lines = list(islice(read_lines(blob), 2))
    for delimiter in _DELIMITERS if len(lines) == 2 and not _FILE_NAME.search(lines[0]) else ():
        names, cells = (_names(line, delimiter) for line in lines)
        files = [at for at, cell in enumerate(cells) if cell.endswith(suffixes)]
        if files and len(names) == len(cells) > 1:
            names[files[0]] = "path"
            return Header(1, delimiter, names)
    return None


def read(source: DataPath) -> Blocks:
    blob, path, header = source.blob, source.path, _header(source)
    assert header is not None
    names, width = header.names, len(header.names)
    require_few_columns(width, path, header.line)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        cause = f"two columns are called {repeated[0]!r}"
        raise InputError(cause, path=path, line=header.line, remedy="Rename or delete one of them.")
    dialect = _Dialect(path, header, _is_quoted(blob, header))
    lines, first = islice(read_lines(blob), header.line, None), header.line + 1
    while block := list(islice(lines, min(BATCH_ROWS, _CELLS_AT_ONCE // width))):
        if (columns := dialect.regular_columns(block)) is not None:
            starts: Any = np.arange(first, first := first + len(block))
        else:
            starts, rows, end = [], [], first + len(block)
            # A quoted cell may run on past the block.
            for start, after, cells in dialect.records(chain(block, lines), first):
                starts.append(start)
                rows.append(cells if len(cells) == width else _fitted(cells, header, path, start))
                if after >= end:
                    break
            first = after
            columns = [on_one_line(pa.array(cells)) for cells in zip(*rows, strict=True)]
        texts = {n: _unescaped(text_column(x)) for n, x in zip(names, columns, strict=True) if n}
        is_row = pc.and_not(pc.coalesce(*texts.values()).is_valid(), _repeats_header(texts))
        if is_row.true_count:
            kept = {name: cells.filter(is_row) for name, cells in texts.items()}
            yield Rows(path, pa.array(starts, pa.int64()).filter(is_row), kept)


class _Dialect(NamedTuple):
    path: str
    header: Header
    is_quoted: bool

    def regular_columns(self, lines: list[str]) -> list[pa.Array] | None:
        """Arrow parses ten times as fast, where each line is a row that both would read alike."""
        text, delimiter = "".join(lines), self.header.delimiter
        if max(map(len, lines)) > csv.field_size_limit():
            return None
        if self.is_quoted and '"' in text:
            cell = f'("([^"\\n]|"")*"|[^"{delimiter}\\n]*)'
            form = f"^({cell}[{delimiter}\\n])*{cell}$"
            if not pc.match_substring_regex(pa.scalar(text), form).as_py():
                return None
        names = [str(number) for number in range(len(self.header.names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text.encode()),
                pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=1 << 23),
                pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=self.is_quoted and '"'),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowException:
            return None
        return [x.combine_chunks() for x in table.columns] if len(table) == len(lines) else None

    def records(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, int, list[str]]]:
        """The line on which each starts, the line after it, and its cells."""
        reader = csv.reader(
            lines,
            delimiter=self.header.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = first
        try:
            for cells in reader:
                yield line, (line := first + reader.line_num), cells
        except csv.Error as error:
            cause = f"its quotes do not match ({error})"
            if "field limit" in str(error):
                cause = f"a cell passes {csv.field_size_limit():,} characters, or a quote is open"
            remedy = 'Put quotes around the whole cell, and write a quote inside it as "".'
            raise InputError(cause, path=self.path, line=line, remedy=remedy) from error


def _unescaped(cells: pa.Array) -> pa.Array:
    if not may_hold(cells, "'") and pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    if not pc.match_substring_regex(cells, ESCAPED).true_count:
        return cells
    return pa.array([each and unescape_cell(each) for each in cells.to_pylist()], pa.string())


def _repeats_header(columns: dict[str, pa.Array]) -> pa.Array:
    """Lists that were joined end to end have their header several times."""
    is_header = True
    for name, cells in columns.items():
        is_same = pc.equal(pc.replace_substring(pc.utf8_lower(cells), " ", "_"), name)
        is_header = pc.and_(is_header, is_same.fill_null(False))
        if not is_header.true_count:
            break
    return is_header


def _names(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [column_name(cell) for cell in cells]


def _fitted(cells: list[str], header: Header, path: str, line: int) -> list[str]:
    width = len(header.names)
    if "".join(cells[width:]).strip():
        raise InputError(
            f"it has {len(cells)} cells, and the header has {width}",
            path=path,
            line=line,
            remedy=f"Put double quotes around cells that hold {header.delimiter!r}.",
        )
    return cells[:width] + [""] * (width - len(cells))


def _is_quoted(blob: Blob, header: Header) -> bool:
    """Tabs and pipes are often written with no quoting, and then a quote is just text."""
    delimiter = header.delimiter
    if delimiter in ",;":
        return True
    if not any('"' in block for block in read_blocks(blob)):
        return False
    try:
        lines = islice(read_lines(blob), header.line, None)
        records = _Dialect(str(blob), header, True).records(lines, header.line + 1)
        return not any(delimiter in cell for _, _, cells in records for cell in cells)
    except InputError:
        return False
