"""Lists in JSON: NeMo's, Lhotse's, SpeechBrain's, COCO's, and any flat objects with a path."""

import io
import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from dalsegno.data import stores
from dalsegno.data.blob import Blob
from dalsegno.data.columns import PATH_COLUMNS, column_name
from dalsegno.data.manifest import BATCH_ROWS
from dalsegno.data.readers import lhotse
from dalsegno.data.readers.lines import read_blocks, read_lines
from dalsegno.data.readers.rows import MOST_COLUMNS, Row, Rows, in_blocks, on_one_line, text_column
from dalsegno.data.splits import is_sure, split_among
from dalsegno.errors import InputError

LONGEST_JSON_LINE = 1 << 24
LARGEST_DOCUMENT = 1 << 30

_FLAT_TYPES = (pa.string(), pa.int64(), pa.float64(), pa.null())
_column_name = lru_cache(MOST_COLUMNS)(column_name)

Numbered = Iterable[tuple[int | None, Any]]


def read_json(blob: Blob, watch: Callable[[str], None]) -> Iterator[Rows]:
    @cache
    def recordings() -> dict[str, Any]:
        folder, name = posixpath.split(blob.file)
        watch(place := f"{folder}/{name.replace('supervisions', 'recordings')}")
        entries = _entries(Blob(place)) if place != blob.file and stores.status(place) else ()
        return {entry.get("id", ""): entry for _, entry in entries if isinstance(entry, dict)}

    def rows(entries: Numbered) -> Iterator[Rows]:
        path = str(blob)
        return in_blocks((_row(entry, recordings, path, line) for line, entry in entries), path)

    if not _has_lines(blob):
        yield from rows(_entries(blob))
        return
    lines, first = read_lines(blob, LONGEST_JSON_LINE), 1
    while block := list(islice(lines, BATCH_ROWS)):
        flat = _flat_rows(block, first)
        yield from [flat] if flat else rows(_parsed(block, first))
        first += len(block)


def _has_lines(blob: Blob) -> bool:
    """NeMo calls its JSON lines `.json`."""
    if blob.file.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return True
    start = "".join(islice(read_blocks(blob), 4)).lstrip()
    first, _, rest = start.partition("\n")
    return not start or (
        first.startswith("{") and first.rstrip().endswith("}") and bool(rest.strip())
    )


def _entries(blob: Blob) -> Numbered:
    if _has_lines(blob):
        return _parsed(read_lines(blob, LONGEST_JSON_LINE), 1)
    document = _document(blob)
    if isinstance(document, dict):
        if "annotations" in document:
            document = _coco_entries(document, blob)
        else:
            document = _entries_in(document)
    entries = document if isinstance(document, list) else [document]
    return [(None, {"path": entry} if isinstance(entry, str) else entry) for entry in entries]


