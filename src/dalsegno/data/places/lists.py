"""Reads a list of any layout into a manifest, whose items have no names yet."""

import posixpath
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import layouts
from dalsegno.data.blob import BLOB_SCHEMA, Blob
from dalsegno.data.columns import ID_COLUMNS, PATH_COLUMNS
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Kind, Reading
from dalsegno.data.manifest import Batch, Manifest, column, with_columns
from dalsegno.data.places.cells import Complaints, describe_rows, with_stated_columns
from dalsegno.data.places.locating import Locator
from dalsegno.data.places.naming import first_folders, named_below
from dalsegno.data.readers.rows import PLAIN_SUFFIXES, ListFile, Rows
from dalsegno.data.readers.shards import read_shards
from dalsegno.errors import InputError
from dalsegno.media.text import storable

_MEMBER = r"(?i)^(.*?\.(?:tar|tar\.gz|tgz|parquet))#"


class NotAList(InputError):
    """A table of something else, or a text of no known form."""


def read_list(blob: Blob, reading: Reading, folder: Folder | None = None) -> Manifest:
    listing, locator = ListFile(blob, reading), Locator(blob.file, reading, folder)
    if (name := layouts.layout_of(listing)) is None:
        raise NotAList(
            "it has no header that names a column path, file, file_name, audio or image",
            path=blob.file,
            remedy="Start it with a line of column names, or name the paths' in data.columns.",
        )
    reading.notes.keys_used.add(f"data.layout.{name}")
    blocks = (with_stated_columns(rows, reading) for rows in layouts.layout(name).read(listing))
    return Manifest.collect(_batch(rows, blob.file, locator, reading) for rows in blocks)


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


def _batch(rows: Rows, listing: str, locator: Locator, reading: Reading) -> Batch:
    complaints = Complaints(rows, lambda row: (listing, rows.lines[row].as_py()))
    names = _path_columns(rows, locator, reading)
    texts = rows.first_of(names) or pa.nulls(len(rows.lines), pa.string())
    is_member = pc.match_substring(texts, "#")
    if is_member.true_count:
        is_member = pc.match_substring_regex(texts, _MEMBER)
    files, causes = locator.locate(pc.if_else(is_member, None, texts))
    for row in np.flatnonzero(texts.is_null()).tolist():
        complaints.add(row, "it names no file", "Fill in its path, or delete the row.")
    for row, cause in enumerate(causes):
        if cause:
            complaints.add(row, cause, locator.remedy(cause))
    listing = storable(listing)
    listings = pa.DictionaryArray.from_arrays(np.zeros(len(files), np.int32), [listing])
    batch = with_columns(None, file=files.fill_null(listing), listing=listings, line=rows.lines)
    if is_member.true_count:
        batch = _with_members(batch, pc.if_else(is_member, texts, None), reading, complaints)
    others = {name: cells for name, cells in rows.cells.items() if name not in names[:1]}
    if names[:1] == ["wav"]:  # it marks SpeechBrain's lists
        others = rows.cells
    return describe_rows(batch, rows._replace(cells=others), reading, complaints)


def _path_columns(rows: Rows, locator: Locator, reading: Reading) -> list[str]:
    """Of several, those come first that name a file of the wanted kind."""

    def is_useless(name: str) -> bool:
        file = locator.find_anywhere(rows.cells[name].drop_null()[:1].to_pylist())
        return not (file or "").lower().endswith(reading.kind.suffixes)

    names = [name for name in PATH_COLUMNS if name in rows.cells]
    names = names or [name for name in ID_COLUMNS if name in rows.cells]
    return sorted(names, key=is_useless) if len(names) > 1 else names


def _with_members(batch: Batch, texts: pa.Array, reading: Reading, complaints: Complaints) -> Batch:
    """For rows such as `/data/0.tar#a.flac`, which `check --manifest` writes."""
    found = map(re.compile(_MEMBER).match, texts.drop_null().to_pylist())
    shards = {each[1]: Blob(each[1]) for each in found if each}
    for shard in shards:
        reading.notes.watch(shard)
    table = read_shards(shards, reading.kind.suffixes, reading.notes.problems).table
    places = pc.binary_join_element_wise(table["file"], table["name"], "#").combine_chunks()
    rows = pc.index_in(texts, places)
    for row in np.flatnonzero(pc.and_(texts.is_valid(), rows.is_null())).tolist():
        complaints.add(row, f"there is no {texts[row].as_py()!r:.200}", "Give its absolute path.")
    taken = {
        name: table[name].take(rows).combine_chunks() for name in (*BLOB_SCHEMA.names, "digest")
    }
    return with_columns(batch, **taken | {"file": pc.coalesce(taken["file"], batch["file"])})
