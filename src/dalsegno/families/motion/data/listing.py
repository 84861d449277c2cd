"""Lists the clips in a folder or a table, with their actions and splits, without opening them."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from dalsegno.data.folders import find_files
from dalsegno.data.splits import Split, hold_out, read_split, split_location
from dalsegno.data.tables import TABLE_SUFFIXES, Row, read_table
from dalsegno.errors import InputError
from dalsegno.families.motion.config import MotionDataConfig
from dalsegno.families.motion.data.benchmarks import PackedClip, find_benchmark, read_benchmark
from dalsegno.media.problems import Problems
from dalsegno.media.text import composed

CLIP_SUFFIXES = (".bvh", ".npz")
_PATH_COLUMNS = ("path", "file", "file_path", "filepath", "filename", "file_name", "bvh")
_ACTION_COLUMNS = ("action", "label", "class", "category")
_GROUP_COLUMNS = ("group", "take")
_SPLITS: tuple[Split, ...] = ("train", "val", "test")
_SPLIT_OF_WORD: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_AMASS_SHAPE_FILES = ("shape.npz", "_stagei.npz")  # beside the clips, and without motion
LAYOUT = "Lay the clips out as ACTION/CLIP.bvh, or list them in a CSV with columns path,action."


@dataclass(frozen=True)
class Entry:
    path: Path
    name: str
    """The same wherever the data is moved."""
    action: str
    group: str
    split: Split | None = None
    """Where the table or the benchmark puts it."""
    packed: PackedClip | None = None
    """The clip itself, if it is one of many in its file."""


def list_entries(data: MotionDataConfig, split: Split, problems: Problems) -> list[Entry]:
    """One split's clips. Without a validation split, a share of the training clips is held out."""
    if split in ("test", "all") or _has_own_validation(data):
        return _stated_entries(data, split, problems)
    entries = _stated_entries(data, "train", problems)
    held_out = hold_out(entries, data.holdout)
    trained = {entry.action for entry in entries if entry.name not in held_out}
    return [
        entry
        for entry in entries
        if (entry.name in held_out and entry.action in trained) == (split == "val")
    ]


def _has_own_validation(data: MotionDataConfig) -> bool:
    if find_benchmark(data.root) is not None:
        return False
    if data.root.is_dir():
        return split_location(data.root, "val") is not None
    return bool(_stated_entries(data, "val", Problems()))


def _stated_entries(data: MotionDataConfig, split: Split, problems: Problems) -> list[Entry]:
    root = data.root
    if root.is_dir() and find_benchmark(root) is None:
        entries = read_split(root, split, lambda place: _list(place, data, problems), holdout=0)
        return list(entries)
    entries = _list(root, data, problems)
    return [entry for entry in entries if split in ("all", entry.split or "train")]


def _list(place: Path, data: MotionDataConfig, problems: Problems) -> list[Entry]:
    if (benchmark := find_benchmark(place)) is not None:
        return [
            Entry(benchmark, clip.name, clip.action, clip.group, clip.split, clip)
            for clip in read_benchmark(benchmark, problems)
        ]
    if place.suffix.lower() in TABLE_SUFFIXES and not place.is_dir():
        return _from_table(place, problems)
    if not place.is_dir():
        raise InputError("it is not a folder, a table or a pickle", path=place, remedy=LAYOUT)
    return _from_folder(place, data.skeleton, problems)


def _from_folder(folder: Path, skeleton_file: Path | None, problems: Problems) -> list[Entry]:
    files = find_files(folder, CLIP_SUFFIXES)
    places = filter(None, (split_location(folder, split) for split in _SPLITS))
    split_folders = {composed(place.name) for place in places}
    entries = []
    for name, path in files.items():
        if name.endswith(".npz") and (
            name.endswith(_AMASS_SHAPE_FILES) or name.removesuffix("npz") + "bvh" in files
        ):
            continue
        folders = PurePosixPath(name).parts[:-1]
        if folders and folders[0] in split_folders:
            folders = folders[1:]
        if folders:
            entries.append(Entry(path, name, action=folders[0], group=name))
        elif skeleton_file is None or path.resolve() != skeleton_file.resolve():
            problems.add(InputError("it is in no action's folder", path=path, remedy=LAYOUT))
    return entries


def _from_table(table: Path, problems: Problems) -> list[Entry]:
    rows = read_table(table, _PATH_COLUMNS)
    if rows and not rows[0].cells.keys() & _ACTION_COLUMNS:
        raise InputError("it has no column called action", path=table, remedy=LAYOUT)
    entries = []
    for row in rows:
        with problems.noting():
            path, action = row.file(_PATH_COLUMNS), row.first_of(_ACTION_COLUMNS)
            if not action:
                remedy = "Give every clip one."
                raise InputError("the action is empty", path=table, line=row.line, remedy=remedy)
            name = composed(f"{action}/{path.name}")
            entry = Entry(path, name, action, group=row.first_of(_GROUP_COLUMNS) or name)
            entries.append(replace(entry, split=_split_of(row)))
    return entries


def _split_of(row: Row) -> Split | None:
    """From the split column, or else from a path such as `test/walk/1.bvh`."""
    if "split" not in row.cells:
        first_folder = PurePosixPath(row.first_of(_PATH_COLUMNS).replace("\\", "/")).parts[0]
        return _SPLIT_OF_WORD.get(first_folder.lower())
    word = row.cells["split"].lower()
    if word and word not in _SPLIT_OF_WORD:
        raise InputError(
            f"the split is {word!r}",
            path=row.table,
            line=row.line,
            remedy="Write train, val or test.",
        )
    return _SPLIT_OF_WORD.get(word)
