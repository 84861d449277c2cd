"""Lists the items of one corpus, with the splits that it states. No item is opened."""

from collections.abc import Sequence
from pathlib import Path

from dalsegno.data import layouts
from dalsegno.data.kind import Reading
from dalsegno.data.labels import with_clean_labels
from dalsegno.data.lists.locating import tidy
from dalsegno.data.lists.rows import LIST_SUFFIXES, Place
from dalsegno.data.manifest import Manifest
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
    own = kind.own_layout(path, notes) if kind.own_layout and reading.layout != "folder" else None
    if own is not None:
        notes.is_storable = False
        return Manifest.of(own)
    place = Place(Blob(path), reading)
    if not (place.is_folder or notes.stamps[path] or is_pattern(path)):
        remedy = "Pass --data with the place where the data is now."
        raise InputError("there is no such file or folder", path=path, remedy=remedy)
    items = layouts.read_place(place)
    for speaker in items.distinct("speaker").to_pylist() if reading.splits else ():
        if (split := reading.splits.stated(speaker)) not in (None, "train"):
            items = with_split(items, items.among("speaker", [speaker]), split)
    if kind.cleaner:
        items = with_clean_labels(items, kind.cleaner, notes.passed_over)
    if items.has("member"):
        return items
    if kind.one_item_per_file and not (reading.is_lazy and len(items) > _MOST_MERGED):
        items = one_for_each_file(items)
    return Manifest.of(kind.revise(list(items), notes)) if kind.revise else items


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
