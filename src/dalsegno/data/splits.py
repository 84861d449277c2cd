"""Divides a user's data into training, validation and test parts."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from dalsegno.data.tables import TABLE_SUFFIXES
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json

Split = Literal["train", "val", "test", "all"]
"""`all` is everything under the path, for evaluating data that has no splits."""

_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev", "development"),
    "test": ("test", "testing"),
}
_FEWEST_GROUPS = 5


class Item(Protocol):
    @property
    def name(self) -> str:
        """What identifies the item, wherever the data is moved."""

    @property
    def group(self) -> str:
        """Items of one group, such as a speaker, are held out together."""


ItemT = TypeVar("ItemT", bound=Item)

_listings: ContextVar[dict[Hashable, Any] | None] = ContextVar("listings", default=None)


@contextmanager
def sharing_listings() -> Iterator[None]:
    """In this block, splits that are cut from one folder or list need to read it only once."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def shared_listing(
    key: Hashable, read: Callable[[], list[ItemT]], problems: Problems
) -> list[ItemT]:
    """What `read` gives. A listing with problems is read again, so that each split hears them."""
    listings = _listings.get()
    if listings is None:
        return read()
    if key in listings:
        return list(listings[key])
    items = read()
    if not problems:
        listings[key] = tuple(items)
    return items


def split_location(
    root: Path, split: Split, list_suffixes: Collection[str] = TABLE_SUFFIXES
) -> Path | None:
    """The subfolder, or else the list, that holds this split, such as `val/` or `val.csv`."""
    if split == "all":
        return root
    if not root.is_dir():
        return None
    entries = sorted(root.iterdir())
    folders = [path for path in entries if path.name.lower() in _NAMES[split] and path.is_dir()]
    lists = [
        path
        for path in entries
        if path.stem.lower() in _NAMES[split] and path.suffix.lower() in list_suffixes
    ]
    return next(iter(folders + lists), None)


def read_split(
    root: Path,
    split: Split,
    read: Callable[[Path], Sequence[ItemT]],
    *,
    holdout: float,
    list_suffixes: Collection[str] = TABLE_SUFFIXES,
) -> list[ItemT]:
    """The items of one split, where `read` lists the items of one folder or list file.

    Without a validation split, a stable share of the training items takes its place. A split that
    the data does not have is empty.
    """
    splits: tuple[Split, ...] = ("train", "val", "test", "all")
    places = {name: split_location(root, name, list_suffixes) for name in splits}
    own_place = places[split]
    if split != "train" and own_place is not None:
        return list(read(own_place))
    if split == "test":
        return []
    items = list(read(places["train"] or root))
    if places["train"] is None:
        items = _outside(items, [places["val"], places["test"]], read)
    if places["val"] is not None:
        return items
    held_out = hold_out(items, holdout)
    return [item for item in items if (item.name in held_out) == (split == "val")]


def hold_out(items: Sequence[Item], share: float) -> set[str]:
    """The names of about `share` of the items: at least one, and never all.

    Groups are chosen by a hash of their name, so that adding data moves few across the line. With
    too few groups to spare one, items are chosen singly.
    """
    by_group = len({item.group for item in items}) >= _FEWEST_GROUPS
    unit_of = {item.name: item.group if by_group else item.name for item in items}
    draws = {unit: int(digest_json(unit)[:8], 16) / 16**8 for unit in set(unit_of.values())}
    if share == 0 or len(draws) < 2:
        return set()
    ranked = sorted(draws, key=lambda unit: (draws[unit], unit))
    count = sum(draw < share for draw in draws.values())
    chosen = set(ranked[: min(max(count, 1), len(ranked) - 1)])
    return {name for name, unit in unit_of.items() if unit in chosen}


def _outside(
    items: list[ItemT], places: list[Path | None], read: Callable[[Path], Sequence[ItemT]]
) -> list[ItemT]:
    """With a `test` split but no `train` one, keep the test items out of training."""
    taken: set[str] = set()
    for place in filter(None, places):
        prefix = f"{place.name}/" if place.is_dir() else ""
        taken.update(prefix + item.name for item in read(place))
    return [item for item in items if item.name not in taken]
