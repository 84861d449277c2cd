"""CSV and TSV files, as programs and spreadsheets save them. Every cell stays text."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dalsegno.errors import InputError, suggest
from dalsegno.media.text import composed, find_listed_file, parse_number, read_text

TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",\t;"
_MAX_LINES_ABOVE_HEADER = 20

Record = tuple[int, list[str]]
"""The line on which a record starts, and its cells."""


def column_name(text: str) -> str:
    """How headers are compared: `File Path ` and `file_path` are the same column."""
    return "_".join(composed(text).casefold().split())


@dataclass(frozen=True)
class Row:
    table: Path
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        name = column_name(column)
        if name not in self.cells:
            raise InputError(
                f"it has no column {column!r}", path=self.table, remedy=suggest(name, self.cells)
            )
        return self.cells[name]

    def first_of(self, columns: Sequence[str]) -> str:
        """The cell in the first of these columns that the table has, or else empty text."""
        return next((self.cells[name] for name in columns if name in self.cells), "")

    def number(self, column: str) -> float:
        return parse_number(self.text(column), what=column, path=self.table, line=self.line)

    def file(self, columns: Sequence[str]) -> Path:
        return find_listed_file(self.first_of(columns), path=self.table, line=self.line)


def read_table(path: Path, key_columns: Sequence[str]) -> list[Row]:
    """The rows under the header, which is the first line that names one of `key_columns`."""
    lines = io.StringIO(read_text(path)).readlines()
    header_index, delimiter = _find_header(path, lines, key_columns)
    (header_line, header_cells), *records = _records(
        path, lines[header_index:], delimiter, first_line=header_index + 1
    )
    header = [column_name(cell) for cell in header_cells]
    repeated = sorted({name for name in header if name and header.count(name) > 1})
    if repeated:
        raise InputError(
            f"two columns are called {repeated[0]!r}",
            path=path,
            line=header_line,
            remedy="Rename or delete one of them.",
        )
    rows = []
    for line, cells in records:
        if any(cells[len(header) :]):
            raise InputError(
                f"it has {len(cells)} cells, and the header has {len(header)}",
                path=path,
                line=line,
                remedy=f"Put double quotes around cells that hold {delimiter!r}.",
            )
        is_repeated_header = [column_name(cell) for cell in cells] == header
        if any(cells) and not is_repeated_header:
            padded = cells + [""] * (len(header) - len(cells))
            named = {name: cell for name, cell in zip(header, padded, strict=False) if name}
            rows.append(Row(path, line, named))
    return rows


def _find_header(path: Path, lines: list[str], key_columns: Sequence[str]) -> tuple[int, str]:
    for index, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]):
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            if {column_name(cell) for cell in cells}.intersection(key_columns):
                return index, delimiter
    raise InputError(
        "it has no header that names a column " + " or ".join(key_columns),
        path=path,
        remedy=f"Start it with a line of column names, such as {key_columns[0]},label.",
    )


def _records(path: Path, lines: list[str], delimiter: str, first_line: int) -> list[Record]:
    """Tab-separated files are often written with no quoting, and then a quote is just text."""
    if delimiter != "\t":
        return _quoted_records(path, lines, delimiter, first_line)
    with suppress(InputError):
        records = _quoted_records(path, lines, delimiter, first_line)
        swallowed_rows = any("\t" in cell for _, cells in records for cell in cells)
        if not swallowed_rows:
            return records
    numbered = enumerate(lines, start=first_line)
    return [(line, _trimmed(text.split(delimiter))) for line, text in numbered]


def _quoted_records(path: Path, lines: list[str], delimiter: str, first_line: int) -> list[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    records, line = [], first_line
    try:
        for cells in reader:
            records.append((line, _trimmed(cells)))
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"its quotes do not match ({error})",
            path=path,
            line=line,
            remedy='Put quotes around the whole cell, and write a quote inside it as "".',
        ) from error
    return records


def _trimmed(cells: list[str]) -> list[str]:
    return [composed(cell.strip()) for cell in cells]
