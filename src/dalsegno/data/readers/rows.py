"""What the reader of every list gives: rows of text, whose columns have the common names."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.manifest import BATCH_ROWS, problem_text
from dalsegno.errors import InputError
from dalsegno.media.text import composed

MOST_COLUMNS = 4096


class Row(NamedTuple):
    line: int | None
    cells: dict[str, str | None]


class Rows(NamedTuple):
    """Many rows, by column. An empty cell is null."""

    lines: pa.Array
    cells: dict[str, pa.Array]
    problems: pa.Array | None = None

    def first_of(self, columns: Iterable[str]) -> pa.Array | None:
        """Each row's first cell among these columns, if the list has any of them."""
        present = [self.cells[name] for name in columns if name in self.cells]
        return pc.coalesce(*present) if present else None


def in_blocks(rows: Iterable[Row | InputError], path: str) -> Iterator[Rows]:
    remaining = iter(rows)
    while block := list(islice(remaining, BATCH_ROWS // 4)):
        cells = [each.cells if isinstance(each, Row) else {} for each in block]
        names = dict.fromkeys(name for each in cells for name in each)
        require_few_columns(len(names), path, block[0].line)
        problems = [None if isinstance(each, Row) else problem_text(each) for each in block]
        yield Rows(
            pa.array([each.line for each in block], pa.int64()),
            {name: text_column([each.get(name) for each in cells]) for name in names},
            pa.array(problems, pa.string()),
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
    return pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)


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
