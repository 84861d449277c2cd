"""Keeps what is held out from being trained on as well."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dalsegno.data.kind import Notes
from dalsegno.data.manifest import Batch, Item, Manifest, column, with_columns
from dalsegno.data.readers.cells import translated
from dalsegno.media.text import from_storable, storable

_SLACK_SECONDS = 0.011  # lists round their times


def without_overlap(manifest: Manifest, notes: Notes, *, through_links: bool = False) -> Manifest:
    """A held-out item leaves training. That is reported if training had claimed it by name."""
    usable = manifest.among("problem", [None]) & manifest.among("passed_over", [None])
    val, test = (usable & manifest.among("split", [split]) for split in ("val", "test"))
    if not (val | test).any():
        return manifest
    compared = manifest.map(_with_real_paths) if through_links else manifest
    if len(shared := _overlapping(compared, val, test)):
        _report(manifest[int(shared[0])], len(shared), "val and test", "", notes)
    training = usable & ~val & ~test
    is_stated = manifest.among("split", ["train"])
    is_kept = np.ones(len(manifest), bool)
    for split, held in (("val", val), ("test", test)):
        shared = _overlapping(compared, training & is_kept, held)
        is_kept[shared] = False
        if len(stated := shared[is_stated[shared]]):
            outcome = " They are not trained on."
            _report(manifest[int(stated[0])], len(stated), f"train and {split}", outcome, notes)
            notes.pass_over(f"in train, but also in {split}", len(stated))
    return manifest.where(is_kept)


def _with_real_paths(batch: Batch) -> Batch:
    def real(file: str) -> str:
        return storable(os.path.realpath(from_storable(file)))

    return with_columns(batch, file=translated(batch["file"], real))


def _report(first: Item, count: int, splits: str, outcome: str, notes: Notes) -> None:
    items = "1 item is" if count == 1 else f"{count:,} items are"
    notes.warn(f"{items} in both {splits}, such as {first.blob}.{outcome}")


def _overlapping(manifest: Manifest, candidates: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The rows among `candidates` that share a stretch of a file with one of `others`."""
    if not candidates.any() or not others.any():
        return np.zeros(0, np.int64)
    rows = np.flatnonzero(
        candidates & manifest.among("file", manifest.where(others).distinct("file"))
    )
    if not len(rows) or not (manifest.has("start") or manifest.has("channel")):
        return rows
    stretches = defaultdict(list)
    for file, channel, start, end in _stretches(manifest.where(others)):
        stretches[file].append((math.nan if channel is None else channel, start, end))
    taken = {file: np.array(each).T for file, each in stretches.items()}
    mask = np.zeros(len(manifest), bool)
    mask[rows] = True

    def overlaps(file: str, channel: int | None, start: float, end: float) -> bool:
        channels, starts, ends = taken[file]
        meets = (starts < end - _SLACK_SECONDS) & (start < ends - _SLACK_SECONDS)
        if channel is not None:
            meets &= np.isnan(channels) | (channels == channel)
        return bool(meets.any())

    return rows[[overlaps(*each) for each in _stretches(manifest.where(mask))]]


def _stretches(manifest: Manifest) -> Iterator[tuple[str, int | None, float, float]]:
    for batch in manifest.scan():
        columns = (column(batch, name).to_pylist() for name in ("file", "channel", "start", "end"))
        for file, channel, start, end in zip(*columns, strict=True):
            yield file, channel, start or 0, end or math.inf
