"""Tar and parquet shards: one, a pattern, or a folder of them. Their fields are read as columns."""

import posixpath

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.columns import column_name
from dalsegno.data.layouts.folder.files import FolderFiles
from dalsegno.data.layouts.folder.statements import with_statements
from dalsegno.data.lists.cells import apply_stated_columns, describe_rows
from dalsegno.data.lists.rows import LIST_SUFFIXES, DataPath, Rows, text_column
from dalsegno.data.manifest import (
    BATCH_ROWS,
    Manifest,
    RecordBatch,
    column,
    translated,
    with_columns,
)
from dalsegno.data.naming import most_held_out, parents_of
from dalsegno.data.shards.finding import find_shards, holds_media, is_pattern, is_shard, read_shards
from dalsegno.data.shards.items import OWN_COLUMNS
from dalsegno.data.split_names import Split, folder_of, is_bare, split_among, split_at, stem_of
from dalsegno.stores.blob import BLOB_SCHEMA

# Without speakers, this many shards are held out whole, so that validation reads few of them.
_FEWEST_SHARDS_HELD_OUT_WHOLE = 20


def matches(source: DataPath) -> bool:
    if not source.is_folder and is_pattern(source.path):
        return True
    is_possible = _is_of_shards(source) if source.is_folder else is_shard(source.path)
    is_possible &= not source.within
    return is_possible and any(map(holds_media, find_shards(source.path).values()))


def _is_of_shards(source: DataPath) -> bool:
    """Not if the folder's items, or lists of them, lie loose beside the archive they came in."""
    shards = list(filter(is_shard, source.folder.names))
    if not shards or source.reading.data.layout == "shards":
        return bool(shards)
    names = [name.lower() for name in source.folder.names if not is_shard(name)]
    loose = sum(name.endswith(source.reading.kind.suffixes) for name in names)
    lists = [name for name in names if name.endswith(LIST_SUFFIXES)]
    has_lists = any(name.endswith(".scp") or is_bare(stem_of(name)) for name in lists)
    are_numbered = any(n.endswith(".parquet") or stem_of(n)[-1:].isdigit() for n in shards)
    return loose <= len(shards) and (are_numbered or not (loose or has_lists))


def read(source: DataPath) -> Manifest:
    reading, shards = source.reading, find_shards(source.path)
    kind, notes = reading.kind, reading.notes
    notes.is_storable &= not is_pattern(source.path)
    table = read_shards(shards, kind.suffixes, notes)
    notes.etags.update({blob.file: blob.etag for blob in shards.values()})
    shard_splits = _splits_of_shards(list(shards), source)
    stems = {name: posixpath.join(posixpath.dirname(name), stem_of(name)) for name in shards}
    # A folder that was packed into a tar still states splits and speakers.
    inner = pc.unique(parents_of(table["name"])).to_pylist()
    inner_splits, tops = reading.splits.of_parents(inner), reading.splits.of_folders(inner)
    shared = posixpath.commonpath(inner) if inner and all(inner) else ""

    def speaker_of(parent: str) -> str | None:
        below = parent.removeprefix(folder_of(parent, tops) or shared)
        return below.lstrip("/").partition("/")[0] or None

    def batch_of(part: RecordBatch) -> RecordBatch:
        names = pc.binary_join_element_wise(translated(part["shard"], stems.get), part["name"], "/")
        blobs = {name: part[name] for name in (*BLOB_SCHEMA.names, "digest")}
        batch = with_columns(None, **blobs, name=names if len(shards) > 1 else part["name"])
        fields = [name for name in part.schema.names if name not in OWN_COLUMNS]
        cells = {column_name(name): text_column(part[name].cast(pa.string())) for name in fields}
        rows = Rows(part["file"][0].as_py(), pa.nulls(len(part), pa.int64()), cells)
        apply_stated_columns(rows, reading)
        batch, parents = describe_rows(batch, rows, reading), parents_of(part["name"])
        stated = translated(part["shard"], shard_splits.get), translated(parents, inner_splits.get)
        speakers = column(batch, "speaker")
        if kind.is_timed and speakers.null_count == len(batch):
            speakers = translated(parents, speaker_of).cast(pa.string())
        is_grouped = len(shards) >= _FEWEST_SHARDS_HELD_OUT_WHOLE
        groups = pc.coalesce(speakers, part["shard"]) if is_grouped else None
        splits = most_held_out(column(batch, "split"), *stated)
        return with_columns(batch, split=splits, speaker=speakers, group=groups)

    firsts = range(0, len(table), BATCH_ROWS)
    parts = (table.slice(first, BATCH_ROWS).combine_chunks().to_batches()[0] for first in firsts)
    items = Manifest.collect(map(batch_of, parts))
    if not source.is_folder:
        return items
    files = FolderFiles(source)
    notes.skip(f"loose {kind.noun} beside the shards", len(files.media))
    files.count_unused(shards)
    return with_statements(items, files, shards)


def _splits_of_shards(names: list[str], source: DataPath) -> dict[str, Split | None]:
    """Shards that were picked by name, all of one split, are the data itself."""
    known = source.reading.splits
    folders, stems = known.of_folders(names), split_among(map(stem_of, names))
    splits = {n: known.of_file(n) or split_at(n, folders) or stems.get(stem_of(n)) for n in names}
    return splits if source.is_folder or len(set(splits.values())) > 1 else {}
