"""Reads whatever `--data` takes into a manifest, with the splits that it states."""

import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import stores
from dalsegno.data.blob import Blob
from dalsegno.data.folders import Folder, is_result
from dalsegno.data.kind import Reading
from dalsegno.data.labels import with_clean_labels
from dalsegno.data.manifest import Batch, Item, Manifest, translated, with_columns
from dalsegno.data.places.folder import FolderReader
from dalsegno.data.places.folder_files import FolderFiles
from dalsegno.data.places.lists import in_split, name_rows, read_list
from dalsegno.data.places.locating import tidy
from dalsegno.data.places.naming import one_for_each_file, parents_of, with_split
from dalsegno.data.places.packed import read_packed
from dalsegno.data.places.statements import with_statements
from dalsegno.data.readers.rows import LIST_SUFFIXES
from dalsegno.data.readers.shards import find_shards, holds_media, is_pattern, is_shard
from dalsegno.data.split_names import ALL_WORDS, folder_of, is_bare, split_among, stem_of
from dalsegno.errors import InputError, suggest
from dalsegno.media.text import composed
from dalsegno.outputs import Ledger

PLACE_LAYOUTS = ("folder", "shards")
"""What `data.layout` may name besides a list's layout."""

_SPLIT_IN_PATH = rf"(?i)({'|'.join(ALL_WORDS)}|h[eo]ld.out|\btr[\d/]).*/"
_MOST_MERGED = 1_000_000  # past this, the rows of a lazy list stay apart, to spare memory


def read_place(place: str, reading: Reading) -> Manifest:
    kind, notes, place = reading.kind, reading.notes, tidy(place)
    own = kind.own_layout(place, notes) if kind.own_layout and not reading.layout else None
    if own is not None:
        notes.is_storable = False
        return Manifest.of(own)
    items = _read_folder(place, reading) if stores.is_folder(place) else _read_file(place, reading)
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


def read_sets(place: str, sets: Sequence[str], reading: Reading) -> Manifest:
    """The named lists or subfolders for training, with those that are named as held out."""
    reading.notes.watch(place)
    entries = sorted(Path(place).iterdir()) if Path(place).is_dir() else []
    entries = [e for e in entries if e.is_dir() or e.name.lower().endswith(LIST_SUFFIXES)]
    by_name = {name: entry for entry in entries for name in (entry.stem, entry.name)}
    for name in sets:
        if name not in by_name:
            cause = f"it has no list or subfolder {name!r}, which data.sets names"
            raise InputError(cause, path=place, remedy=suggest(name, by_name))
    others = [each.stem for each in entries if each.stem not in sets]
    stated = split_among(filter(is_bare, others))
    stated |= {name: split for name in by_name if (split := reading.splits.stated(name))}
    chosen = [(name, "train") for name in sets] + [x for x in stated.items() if x[1] != "train"]
    parts = (in_split(read_place(str(by_name[name]), reading), split) for name, split in chosen)
    return Manifest.joined(parts)


def _read_folder(place: str, reading: Reading) -> Manifest:
    notes, sidecars = reading.notes, reading.kind.sidecars
    notes.is_storable &= not stores.is_url(place)
    files = FolderFiles(Folder(place, notes.watch), reading)
    reader = FolderReader(files, reading)
    if shards := _shards_in(files, reader, reading.layout):
        notes.pass_over(f"loose {reading.kind.noun} beside the shards", len(files.media))
        files.count_unused(shards)
        return with_statements(read_packed(shards, reading, is_folder=True), files, reading, shards)
    notes.keys_used.add("data.layout.folder")
    items, used = reader.read(), reader.read_lists
    names = (n for n in files.others if sidecars and n.lower().endswith(sidecars.suffixes))
    beside = {n: blob for n in names if (blob := files.folder.blob(n)).file not in notes.stamps}
    if sidecars and beside:
        for blob in beside.values():
            notes.watch(blob.file)
        items = Manifest.of(sidecars.attach(list(items), beside, notes))
    files.count_unused({n for n in files.others if files.folder.blob(n).file in notes.stamps})
    return with_statements(items, files, reading, used)


