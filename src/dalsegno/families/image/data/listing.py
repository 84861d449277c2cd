"""Lists the pictures of a split with their captions, whichever layout the data has."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from dalsegno.data.folders import find_files
from dalsegno.data.index import index_files
from dalsegno.data.splits import Split, read_split
from dalsegno.errors import InputError
from dalsegno.families.image.config.common import PictureData
from dalsegno.families.image.data.caption_files import pair_captions
from dalsegno.families.image.data.caption_lists import LIST_SUFFIXES, Captions, read_caption_list
from dalsegno.media.images.files import PICTURE_SUFFIXES, inspect_picture
from dalsegno.media.problems import Problems
from dalsegno.media.text import composed

_LIST_STEMS = ("metadata", "captions")


@dataclass(frozen=True)
class Entry:
    path: Path
    name: str
    """The same wherever the data is moved."""
    captions: tuple[str, ...]
    digest: str = ""

    @property
    def group(self) -> str:
        return self.name


def read_entries(
    data: PictureData, split: Split, problems: Problems, *, needs_captions: bool
) -> list[Entry]:
    """The usable pictures of a split. The others go to `problems`."""
    entries = _Lister(data, problems, needs_captions).split(split)
    paths = [entry.path for entry in entries]
    facts = index_files(paths, inspect_picture, kind="pictures-1", problems=problems)
    return [
        replace(each, digest=facts[each.path]["digest"]) for each in entries if each.path in facts
    ]


@dataclass
class _Lister:
    data: PictureData
    problems: Problems
    needs_captions: bool

    def split(self, split: Split) -> list[Entry]:
        root, holdout = self.data.root, self.data.holdout
        coco = _coco_lists(root)
        if split == "all" and coco:
            return [entry for path in coco.values() for entry in self.place(path)]
        if split in coco and "val" in coco:
            return self.place(coco[split])
        root = coco.get("train", root)
        return read_split(root, split, self.place, holdout=holdout, list_suffixes=LIST_SUFFIXES)

    def place(self, place: Path) -> list[Entry]:
        if place.is_dir():
            return _entries(self._folder(place), place)
        if place.suffix.lower() not in LIST_SUFFIXES:
            raise InputError(
                "it is neither a folder nor a list of pictures",
                path=place,
                remedy=f"Pass a folder, or a file that ends in {', '.join(LIST_SUFFIXES)}.",
            )
        return _entries(self._lists([place]), place.parent)

    def _folder(self, folder: Path) -> Captions:
        files = find_files(folder, (*PICTURE_SUFFIXES, *LIST_SUFFIXES, ".txt"))
        pictures = _ending_in(files, PICTURE_SUFFIXES)
        if not self.needs_captions:
            return {path: [] for path in pictures.values()}
        texts = _ending_in(files, (".txt",))
        if not _stems(texts).isdisjoint(_stems(pictures)):
            return pair_captions(pictures, texts, self.problems)
        if lists := [path for path in files.values() if _is_list(path, _LIST_STEMS)]:
            return self._lists(lists)
        # A split's folder may be described from above: by `train.csv`, or by one list for all.
        above = [] if folder == self.data.root else sorted(self.data.root.iterdir())
        if lists := [path for path in above if _is_list(path, (folder.name.lower(), *_LIST_STEMS))]:
            listed = self._lists(lists)
            return {path: listed[path] for path in listed if path.is_relative_to(folder)}
        if len(lists := list(_ending_in(files, LIST_SUFFIXES).values())) == 1:
            return self._lists(lists)
        return pair_captions(pictures, texts, self.problems)

    def _lists(self, lists: list[Path]) -> Captions:
        column = self.data.caption_column
        found: Captions = {}
        for path in lists:
            listed = read_caption_list(
                path, self.problems, column=column, needs_captions=self.needs_captions
            )
            for picture, captions in listed.items():
                found.setdefault(picture, []).extend(captions)
        return found


def _coco_lists(root: Path) -> dict[Split, Path]:
    """The caption files of a folder laid out as COCO is."""
    found: dict[Split, Path] = {}
    splits: tuple[Split, ...] = ("train", "val")
    for split in splits:
        pattern = f"captions_{split}*.json"
        lists = sorted([*root.glob(f"annotations/{pattern}"), *root.glob(pattern)])
        if len(lists) > 1:
            raise InputError(
                f"it has both {lists[0].name} and {lists[1].name}",
                path=lists[0].parent,
                remedy="Move one of them away, or pass one of them as --data.",
            )
        if lists:
            found[split] = lists[0]
    return found


def _is_list(path: Path, stems: Collection[str]) -> bool:
    return path.suffix.lower() in LIST_SUFFIXES and path.stem.lower().split("_")[0] in stems


def _ending_in(files: dict[str, Path], suffixes: tuple[str, ...]) -> dict[str, Path]:
    return {name: path for name, path in files.items() if name.lower().endswith(suffixes)}


def _stems(files: dict[str, Path]) -> set[str]:
    return {name.rpartition("/")[2].rpartition(".")[0] for name in files}


def _entries(captions: Captions, folder: Path) -> list[Entry]:
    """Sorted by name, which is the path below `folder`, or else below what all paths share."""
    prefix = f"{folder}{os.sep}"
    if not all(str(path).startswith(prefix) for path in captions):
        prefix = os.path.commonpath([path.parent for path in captions]).rstrip(os.sep) + os.sep
    entries = [
        Entry(path, composed(str(path).removeprefix(prefix).replace(os.sep, "/")), tuple(texts))
        for path, texts in captions.items()
    ]
    return sorted(entries, key=lambda entry: entry.name)
