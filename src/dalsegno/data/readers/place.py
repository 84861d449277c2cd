"""Reads whatever `--data` takes into a manifest, with the splits that it states."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import stores
from dalsegno.data.blob import Blob
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Reading
from dalsegno.data.manifest import Batch, Item, Manifest, with_columns
from dalsegno.data.readers.folder import FolderReader
from dalsegno.data.readers.folder_files import FolderFiles
from dalsegno.data.readers.lists import LIST_SUFFIXES, in_split, name_rows, read_list
from dalsegno.data.readers.locating import tidy
from dalsegno.data.readers.naming import one_for_each_file, parents_of
from dalsegno.data.readers.overlap import without_overlap
from dalsegno.data.readers.packed import read_packed
from dalsegno.data.readers.shards import find_shards, holds_media, is_pattern, is_shard
from dalsegno.data.readers.unplaced import require_placed
from dalsegno.data.splits import ANY_WORD, folder_of, is_bare, split_among, split_folders, stem_of
from dalsegno.errors import InputError, suggest
from dalsegno.media.text import composed

_MOST_MERGED = 1_000_000  # past this, the rows of a lazy list stay apart, to spare memory


def read_place(place: str, reading: Reading) -> Manifest:
    kind, notes, place = reading.kind, reading.notes, tidy(place)
    own = kind.read(place, notes) if kind.read else None
    if own is not None:
        notes.is_storable = False
        return Manifest.of(own)
    manifest = _read_common_layout(place, reading)
    if manifest.has("member"):
        return manifest
    manifest = without_overlap(manifest, notes)
    if kind.one_item_per_file and not (reading.is_lazy and len(manifest) > _MOST_MERGED):
        manifest = one_for_each_file(manifest)
    return Manifest.of(kind.revise(list(manifest), notes)) if kind.revise else manifest


def read_sets(place: str, sets: Sequence[str], reading: Reading) -> Manifest:
    """The named lists or subfolders for training, with those that are named as held out."""
    reading.notes.watch(place)
    entries = sorted(Path(place).iterdir()) if Path(place).is_dir() else []
    entries = [
        each for each in entries if each.is_dir() or each.name.lower().endswith(LIST_SUFFIXES)
    ]
    by_name = {name: entry for entry in entries for name in (entry.stem, entry.name)}
    for name in sets:
        if name not in by_name:
            cause = f"it has no list or subfolder {name!r}, which data.sets names"
            raise InputError(cause, path=place, remedy=suggest(name, by_name))
    chosen: list[tuple[Path, str]] = [(by_name[name], "train") for name in sets]
    stated = split_among(
        each.stem for each in entries if each.stem not in sets and is_bare(each.stem)
    )
    chosen += [(by_name[name], split) for name, split in stated.items() if split != "train"]
    parts = [in_split(read_place(str(entry), reading), split) for entry, split in chosen]
    return without_overlap(Manifest.joined(parts), reading.notes)


def _read_common_layout(place: str, reading: Reading) -> Manifest:
    notes = reading.notes
    if stores.is_folder(place):
        notes.is_storable &= not stores.is_url(place)
        files = FolderFiles(Folder(place, notes.watch), reading)
        reader = FolderReader(files, reading)
        if shards := _shards_in(files, reader):
            files.count_unused(shards)
            notes.pass_over(f"loose {reading.kind.noun} beside the shards", len(files.media))
            items = read_packed(shards, reading, is_folder=True)
        else:
            items = reader.read()
            if files.folder.has_links:
                items = without_overlap(items, notes, through_links=True)
        require_placed(items, files, reading)
        return items
    if is_pattern(place):
        notes.is_storable = False
        return read_packed(find_shards(place), reading, is_folder=False)
    notes.watch(place)
    if notes.stamps[place] is None:
        remedy = "Pass --data with the place where the data is now."
        raise InputError("there is no such file or folder", path=place, remedy=remedy)
    if is_shard(place) and holds_media(Blob(place, notes.stamps[place])):
        return read_packed(find_shards(place), reading, is_folder=False)
    if place.lower().endswith(LIST_SUFFIXES):
        return _split_by_paths(name_rows(read_list(Blob(place), reading), place, reading.kind))
    return Manifest.of([Item(Blob(place), composed(posixpath.basename(place)))])


def _shards_in(files: FolderFiles, reader: FolderReader) -> dict[str, Blob]:
    """None where the folder has loose items or lists of them, beside the archive they came in."""
    names = [name for name in files.others if is_shard(name)]
    lists = [name for name in (*reader.lists.of_splits, *reader.lists.known) if not is_shard(name)]
    if not names or len(files.media) > len(names) or (files.media and _are_archives(names)):
        return {}
    if _are_archives(names) and any(
        name.endswith(".scp") or is_bare(stem_of(name)) for name in lists
    ):
        return {}
    shards = find_shards(files.folder.place)
    return shards if any(map(holds_media, shards.values())) else {}


def _are_archives(names: list[str]) -> bool:
    """Shards come numbered, or as parquet."""
    return not any(name.endswith(".parquet") or stem_of(name)[-1:].isdigit() for name in names)


def _split_by_paths(rows: Manifest) -> Manifest:
    """A list without a split column may still have paths such as `test/1.wav` among others."""

    def parents(batch: Batch) -> pa.Array:
        return parents_of(batch["name"])

    def has_word(batch: Batch) -> pa.Array:
        return pc.match_substring_regex(batch["name"], f"(?i)({ANY_WORD}).*/")

    def place(batch: Batch) -> Batch:
        encoded = parents(batch).dictionary_encode()
        tops = [folder_of(each, folders) for each in encoded.dictionary.to_pylist()]
        splits = pa.array([folders.get(top or "") for top in tops], pa.string())
        return with_columns(batch, split=splits.take(encoded.indices))

    if rows.has("split") or not rows.compute(has_word).any():
        return rows
    folders = split_folders(names := rows.distinct(parents).to_pylist())
    splits = {folders.get(folder_of(name, folders) or "", "train") for name in names}
    return rows.map(place) if len(splits) > 1 else rows
