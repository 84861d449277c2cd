"""JSON objects with a path, one on each line or in one document: NeMo's and SpeechBrain's too."""

import json
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from dalsegno.data.columns import column_name
from dalsegno.data.lists.lines import read_blocks, read_lines
from dalsegno.data.lists.rows import (
    MOST_COLUMNS,
    PLAIN_SUFFIXES,
    Blocks,
    DataPath,
    Row,
    Rows,
    cell_text,
    in_blocks,
    on_one_line,
    text_column,
)
from dalsegno.data.manifest import BATCH_ROWS
from dalsegno.data.split_names import is_sure, split_among
from dalsegno.errors import InputError

FILE_NAMES = (
    r"metadata(_\w+)?\.jsonl?",
    r"(\w+_)?manifest\.jsonl?",
    r"captions(_\w+)?\.jsonl",
    r"data\.list",
)
LONGEST_JSON_LINE = 1 << 24

_FLAT_TYPES = (pa.string(), pa.int64(), pa.float64(), pa.null())
_column_name = lru_cache(MOST_COLUMNS)(column_name)

Entry = dict[str, Any]
Numbered = Iterable[tuple[int | None, Any]]


def matches(source: DataPath) -> bool:
    """WeNet calls its JSON lines `data.list`."""
    if source.name.endswith(PLAIN_SUFFIXES):
        return bool(source.head) and source.head[0].lstrip().startswith('{"')
    return source.name.endswith((".json", ".jsonl", ".ndjson"))


def read(source: DataPath) -> Blocks:
    if not has_lines(source):
        yield from rows(entries(source), source)
        return
    lines, first = read_lines(source.blob, LONGEST_JSON_LINE), 1
    while block := list(islice(lines, BATCH_ROWS)):
        flat = _flat_rows(block, first, source)
        yield from [flat] if flat else rows(_parsed(block, first), source)
        first += len(block)


def has_lines(source: DataPath) -> bool:
    """NeMo calls its JSON lines `.json`."""
    if not source.name.endswith(".json"):
        return True
    start = "".join(islice(read_blocks(source.blob), 4)).lstrip()
    first, _, rest = start.partition("\n")
    is_whole_object = first.startswith("{") and first.rstrip().endswith("}")
    return not start or (is_whole_object and bool(rest.strip()))


def entries(source: DataPath) -> Numbered:
    if has_lines(source):
        return _parsed(read_lines(source.blob, LONGEST_JSON_LINE), 1)
    found = source.document
    found = _entries_in(found, source) if isinstance(found, dict) else found
    found = found if isinstance(found, list) else [found]
    return ((None, {"path": each} if isinstance(each, str) else each) for each in found)


def rows(numbered: Numbered, source: DataPath, flatten: Callable[[Entry], Entry] = dict) -> Blocks:
    def row(line: int | None, entry: Any) -> Row | InputError:
        try:
            if not isinstance(entry, dict):
                raise InputError("it is not a JSON object", remedy="Write one {...} on each line.")
            return Row(line, _cells(flatten(entry), source.path_columns))
        except InputError as error:
            cause, remedy = error.cause, error.remedy
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"a field is missing or of the wrong type ({error})"
            remedy = "Compare it with a line that the toolkit wrote."
        return InputError(cause, line=line, remedy=remedy)

    return in_blocks((row(*each) for each in numbered), source.path)


def _entries_in(document: Entry, source: DataPath) -> list[Any]:
    """The items of an object that has lists by split, one list, or an entry for each item."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    stated = {key: split for key in lists if (split := source.reading.splits.stated(key))}
    if splits := split_among(filter(is_sure, lists)) | stated:
        return [
            {**(each if isinstance(each, dict) else {"path": each}), "split": split}
            for key, split in splits.items()
            for each in lists[key]
        ]
    is_entry = not document.keys().isdisjoint((*source.path_columns, "sources", "recording"))
    only = next(iter(lists.values())) if len(lists) == 1 and not is_entry else None
    if only is not None and all(isinstance(each, dict) for each in only):
        return only
    if all(isinstance(each, dict) for each in document.values()):  # SpeechBrain's, by id
        return [{"id": key, **entry} for key, entry in document.items()]
    if all(isinstance(each, str) and is_sure(each) for each in document.values()):
        return [{"path": key, "split": split} for key, split in document.items()]
    return [document]


def _parsed(lines: Iterable[str], first: int) -> Numbered:
    for line, text in enumerate(lines, start=first):
        if text.strip():
            try:
                yield line, json.loads(text)
            except (ValueError, RecursionError):
                yield line, None


def _flat_rows(lines: list[str], first: int, source: DataPath) -> Rows | None:
    """Arrow parses ten times as fast, where every line is an object of texts and numbers."""
    try:
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=LONGEST_JSON_LINE)
        table = pyarrow.json.read_json(pa.py_buffer("".join(lines).encode()), options)
    except pa.ArrowException:
        return None
    columns = dict(zip(map(_column_name, table.column_names), table.columns, strict=True))
    paths = [columns[name] for name in source.path_columns if name in columns]
    is_flat = all(each.type in _FLAT_TYPES for each in table.columns)
    if not is_flat or len(table) != len(lines) or len(columns) > MOST_COLUMNS:
        return None
    if not paths or paths[0].null_count or paths[0].type != pa.string():
        return None
    cells = {
        name: text_column(on_one_line(each.cast(pa.string()).combine_chunks()))
        for name, each in columns.items()
    }
    return Rows(source.path, pa.array(range(first, first + len(lines)), pa.int64()), cells)


def _cells(entry: Entry, path_columns: tuple[str, ...]) -> dict[str, str | None]:
    fields = {_column_name(name): value for name, value in entry.items()}
    key = next((name for name in path_columns if fields.get(name) is not None), None)
    if key is None:
        remedy = "Name its path in data.columns. A cut must be of one recording."
        raise InputError("it names no file", remedy=remedy)
    if isinstance(inner := fields[key], dict):  # SpeechBrain's part of a file, Hugging Face's audio
        inner = {_column_name(name): each for name, each in inner.items()}
        fields[key] = next((inner[name] for name in path_columns if name in inner), None)
        plain = (name for name, each in inner.items() if isinstance(each, str | int | float))
        fields |= {name: inner[name] for name in plain if name not in (*path_columns, *fields)}
    if not isinstance(fields[key], str):
        raise InputError(f"the path is {fields[key]!r:.60}", remedy="Give one path, in quotes.")
    if isinstance(fields.get("channel_selector"), list):
        raise InputError("it selects several channels", remedy="Select one, or leave the key out.")
    return {name: cell_text(value) for name, value in fields.items()}
