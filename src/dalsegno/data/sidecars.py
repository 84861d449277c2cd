"""Pairs each item with the label files that bear its name: subtitles, texts and the like."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dalsegno.data.item import Item
from dalsegno.data.kind import Notes, Reading, Sidecars
from dalsegno.data.manifest import Manifest
from dalsegno.errors import InputError
from dalsegno.media.text import composed
from dalsegno.stores.blob import Blob


class Sidecar(NamedTuple):
    """`talk.fr.VTT`, beside `talk.mp3`, has the one tag `fr` and the suffix `.vtt`."""

    blob: Blob
    tags: list[str]
    suffix: str


Reader = Callable[[Item, list[Sidecar], Notes], Iterable[Item]]
"""What becomes of an item that has sidecars. An `InputError` becomes the item's problem."""


def with_sidecars(items: Manifest, files: dict[str, Blob], reading: Reading) -> Manifest:
    """The items with their labels from those of `files` that were not read as lists."""
    sidecars, notes = reading.kind.sidecars, reading.notes
    names = (name for name in files if sidecars and name.lower().endswith(sidecars.suffixes))
    files = {name: files[name] for name in names if files[name].file not in notes.etags}
    for blob in files.values():
        notes.watch(blob.file)
    return Manifest.of(sidecars.attach(list(items), files, notes)) if sidecars and files else items


def beside_each(suffixes: tuple[str, ...], read: Reader) -> Sidecars:
    return Sidecars(suffixes, partial(_attach, read))


def _attach(
    read: Reader, items: list[Item], files: dict[str, Blob], notes: Notes
) -> Iterator[Item]:
    owners = {name for item in items for name in _names(item)}
    found: dict[str, list[Sidecar]] = defaultdict(list)
    for blob in files.values():
        stem, _, suffix = composed(blob.file).rpartition(".")
        owner = stem
        while owner not in owners and "." in owner.rpartition("/")[2]:
            owner = owner.rpartition(".")[0]
        found[owner].append(Sidecar(blob, stem[len(owner) :].split(".")[1:], f".{suffix.lower()}"))
    for item in items:
        own = [each for name in _names(item) for each in found.get(name, ())]
        try:
            yield from list(read(item, own, notes)) if own and not item.problem else [item]
        except InputError as problem:
            yield replace(item, problem=problem)


def _names(item: Item) -> tuple[str, str]:
    return (file := composed(item.blob.file)), file.rpartition(".")[0]
