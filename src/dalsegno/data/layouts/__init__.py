"""The layouts of lists. To add one, write a module that fits `Layout`, and add its name here."""

import re
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from dalsegno.data.readers.rows import Blocks, ListFile

NAMES = (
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
    FILE_NAMES: tuple[str, ...]
    """Patterns for the lists through which a folder is read unasked, the best first."""

    def matches(self, listing: ListFile) -> bool: ...

    def read(self, listing: ListFile) -> Blocks:
        """Rows whose columns have the names in `columns.py`."""


@cache
def layout(name: str) -> Layout:
    return cast(Layout, import_module(f"{__name__}.{name}"))


def layout_of(listing: ListFile) -> str | None:
    """The one that `data.layout` names, if it matches, or else the first that does."""
    names = sorted(NAMES, key=lambda name: name != listing.reading.layout)
    return next((name for name in names if layout(name).matches(listing)), None)


def rank_of(file: str) -> int | None:
    """None unless a layout calls its list so. Of two such lists, the lower rank is read."""
    name = file.rpartition("/")[2].lower().removesuffix(".gz")
    forms = (each for known in NAMES for each in enumerate(layout(known).FILE_NAMES))
    return next((rank for rank, form in forms if re.fullmatch(form, name)), None)
