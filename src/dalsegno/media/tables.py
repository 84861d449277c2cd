"""CSV and TSV files, as programs and spreadsheets save them. Every cell stays text."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dalsegno.errors import InputError, suggest
from dalsegno.media.text import composed, find_listed_file, parse_number, read_text

TABLE_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",\t;"
_MAX_LINES_ABOVE_HEADER = 20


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
    records = _records(path, lines[header_index:], delimiter, first_line=header_index + 1)
    header_line, header_cells = next(records)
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
            names = {column_name(cell).strip('"') for cell in line.split(delimiter)}
            if names.intersection(key_columns):
                return index, delimiter
    raise InputError(
        "it has no header that names a column " + " or ".join(key_columns),
        path=path,
        remedy=f"Start it with a line of column names, such as {key_columns[0]},label.",
    )


def _records(
    path: Path, lines: list[str], delimiter: str, first_line: int
) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and its trimmed cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    while line - first_line < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            # Tab-separated files are often written with no quoting, so a quote is just a character.
            single_line = reader.line_num == line - first_line + 1
            if delimiter != "\t" or not single_line:
                raise InputError(
                    f"its quotes do not match ({error})",
                    path=path,
                    line=line,
                    remedy='Put quotes around the whole cell, and write a quote inside it as "".',
                ) from error
            cells = lines[line - first_line].split(delimiter)
        yield line, [composed(cell.strip()) for cell in cells]
        line = first_line + reader.line_num
