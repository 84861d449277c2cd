"""Finds files in a folder, in an order that is the same on every machine."""

import os
from collections.abc import Collection
from pathlib import Path

from dalsegno.errors import InputError
from dalsegno.media.text import composed


def is_clutter(name: str) -> bool:
    """Hidden files, and what macOS adds to archives."""
    return name.startswith(".") or name == "__MACOSX"


def find_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files under `folder` that end in one of `suffixes`, sorted by their relative name.

    Suffixes match in any case. Links are followed, and each folder is visited once.
    """
    found, endings = {}, tuple(suffixes)
    visited = {parent.resolve() for parent in folder.resolve().parents}
    for current, subfolders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(current)
        if here.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(here.resolve())
        subfolders[:] = sorted((name for name in subfolders if not is_clutter(name)), key=composed)
        prefix = "" if here == folder else f"{here.relative_to(folder).as_posix()}/"
        for name in names:
            if not is_clutter(name) and name.lower().endswith(endings):
                found[composed(prefix + name)] = here / name
    return dict(sorted(found.items()))


def _refuse(error: OSError) -> None:
    raise InputError(
        f"the folder cannot be read: {error.strerror}",
        path=error.filename,
        remedy="Check its path and permissions.",
    )
