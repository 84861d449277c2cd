"""Tables with a header, as programs and spreadsheets save them. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from dalsegno.data.blob import Blob
from dalsegno.data.columns import PATH_COLUMNS, column_name
from dalsegno.data.manifest import BATCH_ROWS
from dalsegno.data.readers.lines import read_blocks, read_lines
from dalsegno.data.readers.rows import Rows, require_few_columns, text_column
from dalsegno.errors import InputError

_DELIMITERS = ",\t;|"
_MOST_LINES_ABOVE_HEADER = 20
_CELLS_AT_ONCE = 1 << 19
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,4}\b")

Record = tuple[int, list[str]]
"""The line on which a record starts, and its cells."""


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def find_header(blob: Blob, keys: Sequence[str] = PATH_COLUMNS) -> Header | None:
    """The line that names one of `keys`. Of several above the first row, the others are titles."""
    found = None
    for line, text in enumerate(islice(read_lines(blob), _MOST_LINES_ABOVE_HEADER), start=1):
        readings = [Header(line, each, _names(text, each)) for each in _DELIMITERS]
        headers = [each for each in readings if not set(keys).isdisjoint(each.names)]
        header = max(headers, key=lambda each: len(each.names), default=None)
        if found and (_FILE_NAME.search(text) or (header is None and text.strip())):
            break
        if header and (found is None or _width(header) >= _width(found)):
            found = header
    return found


def read_delimited(blob: Blob, header: Header) -> Iterator[Rows]:
    path, names, width = str(blob), header.names, len(header.names)
    require_few_columns(width, path, header.line)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        cause = f"two columns are called {repeated[0]!r}"
        raise InputError(cause, path=path, line=header.line, remedy="Rename or delete one of them.")
    records = _records(blob, header, is_quoted=_is_quoted(blob, header))
    key = next(place for place, name in enumerate(names) if name)
    while block := list(islice(records, min(BATCH_ROWS, _CELLS_AT_ONCE // width))):
        lines, rows = [], []
        for line, cells in block:
            if len(cells) != width:
                cells = _fitted(cells, header, path, line)
            if cells[key].strip() and len(cells[key]) > len(names[key]) + 2:
                is_row = True  # the usual case, without the cost of the others
            else:
                is_row = "".join(cells).strip() != "" and not _repeats(cells, names, key)
            if is_row:
                lines.append(line)
                rows.append(cells)
        if rows:
            columns = zip(names, zip(*rows, strict=True), strict=True)
            texts = {name: text_column(cells) for name, cells in columns if name}
            yield Rows(pa.array(lines, pa.int64()), texts)


def _repeats(cells: list[str], names: list[str], key: int) -> bool:
    """Lists that were joined end to end have their header several times."""
    is_likely = cells[key].strip()[:1].lower() == names[key][0]
    return is_likely and [column_name(cell) for cell in cells] == names


def _names(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [column_name(cell) for cell in cells]


def _width(header: Header) -> int:
    return sum(map(bool, header.names))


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
        records = _records(blob, header, is_quoted=True)
        return not any(delimiter in cell for _, cells in records for cell in cells)
    except InputError:
        return False


def _records(blob: Blob, header: Header, *, is_quoted: bool) -> Iterator[Record]:
    reader = csv.reader(
        islice(read_lines(blob), header.line, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    first = line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        cause = f"its quotes do not match ({error})"
        if "field limit" in str(error):
            cause = f"a cell passes {csv.field_size_limit():,} characters, or a quote is left open"
        raise InputError(
            cause,
            path=str(blob),
            line=line,
            remedy='Put quotes around the whole cell, and write a quote inside it as "".',
        ) from error
