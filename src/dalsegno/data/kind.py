"""What a family tells the data layer about its items, and what reading them takes note of."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from dalsegno import stores
from dalsegno.config.data import DataConfig
from dalsegno.data.item import Item
from dalsegno.data.split_names import SplitNames
from dalsegno.media.problems import Problems
from dalsegno.media.text import from_storable
from dalsegno.stores.blob import Blob

Metadata = Mapping[str, Any]
"""Any of `frames`, `rate`, `channels`, `decoded`, and a `warning` about a usable file."""


@dataclass
class Notes:
    problems: Problems = field(default_factory=Problems)
    """Those that concern every split."""
    skipped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    etags: dict[str, int | None] = field(default_factory=dict)
    """Each file and folder on which the result depends, as it was before it was read."""
    keys_used: set[str] = field(default_factory=set)
    """Which of the things that `data.layout`, `data.columns` and `data.splits` name were there."""
    is_storable: bool = True
    """Whether the result holds for as long as those etags do."""

    def skip(self, reason: str, count: int | np.integer = 1) -> None:
        if count:
            self.skipped[reason] += int(count)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def watch(self, uri: str) -> None:
        if uri not in self.etags:
            self.etags[uri] = etag_of(uri)


def etag_of(uri: str) -> int | None:
    """Changes when a file does, and when a local folder gains or loses an entry."""
    if stores.is_url(uri):
        return found.etag if (found := stores.status(uri)) else None
    try:
        status = os.stat(from_storable(uri))  # noqa: PTH116 (a Path would cost as much again)
    except (OSError, ValueError):
        return None
    return stores.local_etag(status)


class Sidecars(NamedTuple):
    """Label files that lie beside the items. `sidecars.py` has the usual way to pair them."""

    suffixes: tuple[str, ...]
    attach: Callable[[list[Item], dict[str, Blob], Notes], Iterable[Item]]
    """Gives the items those labels as columns. The files come by their relative names."""


class Cleaner(NamedTuple):
    columns: tuple[str, ...]
    suspect: str
    """A regular expression that every text which `clean` would change has a match of."""
    clean: Callable[[str, Counter[str]], str]
    """It counts what it removes."""


@dataclass(frozen=True)
class Kind:
    name: str
    """Keys the caches. It must change when `inspect` comes to give something else."""
    noun: str
    """For messages, such as `audio files`."""
    suffixes: tuple[str, ...]
    """What counts as an item in a folder or a shard. A list may name any file."""
    inspect: Callable[[BinaryIO], Metadata]
    """Decodes a whole file, or raises `InputError`."""
    is_timed: bool = True
    """Whether a list's start, end and channel columns apply."""
    one_item_per_file: bool = False
    """Merge the rows that name one file, and sort the items by name."""
    own_layout: Callable[[str, Notes], Iterable[Item] | None] | None = None
    """Reads a path in a layout that only this family has, or gives None."""
    sidecars: Sidecars | None = None
    cleaner: Cleaner | None = None
    revise: Callable[[list[Item], Notes], Iterable[Item]] | None = None
    """Changes the items once they are listed, before any is opened or held out."""
    settings: tuple[Any, ...] = ()
    """JSON for what those four depend on, which keys the cached manifests."""
    class_columns: tuple[str, ...] = ()
    """Where the items have classes. The holdout never takes the last item of one."""
    scores_speakers: bool = False
    """Whether scores compare speakers, so that the holdout needs two or more of them."""
    unscored: tuple[str, str] | None = None
    """A column and its value, which mark items that may be trained on and never scored."""


@dataclass(frozen=True)
class Reading:
    """What every reader is given."""

    kind: Kind
    notes: Notes
    data: DataConfig = field(default_factory=DataConfig)
    root: str = ""
    """The folder that the paths in lists start from, if not their own."""
    splits: SplitNames = field(default_factory=SplitNames)

    @property
    def columns(self) -> Mapping[Any, str | None]:
        return self.data.columns or {}
