"""Finds the files in a folder or under a URL, in an order that is the same on every machine."""

import os
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path

from dalsegno.data import stores
from dalsegno.data.blob import Blob
from dalsegno.data.splits import split_of_word
from dalsegno.errors import InputError
from dalsegno.media.text import composed


def is_clutter(name: str) -> bool:
    """Hidden files, and what macOS adds to archives."""
    return name.startswith(".") or name == "__MACOSX"


def find_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files under `folder` that end in one of `suffixes`, sorted by their relative name.

    Suffixes match in any case. Links are followed, and each folder is visited once in each split.
    """
    endings = tuple(suffixes)
    names = [
        name for name in _walk(str(folder), lambda _: None, []) if name.lower().endswith(endings)
    ]
    return dict(sorted((composed(name), folder / name) for name in names))


class Folder:
    """Every file under a place. `visit` hears of each local folder before it is read."""

    def __init__(self, place: str, visit: Callable[[str], None]) -> None:
        self.place = place
        self.prefix = place.rstrip("/") + "/"
        self._stamps: dict[str, int] = {}
        links: list[str] = []
        if stores.is_url(place):
            objects = stores.list_objects(place)
            found = [name for name in objects if not any(map(is_clutter, name.split("/")))]
            self._stamps = {name: objects[name].stamp for name in found}
        else:
            found = list(_walk(place, visit, links))
        self.has_links = bool(links)
        self._spellings = {composed(name): name for name in found if not name.isascii()}
        self.names = sorted(map(composed, found))
        """Relative, and with accents composed."""

    def blob(self, name: str) -> Blob:
        spelling = self._spellings.get(name, name)
        return Blob(self.prefix + spelling, self._stamps.get(spelling))

    def __contains__(self, name: str) -> bool:
        return name in self._known

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.names)


def _walk(folder: str, visit: Callable[[str], None], links: list[str]) -> Iterator[str]:
    """`links` gains the name of each link that is met."""
    visited: set[tuple[str, str | None]] = set()
    pending: list[tuple[str, str | None, tuple[str, ...]]] = [
        ("", None, tuple(map(str, Path(folder).resolve().parents)))
    ]
    while pending:
        prefix, split, above = pending.pop()
        here = f"{folder}/{prefix}"
        if (real := os.path.realpath(here)) in above or (real, split) in visited:
            continue
        visited.add((real, split))
        visit(here)
        subfolders = []
        try:
            with os.scandir(here) as entries:
                for entry in entries:
                    if is_clutter(entry.name):
                        continue
                    if entry.is_symlink():
                        links.append(entry.name)
                    if _is_folder(entry):
                        subfolders.append(entry.name)
                    else:
                        yield prefix + entry.name
        except OSError as error:
            raise InputError(
                f"the folder cannot be read: {error.strerror}",
                path=here.rstrip("/"),
                remedy="Check its path and permissions.",
            ) from error
        pending += [
            (f"{prefix}{name}/", split or split_of_word(name), (*above, real))
            for name in sorted(subfolders, key=composed, reverse=True)
        ]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False
