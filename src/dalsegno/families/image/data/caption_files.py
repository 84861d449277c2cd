"""Pairs each picture in a folder with the `.txt` file that has its stem."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from dalsegno import stores
from dalsegno.data.columns import CAPTION_COLUMNS
from dalsegno.data.item import Item
from dalsegno.data.kind import Notes
from dalsegno.data.split_names import SplitNames, split_at
from dalsegno.errors import InputError
from dalsegno.media.text import composed, decode_text
from dalsegno.stores.blob import Blob

_NOT_CAPTIONS = ("readme", "license", "licence", "copying", "notice", "credits", "attribution")
_REQUESTS_AT_ONCE = 16


class _File(NamedTuple):
    blob: Blob
    folder: str
    stem: str
    split: str | None
    row: int | None
    """A picture's place among the items. A text file has none."""


# A caption file lies beside its picture. Failing that it may lie anywhere in the picture's split,
# as in `images/` and `captions/`, or anywhere at all, if that leaves no choice.
_SCOPES: tuple[Callable[[_File], Hashable], ...] = (
    lambda file: file.folder,
    lambda file: file.split,
    lambda file: None,
)


def with_caption_files(items: list[Item], texts: dict[str, Blob], notes: Notes) -> list[Item]:
    """The pictures, with the lines of each one's text file as its `caption` label."""
    folders = SplitNames().of_folders(texts)
    files = [_file(item.blob, item.split, row) for row, item in enumerate(items)]
    files += [_file(blob, split_at(name, folders), None) for name, blob in texts.items()]
    groups, alone = _by_stem(files)
    strays = [file for file in alone if file.row is None]
    # So many text files are captions whose names went wrong, as in cat.png.txt.
    _account_for_texts(strays, bool(groups) or 2 * len(strays) > len(items), notes)

    paired = list(items)
    pairs = [(group[0].row or 0, group[1].blob) for group in groups if len(group) == 2]
    for (row, _), lines in zip(pairs, _read_all([blob for _, blob in pairs]), strict=True):
        if isinstance(lines, InputError):
            paired[row] = replace(items[row], problem=lines)
        else:
            paired[row] = replace(items[row], labels={**items[row].labels, "caption": lines})
    for group in (group for group in groups if len(group) > 2):
        problem = _duplicate(group)
        for row in (file.row for file in group if file.row is not None):
            paired[row] = replace(items[row], problem=problem)
    listed = (
        (items[row].label(*CAPTION_COLUMNS), paired[row].label("caption")) for row, _ in pairs
    )
    if count := sum(before not in ("", after) for before, after in listed):
        notes.warn(
            f"{count:,} pictures have other captions in a list than in their .txt files, which "
            "are used. To use the list's, name its column with data.caption_column."
        )
    return paired


def _file(blob: Blob, split: str | None, row: int | None) -> _File:
    folder, _, name = composed(blob.file).rpartition("/")
    return _File(blob, folder, posixpath.splitext(name)[0], split, row)


def _by_stem(files: list[_File]) -> tuple[list[list[_File]], list[_File]]:
    """The groups that have both pictures and texts, pictures first, and the files that are left."""
    groups = []
    for scope in _SCOPES:
        by_stem = defaultdict(list)
        for file in files:
            by_stem[scope(file), file.stem].append(file)
        files = []
        for group in by_stem.values():
            if len({file.row is None for file in group}) == 2:
                groups.append(sorted(group, key=lambda file: file.row is None))
            else:
                files += group
    return groups, files


def _account_for_texts(alone: list[_File], are_captions: bool, notes: Notes) -> None:
    for file in alone:
        if are_captions and file.stem.lower() not in _NOT_CAPTIONS:
            remedy = "Add the picture, or remove this file."
            notes.problems.add(
                InputError("no picture has its stem", path=file.blob.file, remedy=remedy)
            )
        else:
            notes.skip("text files that belong to no picture")


def _duplicate(group: list[_File]) -> InputError:
    first, *others = (file.blob.file for file in group)
    shared = posixpath.commonprefix([first, *others]).rpartition("/")[0] + "/"
    names = ", ".join(each.removeprefix(shared) for each in others[:4])
    return InputError(
        f"its stem is a duplicate, shared with {names}",
        path=first,
        remedy="Rename or remove files, so that one picture and one .txt file have each stem.",
    )


def _read_all(blobs: list[Blob]) -> Iterable[str | InputError]:
    if not (blobs and stores.is_url(blobs[0].file)):
        return map(_read, blobs)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(_read, blobs))


def _read(blob: Blob) -> str | InputError:
    try:
        text = decode_text(blob.read_bytes(), blob.file).strip()
    except InputError as problem:
        return problem
    remedy = "Write one on each line."
    return text or InputError("it holds no caption", path=blob.file, remedy=remedy)
