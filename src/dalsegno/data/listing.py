"""Lists the items of one corpus, with the splits that it states. No item is opened."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import layouts
from dalsegno.data.columns import column_name
from dalsegno.data.kind import Cleaner, Reading
from dalsegno.data.lists.locating import tidy
from dalsegno.data.lists.rows import LIST_SUFFIXES, DataPath
from dalsegno.data.manifest import LABEL, Manifest, RecordBatch, with_columns
from dalsegno.data.naming import in_split, one_for_each_file, with_split
from dalsegno.data.shards.finding import is_pattern
from dalsegno.data.split_names import is_bare, split_among
from dalsegno.errors import InputError, suggest
from dalsegno.stores.blob import Blob

_MOST_MERGED = 1_000_000  # past this, the rows of a lazy list stay apart, to spare memory


def list_items(path: str, reading: Reading, sets: Sequence[str] = ()) -> Manifest:
    kind, notes, path = reading.kind, reading.notes, tidy(path)
    if sets:
        return _list_sets(path, reading, sets)
    own = (
        kind.own_layout(path, notes)
        if kind.own_layout and reading.data.layout != "folder"
        else None
    )
    if own is not None:
        notes.is_storable = False
        return Manifest.of(own)
    source = DataPath(Blob(path), reading)
    if not (source.is_folder or notes.etags[path] or is_pattern(path)):
        remedy = "Pass --data with the place where the data is now."
        raise InputError("there is no such file or folder", path=path, remedy=remedy)
    items = layouts.read_layout(source)
    for speaker in items.distinct("speaker").to_pylist() if reading.splits else ():
        if (split := reading.splits.stated(speaker)) not in (None, "train"):
            items = with_split(items, items.among("speaker", [speaker]), split)
    if kind.cleaner and items.label_names():
        items = items.map(partial(_cleaned, kind.cleaner, notes.skipped))
    if items.has("member"):
        return items
    if kind.one_item_per_file and not (reading.data.lazy and len(items) > _MOST_MERGED):
        items = one_for_each_file(items)
    return Manifest.of(kind.revise(list(items), notes)) if kind.revise else items


def _cleaned(cleaner: Cleaner, removed: Counter[str], batch: RecordBatch) -> RecordBatch:
    for name in {LABEL + column_name(each) for each in cleaner.columns} & set(batch.schema.names):
        is_suspect = pc.match_substring_regex(batch[name], cleaner.suspect)
        suspects = batch[name].filter(is_suspect).to_pylist()
        texts = pa.array([cleaner.clean(each, removed) or None for each in suspects], pa.string())
        batch = with_columns(batch, **{name: pc.replace_with_mask(batch[name], is_suspect, texts)})
    return batch


def _list_sets(path: str, reading: Reading, sets: Sequence[str]) -> Manifest:
    """The named lists or subfolders for training, with those that are named as held out."""
    reading.notes.watch(path)
    entries = sorted(Path(path).iterdir()) if Path(path).is_dir() else []
    entries = [e for e in entries if e.is_dir() or e.name.lower().endswith(LIST_SUFFIXES)]
    by_name = {name: str(entry) for entry in entries for name in (entry.stem, entry.name)}
    for name in sets:
        if name not in by_name:
            cause = f"it has no list or subfolder {name!r}, which data.sets names"
            raise InputError(cause, path=path, remedy=suggest(name, by_name))
    stated = split_among(e.stem for e in entries if e.stem not in sets and is_bare(e.stem))
    stated |= {name: split for name in by_name if (split := reading.splits.stated(name))}
    chosen = [(name, "train") for name in sets] + [x for x in stated.items() if x[1] != "train"]
    return Manifest.joined(in_split(list_items(by_name[n], reading), split) for n, split in chosen)
