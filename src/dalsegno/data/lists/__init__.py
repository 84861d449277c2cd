"""From the rows of any list to a manifest: their files are found, and their cells understood."""

import posixpath
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.columns import ID_COLUMNS, PATH_COLUMNS
from dalsegno.data.kind import Notes, Reading
from dalsegno.data.lists.cells import apply_stated_columns, describe_rows
from dalsegno.data.lists.locating import Locator
from dalsegno.data.lists.rows import CONVERT, PLAIN_SUFFIXES, Blocks, DataPath, Rows
from dalsegno.data.manifest import Manifest, RecordBatch, matching, translated, with_columns
from dalsegno.data.naming import named_below, parents_of
from dalsegno.data.shards.finding import read_shards
from dalsegno.data.split_names import ALL_WORDS, SplitNames
from dalsegno.media.text import storable
from dalsegno.stores.blob import BLOB_SCHEMA, Blob

_MEMBER = r"(?i)^(.*?\.(?:tar|tar\.gz|tgz|parquet))#"
_SPLIT_IN_PATH = rf"(?i)({'|'.join(ALL_WORDS)}|h[eo]ld.out|\btr[\d/]).*/"


def manifest_of(blocks: Blocks, source: DataPath) -> Manifest:
    reading, kind = source.reading, source.reading.kind
    locator = Locator(source.path, reading, source.within)
    items = Manifest.collect(_batch(rows, locator, reading) for rows in blocks)
    items = named_below(items, posixpath.dirname(source.path) if kind.one_item_per_file else None)
    if source.name.endswith(PLAIN_SUFFIXES) and kind.is_timed and not items.label_names():
        items = items.with_column("speaker", lambda x: translated(parents_of(x["name"]), _top))
    return items if source.within or items.has("split") else _split_by_paths(items, reading.splits)


def _split_by_paths(items: Manifest, splits: SplitNames) -> Manifest:
    """A list without a split column may still have paths such as `test/1.wav` among others."""
    has_words = (
        pc.match_substring_regex(each["name"], _SPLIT_IN_PATH) for each in items.iter_batches()
    )
    if not (splits or any(each.true_count for each in has_words)):
        return items
    found = splits.of_parents(items.distinct(lambda x: parents_of(x["name"])).to_pylist())
    if not found:
        return items
    return items.with_column("split", lambda x: translated(parents_of(x["name"]), found.get))


def _top(parent: str) -> str | None:
    return parent.partition("/")[0] or None


def _batch(rows: Rows, locator: Locator, reading: Reading) -> RecordBatch:
    apply_stated_columns(rows, reading)
    names = _path_columns(rows, locator, reading)
    texts = rows.first_of(names) or pa.nulls(len(rows.lines), pa.string())
    is_command, is_member = matching(texts, r"^\||\|$", "|"), matching(texts, _MEMBER, "#")
    rows.refuse(texts.is_null(), lambda _: "it names no file", "Fill in its path, or delete it.")
    rows.refuse(is_command, lambda _: "it is a piped command, and those are never run", CONVERT)
    files = locator.locate(pc.if_else(is_command | is_member, None, texts), rows)
    listing = storable(rows.path)
    listings = pa.DictionaryArray.from_arrays(np.zeros(len(files), np.int32), [listing])
    batch = with_columns(None, file=files.fill_null(listing), listing=listings, line=rows.lines)
    if is_member.any():
        batch = _with_members(batch, pc.if_else(is_member, texts, None), rows, reading)
    if names and names[0] != "wav":  # which marks SpeechBrain's lists
        del rows.cells[names[0]]
    return describe_rows(batch, rows, reading)


def _path_columns(rows: Rows, locator: Locator, reading: Reading) -> list[str]:
    """Of several, those come first that name a file of the wanted kind."""

    def is_useless(name: str) -> bool:
        file = locator.find_anywhere(rows.cells[name].drop_null()[:1].to_pylist())
        return not (file or "").lower().endswith(reading.kind.suffixes)

    names = [name for name in PATH_COLUMNS if name in rows.cells]
    names = names or [name for name in ID_COLUMNS if name in rows.cells]
    return sorted(names, key=is_useless) if len(names) > 1 else names


def _with_members(batch: RecordBatch, texts: pa.Array, rows: Rows, reading: Reading) -> RecordBatch:
    """For rows such as `/data/0.tar#a.flac`, which `check --manifest` writes."""
    found = map(re.compile(_MEMBER).match, texts.drop_null().to_pylist())
    shards = {each[1]: Blob(each[1]) for each in found if each}
    for shard in shards:
        reading.notes.watch(shard)
    table = read_shards(shards, reading.kind.suffixes, Notes(reading.notes.problems))
    places = pc.binary_join_element_wise(table["file"], table["name"], "#").combine_chunks()
    at = pc.index_in(texts, places)
    is_absent, remedy = pc.and_(texts.is_valid(), at.is_null()), "Give its absolute path."
    rows.refuse(is_absent, lambda row: f"there is no {texts[row].as_py()!r:.200}", remedy)
    taken = {x: table[x].take(at).combine_chunks() for x in (*BLOB_SCHEMA.names, "digest")}
    return with_columns(batch, **taken | {"file": pc.coalesce(taken["file"], batch["file"])})
