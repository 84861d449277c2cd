"""From the rows of any list to a manifest: their files are found, and their cells understood."""

import posixpath
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.columns import ID_COLUMNS, PATH_COLUMNS
from dalsegno.data.kind import Reading
from dalsegno.data.lists.cells import Complaints, describe_rows, with_stated_columns
from dalsegno.data.lists.locating import Locator
from dalsegno.data.lists.rows import PLAIN_SUFFIXES, Blocks, Place, Rows
from dalsegno.data.manifest import Batch, Manifest, may_hold, translated, with_columns
from dalsegno.data.naming import first_folders, named_below, parents_of
from dalsegno.data.shards.finding import read_shards
from dalsegno.data.split_names import ALL_WORDS, SplitNames, folder_of
from dalsegno.media.text import storable
from dalsegno.stores.blob import BLOB_SCHEMA, Blob

_MEMBER = r"(?i)^(.*?\.(?:tar|tar\.gz|tgz|parquet))#"
_SPLIT_IN_PATH = rf"(?i)({'|'.join(ALL_WORDS)}|h[eo]ld.out|\btr[\d/]).*/"


def manifest_of(blocks: Blocks, place: Place) -> Manifest:
    reading, kind = place.reading, place.reading.kind
    locator = Locator(place.path, reading, place.within)
    stated = (with_stated_columns(rows, reading) for rows in blocks)
    items = Manifest.collect(_batch(rows, place.path, locator, reading) for rows in stated)
    items = named_below(items, posixpath.dirname(place.path) if kind.one_item_per_file else None)
    if place.name.endswith(PLAIN_SUFFIXES) and kind.is_timed and not items.has("labels"):
        items = items.map(lambda batch: with_columns(batch, speaker=first_folders(batch["name"])))
    return items if place.within or items.has("split") else _split_by_paths(items, reading.splits)


def _split_by_paths(items: Manifest, splits: SplitNames) -> Manifest:
    """A list without a split column may still have paths such as `test/1.wav` among others."""

    def split_of(parent: str) -> str | None:
        return folders.get(folder_of(parent, folders) or "")

    has_words = (pc.match_substring_regex(each["name"], _SPLIT_IN_PATH) for each in items.scan())
    if not (splits or any(each.true_count for each in has_words)):
        return items
    parents = items.distinct(lambda batch: parents_of(batch["name"])).to_pylist()
    folders = splits.of_folders(parents)
    if len({split_of(parent) or "train" for parent in parents}) == 1:
        return items
    return items.map(lambda b: with_columns(b, split=translated(parents_of(b["name"]), split_of)))


def _batch(rows: Rows, listing: str, locator: Locator, reading: Reading) -> Batch:
    complaints = Complaints(rows, lambda row: (listing, rows.lines[row].as_py()))
    names = _path_columns(rows, locator, reading)
    texts = rows.first_of(names) or pa.nulls(len(rows.lines), pa.string())
    is_member = pc.match_substring_regex(texts, _MEMBER) if may_hold(texts, "#") else None
    has_members = is_member is not None and is_member.true_count
    files, causes = locator.locate(pc.if_else(is_member, None, texts) if has_members else texts)
    for row in np.flatnonzero(texts.is_null()).tolist():
        complaints.add(row, "it names no file", "Fill in its path, or delete the row.")
    for row, cause in enumerate(causes):
        if cause:
            complaints.add(row, cause, locator.remedy(cause))
    listing = storable(listing)
    listings = pa.DictionaryArray.from_arrays(np.zeros(len(files), np.int32), [listing])
    batch = with_columns(None, file=files.fill_null(listing), listing=listings, line=rows.lines)
    if has_members:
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
