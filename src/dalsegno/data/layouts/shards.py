"""Tar and parquet shards: one, a pattern, or a folder of them. Their fields are read as columns."""

import posixpath
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.columns import column_name
from dalsegno.data.kind import Reading
from dalsegno.data.layouts.folder.files import FolderFiles
from dalsegno.data.layouts.folder.statements import with_statements
from dalsegno.data.lists.cells import Complaints, describe_rows, with_stated_columns
from dalsegno.data.lists.rows import LIST_SUFFIXES, Place, Rows, text_column
from dalsegno.data.manifest import BATCH_ROWS, Batch, Manifest, column, translated, with_columns
from dalsegno.data.naming import most_held_out, parents_of
from dalsegno.data.shards.finding import find_shards, holds_media, is_pattern, is_shard, read_shards
from dalsegno.data.split_names import Split, SplitNames, folder_of, is_bare, split_among, stem_of
from dalsegno.stores.blob import BLOB_SCHEMA, Blob

_OWN_COLUMNS = (*BLOB_SCHEMA.names, "name", "shard", "digest")
# Without speakers, this many shards are held out whole, so that validation reads few of them.
_FEWEST_SHARDS_HELD_OUT_WHOLE = 20


def matches(place: Place) -> bool:
    if not place.is_folder:
        is_one = is_shard(place.path) and not place.within
        return is_pattern(place.path) or (
            is_one and any(map(holds_media, find_shards(place.path).values()))
        )
    names = list(filter(is_shard, place.folder.names))
    if not names or (place.reading.layout != "shards" and _are_archives(names, place)):
        return False
    return any(map(holds_media, find_shards(place.path).values()))


def read(place: Place) -> Manifest:
    reading, shards = place.reading, find_shards(place.path)
    reading.notes.is_storable &= not is_pattern(place.path)
    items = _read_shards(shards, reading, is_folder=place.is_folder)
    if not place.is_folder:
        return items
    files = FolderFiles(place)
    reading.notes.pass_over(f"loose {reading.kind.noun} beside the shards", len(files.media))
    files.count_unused(shards)
    return with_statements(items, files, shards)


def _are_archives(shards: list[str], place: Place) -> bool:
    """Whether the folder's items, or lists of them, lie loose beside the archive they came in."""
    names = [name.lower() for name in place.folder.names if not is_shard(name)]
    loose = sum(name.endswith(place.reading.kind.suffixes) for name in names)
    lists = [name for name in names if name.endswith(LIST_SUFFIXES)]
    has_lists = any(name.endswith(".scp") or is_bare(stem_of(name)) for name in lists)
    are_numbered = any(n.endswith(".parquet") or stem_of(n)[-1:].isdigit() for n in shards)
    return loose > len(shards) or (not are_numbered and bool(loose or has_lists))


def _read_shards(shards: Mapping[str, Blob], reading: Reading, *, is_folder: bool) -> Manifest:
    kind, notes = reading.kind, reading.notes
    table, passed_over = read_shards(shards, kind.suffixes, notes.problems)
    notes.passed_over += passed_over
    notes.stamps.update({blob.file: blob.stamp for blob in shards.values()})
    shard_splits = _splits_of_shards(list(shards), reading.splits, is_folder=is_folder)
    inner = _InnerFolders(pc.unique(_parents(table["name"])).to_pylist(), reading.splits)

    def batch_of(part: Batch) -> Batch:
        names = pc.binary_join_element_wise(
            translated(part["shard"], _without_suffix), part["name"], "/"
        )
        blobs = {name: part[name] for name in (*BLOB_SCHEMA.names, "digest")}
        batch = with_columns(None, **blobs, name=names if len(shards) > 1 else part["name"])
        fields = [name for name in part.schema.names if name not in _OWN_COLUMNS]
        cells = {column_name(name): text_column(part[name].cast(pa.string())) for name in fields}
        rows = with_stated_columns(Rows(pa.nulls(len(part), pa.int64()), cells), reading)
        complaints = Complaints(
            rows, lambda row: (f"{part['file'][row]}#{part['name'][row]}", None)
        )
        batch = describe_rows(batch, rows, reading, complaints)
        parents = _parents(part["name"])
        stated = (translated(part["shard"], shard_splits.get), translated(parents, inner.split))
        speakers = column(batch, "speaker")
        if kind.is_timed and speakers.null_count == len(batch):
            speakers = translated(parents, inner.speaker).cast(pa.string())
        is_grouped = len(shards) >= _FEWEST_SHARDS_HELD_OUT_WHOLE
        return with_columns(
            batch,
            split=most_held_out(column(batch, "split"), *stated),
            speaker=speakers,
            group=pc.coalesce(speakers, part["shard"]) if is_grouped else None,
        )

    firsts = range(0, len(table), BATCH_ROWS)
    parts = (table.slice(first, BATCH_ROWS).combine_chunks().to_batches()[0] for first in firsts)
    return Manifest.collect(map(batch_of, parts))


class _InnerFolders:
    """A folder that was packed into a tar still states splits and speakers."""

    def __init__(self, parents: list[str], splits: SplitNames) -> None:
        self._splits = splits.of_folders(parents)
        self._is_divided = len({self._stated(parent) for parent in parents}) > 1
        self._shared = posixpath.commonpath(parents) if parents and all(parents) else ""

    def split(self, parent: str) -> Split | None:
        return self._stated(parent) if self._is_divided else None

    def _stated(self, parent: str) -> Split | None:
        return self._splits.get(folder_of(parent, self._splits) or "")

    def speaker(self, parent: str) -> str | None:
        top = folder_of(parent, self._splits) or self._shared
        return parent.removeprefix(top).lstrip("/").partition("/")[0] or None


def _splits_of_shards(
    names: list[str], known: SplitNames, *, is_folder: bool
) -> dict[str, Split | None]:
    """Shards that were picked by name, all of one split, are the data itself."""
    folders, stems = known.of_folders(names), split_among(map(stem_of, names))
    splits = {
        name: known.of_file(name)
        or folders.get(folder_of(name, folders) or "")
        or stems.get(stem_of(name))
        for name in names
    }
    return splits if is_folder or len(set(splits.values())) > 1 else {}


def _parents(names: pa.Array) -> pa.Array:
    return parents_of(pc.utf8_ltrim(names, "/"))


def _without_suffix(shard: str) -> str:
    return posixpath.join(posixpath.dirname(shard), stem_of(shard))
