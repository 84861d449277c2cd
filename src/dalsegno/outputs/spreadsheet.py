"""CSV that a spreadsheet shows as text, and that `--data` reads back to the same text.

Text that would start a formula gets an apostrophe first. Control characters, and the spaces at a
cell's ends that readers trim, become their Unicode symbols (␍, ␊, ␠), so each row is one line.
"""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain

Cell = str | int | float | None

ESCAPED = "^'+[-=+@]|[␀-␡]"
"""Matches the cells that `unescape_cell` changes, in Python and in Arrow."""

_FIRST_SYMBOL = ord("␀")
_LITERAL = "␡"  # the symbol after it stands for itself
_FORMULA = re.compile(r"'*[-=+@]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_UNSAFE = re.compile(r"[\x00-\x1f␀-␡]|\A | \Z")
_SYMBOL = re.compile(f"{_LITERAL}?[␀-␡]")
# A file name's bytes that are not UTF-8, spelled as lists spell them.
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}


def format_csv(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> bytes:
    """None is an empty cell.

    >>> format_csv(["label", "score"], [["=1+1", -0.5]]).decode().split()
    ['label,score', "'=1+1,-0.5"]
    """
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [escape_cell(cell) if isinstance(cell, str) else cell for cell in row]
        for row in chain([header], rows)
    )
    return text.getvalue().encode(errors="replace")


def escape_cell(text: str) -> str:
    text = _UNSAFE.sub(_as_symbol, text.translate(_AS_LATIN_1))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_cell(cell: str) -> str:
    """The inverse of `escape_cell`."""
    text = cell.removeprefix("'") if _FORMULA.match(cell) else cell
    return _SYMBOL.sub(_from_symbol, text)


def _as_symbol(found: re.Match[str]) -> str:
    return _LITERAL + found[0] if found[0] > " " else chr(_FIRST_SYMBOL + ord(found[0]))


def _from_symbol(found: re.Match[str]) -> str:
    return found[0][1:] or chr(ord(found[0]) - _FIRST_SYMBOL)