def _read_file(place: str, reading: Reading) -> Manifest:
    notes = reading.notes
    if is_pattern(place):
        notes.is_storable = False
        return read_packed(find_shards(place), reading, is_folder=False)
    notes.watch(place)
    if notes.stamps[place] is None:
        remedy = "Pass --data with the place where the data is now."
        raise InputError("there is no such file or folder", path=place, remedy=remedy)
    if is_shard(place) and holds_media(Blob(place, notes.stamps[place])):
        return read_packed(find_shards(place), reading, is_folder=False)
    if stores.has_suffix(place, *LIST_SUFFIXES):
        rows = name_rows(read_list(Blob(place), reading), place, reading.kind)
        return rows if rows.has("split") else _split_by_paths(rows, reading)
    item = Item(Blob(place), composed(posixpath.basename(stores.without_query(place))))
    return Manifest.of(_with_sidecars(item, reading))


def _with_sidecars(item: Item, reading: Reading) -> Iterable[Item]:
    """A file that is named alone has the label files that it would have in its folder."""
    sidecars, notes, path = reading.kind.sidecars, reading.notes, Path(item.blob.file)
    if sidecars is None or stores.is_url(item.blob.file):
        return [item]
    notes.watch(str(path.parent))
    alike = sorted(each for each in path.parent.iterdir() if each.name.startswith(f"{path.stem}."))
    is_label = {each: each.name.lower().endswith(sidecars.suffixes) for each in alike}
    beside = {e.name: Blob(str(e)) for e in alike if is_label[e] and not is_result(e, Ledger())}
    for blob in beside.values():
        notes.watch(blob.file)
    # In `talk.2.mp3` and `talk.2.srt`, the text is not that of `talk.mp3`.
    others = [Item(Blob(str(each)), each.name) for each in alike if not is_label[each]]
    others = [
        e for e in others if e.name.lower().endswith(reading.kind.suffixes) and e.name != path.name
    ]
    attached = sidecars.attach([item, *others], beside, notes)
    return [each for each in attached if each.blob == item.blob]


def _shards_in(files: FolderFiles, reader: FolderReader, layout: str | None) -> dict[str, Blob]:
    """None where the folder has loose items or lists of them, beside the archive they came in."""
    names = [name for name in files.others if is_shard(name)]
    lists = [*reader.of_splits, *(name for each in reader.known.values() for name in each)]
    has_lists = any(n.endswith(".scp") or is_bare(stem_of(n)) for n in lists if not is_shard(n))
    # Shards come numbered, or as parquet.
    are_archives = not any(n.endswith(".parquet") or stem_of(n)[-1:].isdigit() for n in names)
    is_loose = len(files.media) > len(names) or (are_archives and (files.media or has_lists))
    if not names or (layout != "shards" if layout else is_loose):
        return {}
    shards = find_shards(files.folder.place)
    return shards if any(map(holds_media, shards.values())) else {}


def _split_by_paths(rows: Manifest, reading: Reading) -> Manifest:
    """A list without a split column may still have paths such as `test/1.wav` among others."""

    def parents(batch: Batch) -> pa.Array:
        return parents_of(batch["name"])

    def split_of(parent: str) -> str | None:
        return folders.get(folder_of(parent, folders) or "")

    def has_word(batch: Batch) -> pa.Array:
        return pc.match_substring_regex(batch["name"], _SPLIT_IN_PATH)

    if not (reading.splits or rows.compute(has_word).any()):
        return rows
    folders = reading.splits.of_folders(names := rows.distinct(parents).to_pylist())
    if len({split_of(name) or "train" for name in names}) == 1:
        return rows
    return rows.map(lambda batch: with_columns(batch, split=translated(parents(batch), split_of)))
