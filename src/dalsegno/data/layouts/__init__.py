"""The layouts of data. To add one, write a module that fits `Layout`, and add its name here."""

import re
from importlib import import_module
from typing import Protocol, cast

from dalsegno.data.lists import manifest_of
from dalsegno.data.lists.rows import Blocks, DataPath
from dalsegno.data.manifest import Manifest
from dalsegno.errors import InputError

NAMES = (
    "shards",
    "folder",
    "file",
    "parquet",
    "lhotse",
    "coco",
    "json",
    "kaldi",
    "fairseq",
    "flickr",
    "table",
    "piped",
    "paths",
)
"""The more particular come first, as Lhotse's lists are also JSON."""


class Layout(Protocol):
    """It may also have `FILE_NAMES`: patterns for the lists through which a folder is read."""

    def matches(self, source: DataPath) -> bool: ...

    def read(self, source: DataPath) -> Blocks | Manifest:
        """A list gives rows, whose columns have the names in `columns.py`."""


class NoLayout(InputError):
    """A table of something else, or a text of no known form."""


def layout_of(source: DataPath) -> str | None:
    """The one that `data.layout` names, if it matches, or else the first that does."""
    if (stated := source.reading.data.layout) not in (None, *NAMES):
        raise InputError(f"data.layout is {stated!r}", remedy=f"Choose one of {', '.join(NAMES)}.")
    names = sorted(NAMES, key=lambda name: name != stated)
    return next((name for name in names if _layout(name).matches(source)), None)


def read_layout(source: DataPath) -> Manifest:
    if (name := layout_of(source)) is None:
        raise NoLayout(
            "it has no header that names a column path, file, file_name, audio or image",
            path=source.path,
            remedy="Start it with a line of column names, or name the paths' in data.columns.",
        )
    source.reading.notes.keys_used.add(f"data.layout.{name}")
    found = _layout(name).read(source)
    return found if isinstance(found, Manifest) else manifest_of(found, source)


def rank_of(file: str) -> int | None:
    """None unless a layout calls its list so. Of two such lists, the lower rank is read."""
    name = file.rpartition("/")[2].lower().removesuffix(".gz")
    forms = (x for each in NAMES for x in enumerate(getattr(_layout(each), "FILE_NAMES", ())))
    return next((rank for rank, form in forms if re.fullmatch(form, name)), None)


def _layout(name: str) -> Layout:
    return cast(Layout, import_module(f"{__name__}.{name}"))
