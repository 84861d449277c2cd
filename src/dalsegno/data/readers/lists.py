"""Reads a list of any layout into a manifest, whose items have no names yet."""

import posixpath
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dalsegno.data.blob import Blob
from dalsegno.data.columns import PATH_COLUMNS, column_name
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Kind, Reading
from dalsegno.data.manifest import BATCH_ROWS, Batch, Manifest, column, with_columns
from dalsegno.data.readers import headerless
from dalsegno.data.readers.cells import Complaints, describe_rows
from dalsegno.data.readers.delimited import find_header, header_above_files, read_delimited
from dalsegno.data.readers.json_lists import cell_text, read_json
from dalsegno.data.readers.kaldi import read_kaldi
from dalsegno.data.readers.lines import first_lines
from dalsegno.data.readers.locating import Locator
from dalsegno.data.readers.naming import first_folders, named_below
from dalsegno.data.readers.rows import (
    Rows,
    in_blocks,
    on_one_line,
    require_few_columns,
    text_column,
)
from dalsegno.errors import InputError
from dalsegno.media.text import storable

PLAIN_SUFFIXES = (".txt", ".lst", ".list", ".flist", ".ids", ".token")
_SUFFIXES = (".csv", ".tsv", ".psv", ".jsonl", ".ndjson", ".json", ".scp", *PLAIN_SUFFIXES)
LIST_SUFFIXES = (*_SUFFIXES, *(f"{suffix}.gz" for suffix in _SUFFIXES), ".parquet")
_ID_COLUMNS = ("id", "utt_id", "name")


class NotAList(InputError):
    """A table of something else, or a text of no known form."""


def read_list(blob: Blob, reading: Reading, folder: Folder | None = None) -> Manifest:
    reading.notes.watch(blob.file)
    locator = Locator(blob.file, reading, folder)
    return Manifest.collect(
        _batch(rows, blob.file, locator, reading) for rows in _rows(blob, reading)
    )


def name_rows(rows: Manifest, listing: str, kind: Kind) -> Manifest:
    """Named for a list that stands alone. In one of bare paths, subfolders are speakers."""
    named = named_below(rows, posixpath.dirname(listing) if kind.one_item_per_file else None)
    if listing.lower().endswith(PLAIN_SUFFIXES) and kind.is_timed and not rows.has("labels"):
        return named.map(lambda batch: with_columns(batch, speaker=first_folders(batch["name"])))
    return named


def in_split(rows: Manifest, split: str) -> Manifest:
    """A row of a training list stays held out if its own cell says so."""

    def place(batch: Batch) -> Batch:
        own = column(batch, "split")
        return with_columns(batch, split=own.fill_null(split) if split == "train" else split)

    return rows.map(place)


def _rows(blob: Blob, reading: Reading) -> Iterator[Rows]:
    name, watch = blob.file.lower().removesuffix(".gz"), reading.notes.watch
    if name.endswith(".parquet"):
        return _parquet_rows(blob)
    if name.endswith((".json", ".jsonl", ".ndjson")):
        return read_json(blob, watch)
    if name.endswith(".scp"):
        return in_blocks(read_kaldi(blob, watch), blob.file)
    head, suffixes = first_lines(blob), reading.kind.suffixes
    if headerless.is_fairseq(head):
        entries = headerless.read_fairseq(blob, watch)
    elif headerless.is_flickr(head):
        entries = headerless.read_flickr(blob)
    elif header := (
        find_header(blob) or header_above_files(blob, suffixes) or find_header(blob, _ID_COLUMNS)
    ):
        return read_delimited(blob, header)
    elif headerless.is_piped(head):
        entries = headerless.read_piped(blob, head)
    elif label := headerless.label_after_paths(head, suffixes):
        entries = headerless.read_labelled(blob, label, suffixes)
    elif name.endswith(PLAIN_SUFFIXES) or headerless.are_paths(head):
        entries = headerless.read_paths(blob)
    else:
        raise NotAList(
            "it has no header that names a column path, file, file_name, audio or image",
            path=blob.file,
            remedy="Start it with a line of column names, such as path,label.",
        )
    return in_blocks(entries, blob.file)


def _batch(rows: Rows, listing: str, locator: Locator, reading: Reading) -> Batch:
    complaints = Complaints(rows, lambda row: (listing, rows.lines[row].as_py()))
    names = _path_columns(rows, locator, reading)
    texts = rows.first_of(names) or pa.nulls(len(rows.lines), pa.string())
    files, causes = locator.locate(texts)
    for row in np.flatnonzero(texts.is_null()).tolist():
        complaints.add(row, "it names no file", "Fill in its path, or delete the row.")
    for row, cause in enumerate(causes):
        if cause:
            complaints.add(row, cause, locator.remedy(cause))
    listing = storable(listing)
    listings = pa.DictionaryArray.from_arrays(np.zeros(len(files), np.int32), [listing])
    batch = with_columns(None, file=files.fill_null(listing), listing=listings, line=rows.lines)
    others = {name: cells for name, cells in rows.cells.items() if name not in names[:1]}
    if names[:1] == ["wav"]:  # it marks SpeechBrain's lists
        others = rows.cells
    return describe_rows(batch, rows._replace(cells=others), reading, complaints)


def _path_columns(rows: Rows, locator: Locator, reading: Reading) -> list[str]:
    """Of several, those come first that name a file of the wanted kind."""

    def is_useless(name: str) -> bool:
        file = next(
            (locator.find(each) for each in rows.cells[name].drop_null()[:1].to_pylist()), None
        )
        return not (file or "").lower().endswith(reading.kind.suffixes)

    names = [name for name in PATH_COLUMNS if name in rows.cells]
    names = names or [name for name in _ID_COLUMNS if name in rows.cells]
    return sorted(names, key=is_useless) if len(names) > 1 else names


def _parquet_rows(blob: Blob) -> Iterator[Rows]:
    import pyarrow.parquet

    try:
        with blob.open() as file:
            table = pyarrow.parquet.ParquetFile(file)
            require_few_columns(len(table.schema_arrow), blob.file, None)
            for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
                names = map(column_name, batch.schema.names)
                cells = dict(zip(names, map(_as_text, batch.columns), strict=True))
                yield Rows(pa.nulls(len(batch), pa.int64()), cells)
    except (pa.ArrowException, OSError) as error:
        cause = f"it cannot be read as parquet ({error})"
        raise InputError(cause, path=blob.file, remedy="Write the list again.") from error


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type) and values.type.get_field_index("path") >= 0:
        values = values.field("path")
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        return text_column([cell_text(value) for value in values.to_pylist()])
    return text_column(on_one_line(values.cast(pa.string())))