def _entries_in(document: dict[str, Any]) -> list[Any]:
    """The items of an object that has lists by split, one list, or an entry for each item."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if splits := split_among(filter(is_sure, lists)):
        return [
            {**(entry if isinstance(entry, dict) else {"path": entry}), "split": split}
            for key, split in splits.items()
            for entry in lists[key]
        ]
    is_entry = not document.keys().isdisjoint((*PATH_COLUMNS, "sources", "recording"))
    only = next(iter(lists.values())) if len(lists) == 1 and not is_entry else None
    if only is not None and all(isinstance(each, dict) for each in only):
        return only
    if all(isinstance(each, dict) for each in document.values()):  # SpeechBrain's, by id
        return [{"id": key, **entry} for key, entry in document.items()]
    if all(isinstance(each, str) and is_sure(each) for each in document.values()):
        return [{"path": key, "split": split} for key, split in document.items()]
    return [document]


def _document(blob: Blob) -> Any:
    text = io.StringIO()
    for block in read_blocks(blob):
        if text.write(block) and text.tell() > LARGEST_DOCUMENT:
            remedy = "Write it as JSON lines, which may be of any size."
            raise InputError("it passes the limit of 1 GB", path=str(blob), remedy=remedy)
    try:
        return json.loads(text.getvalue())
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"it is not valid JSON: {getattr(error, 'msg', error)}",
            path=str(blob),
            line=getattr(error, "lineno", None),
            remedy="A .json file holds one JSON value, and a .jsonl file an object on each line.",
        ) from error


def _parsed(lines: Iterable[str], first: int) -> Numbered:
    for line, text in enumerate(lines, start=first):
        if text.strip():
            try:
                yield line, json.loads(text)
            except (ValueError, RecursionError):
                yield line, None


def _flat_rows(lines: list[str], first: int) -> Rows | None:
    """Arrow parses ten times as fast, where every line is an object of texts and numbers."""
    try:
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=LONGEST_JSON_LINE)
        table = pyarrow.json.read_json(pa.py_buffer("".join(lines).encode()), options)
    except pa.ArrowException:
        return None
    columns = dict(zip(map(_column_name, table.column_names), table.columns, strict=True))
    paths = [columns[name] for name in PATH_COLUMNS if name in columns]
    is_flat = all(each.type in _FLAT_TYPES for each in table.columns)
    if not is_flat or len(table) != len(lines) or len(columns) > MOST_COLUMNS:
        return None
    if not paths or paths[0].null_count or paths[0].type != pa.string():
        return None
    cells = {
        name: text_column(on_one_line(each.cast(pa.string()).combine_chunks()))
        for name, each in columns.items()
    }
    return Rows(pa.array(range(first, first + len(lines)), pa.int64()), cells)


def _row(
    entry: Any, recordings: Callable[[], dict[str, Any]], path: str, line: int | None
) -> Row | InputError:
    try:
        fields = _fields(entry, recordings)
    except InputError as error:
        return InputError(error.cause, path=path, line=line, remedy=error.remedy)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"a field is missing or of the wrong type ({error})"
        remedy = "Compare it with a line that the toolkit wrote."
        return InputError(cause, path=path, line=line, remedy=remedy)
    return Row(line, {name: cell_text(value) for name, value in fields.items()})


def _fields(entry: Any, recordings: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise InputError("it is not a JSON object", remedy="Write one {...} on each line.")
    if "sources" in entry:
        entry = lhotse.recording_fields(entry)
    elif isinstance(entry.get("recording"), dict):
        entry = lhotse.cut_fields(entry)
    elif "recording_id" in entry and entry.keys().isdisjoint(PATH_COLUMNS):
        entry = lhotse.supervision_fields(entry, recordings())
    fields = {_column_name(name): value for name, value in entry.items()}
    key = next((name for name in PATH_COLUMNS if fields.get(name) is not None), None)
    if key is None:
        remedy = "Give it a path, as audio_filepath or file_name. A cut must be of one recording."
        raise InputError("it names no file", remedy=remedy)
    if isinstance(inner := fields[key], dict):  # SpeechBrain's part of a file, Hugging Face's audio
        fields.update({name: inner[name] for name in ("start", "stop") if name in inner})
        fields[key] = inner.get("file", inner.get("path"))
    if not isinstance(fields[key], str):
        raise InputError(f"the path is {fields[key]!r:.60}", remedy="Give one path, in quotes.")
    if isinstance(fields.get("channel_selector"), list):
        raise InputError("it selects several channels", remedy="Select one, or leave the key out.")
    return fields


def cell_text(value: Any) -> str | None:
    """A list of texts, such as a picture's captions, has one on each line."""
    if isinstance(value, list):
        texts = [
            " ".join(str(each).split()) for each in value if isinstance(each, str | int | float)
        ]
        return "\n".join(texts)
    if value is None or isinstance(value, dict | bytes):
        return None
    return str(value).replace("\n", " ")


def _coco_entries(content: dict[str, Any], blob: Blob) -> list[dict[str, Any]]:
    try:
        names = {str(image["id"]): str(image["file_name"]) for image in content.get("images", [])}
        captions: dict[str, list[Any]] = {picture: [] for picture in names}
        for annotation in content["annotations"]:
            captions.setdefault(str(annotation["image_id"]), []).append(annotation["caption"])
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            "it is not a COCO captions file",
            path=str(blob),
            remedy='It needs "annotations" that each have an "image_id" and a "caption".',
        ) from error
    return [
        {"file_name": names.get(picture, f"{picture:0>12}.jpg"), "caption": texts}
        for picture, texts in captions.items()
    ]
