"""Tells which items come from one recording, under whatever names and in whichever corpus.

Files are one recording if they differ only in their extension, as `talk.wav` and `talk.flac` do,
or hold the same bytes, or decode to the same samples. Lazy data is never decoded for this.
"""

import math
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.item import Item
from dalsegno.data.manifest import Manifest, RecordBatch
from dalsegno.errors import InputError
from dalsegno.media.text import from_storable
from dalsegno.stores.blob import Blob

MOST_FILES_COMPARED = 100_000
"""In lazy data. With more, no file is opened, and those that only a list names are not compared."""

_SLACK_SECONDS = 0.011  # lists round their times
_SAMPLE_BYTES = 4096
_EXTENSION = "^[0-9]?[A-Za-z][A-Za-z0-9]{0,4}$"


class Recordings:
    """A number for each recording of these manifests. It means nothing to another process."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        everything = Manifest.joined(manifests)
        links = [np.zeros((2, 0), np.int64), *_digests(everything), _lazy_copies(everything)]
        uris, contents = np.concatenate(links, axis=1)
        ordered = np.sort(contents)
        is_copy = _find(ordered[1:][ordered[1:] == ordered[:-1]], contents) >= 0
        uris, contents = uris[is_copy], contents[is_copy]
        numbers = uris[connected(uris, contents)]
        self._uris, at = np.unique(uris[numbers != uris], return_index=True)
        self._numbers = numbers[numbers != uris][at]

    def of(self, manifest: Manifest) -> np.ndarray:
        return manifest.compute(self._of_batch, np.int64)

    def shared(self, items: Manifest, others: Manifest, *, in_time: bool) -> np.ndarray:
        """Which items have a recording of the others or, `in_time`, a stretch of it."""
        if not len(items) or not len(others):
            return np.zeros(len(items), bool)
        numbers = self.of(others)
        taken = np.unique(numbers)
        is_shared = items.compute(lambda batch: _find(taken, self._of_batch(batch)) >= 0)
        if not (in_time and is_shared.any() and items.has("part_of") and others.has("part_of")):
            return is_shared
        suspects = items.where(is_shared)
        # Frames cannot be compared with seconds until the file's rate is known.
        units = Manifest.joined([suspects, others]).among("counts_frames", [True])
        if units.any() and not units.all():
            return is_shared
        order = np.argsort(numbers, kind="stable")
        numbers, stretches = numbers[order], _stretches(others)[:, order]
        own = self.of(suspects)
        bounds = (np.searchsorted(numbers, own, side) for side in ("left", "right"))

        def overlaps(first: int, last: int, stretch: np.ndarray) -> bool:
            (channels, starts, ends), (channel, start, end) = stretches[:, first:last], stretch
            meets = (starts < end - _SLACK_SECONDS) & (start < ends - _SLACK_SECONDS)
            return bool((meets & ((channel < 0) | (channels < 0) | (channels == channel))).any())

        is_shared[is_shared] = list(map(overlaps, *bounds, _stretches(suspects).T))
        return is_shared

    def _of_batch(self, batch: RecordBatch) -> np.ndarray:
        numbers = _uris(batch)
        at = _find(self._uris, numbers)
        numbers[at >= 0] = self._numbers[at[at >= 0]]
        return numbers


def connected(*keys: np.ndarray) -> np.ndarray:
    """For each row, the first row that a chain of equal keys leads to."""
    opens_run = np.ones(len(keys[0]), bool)  # equal rows come in runs, which count once
    opens_run[1:] = np.any([each[1:] != each[:-1] for each in keys], axis=0)
    rows = np.flatnonzero(opens_run)
    groups = [np.unique(each[rows], return_inverse=True)[1] for each in keys]
    firsts, before = np.arange(len(rows)), np.zeros(0, int)
    while not np.array_equal(firsts, before):
        before = firsts
        for group in groups:
            lowest = np.full(len(firsts), len(firsts))
            np.minimum.at(lowest, group, firsts)
            firsts = firsts[lowest[group]]
    return rows[firsts].repeat(np.diff(rows, append=len(opens_run)))


def _find(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each value is, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    at = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    return np.where(ordered[at] == values, at, -1)


def _stretches(manifest: Manifest) -> np.ndarray:
    """(3, items): the channel or -1, the start and the end."""
    blanks = {"channel": -1, "start": 0, "end": math.inf}
    table = manifest.table(*blanks)
    return np.array([table[name].fill_null(blank).to_numpy() for name, blank in blanks.items()])


def _uris(batch: RecordBatch) -> np.ndarray:
    uris = batch["file"]
    if "member" in batch.schema.names:
        names = pc.struct_field(batch["member"], "name")
        uris = pc.binary_join_element_wise(uris, names, "#", null_handling="skip")
    elif "digest" in batch.schema.names and "etag" not in batch.schema.names:
        uris = batch["digest"]  # its layout found it among many clips in one file
    if "part_of" in batch.schema.names:
        encoded = uris.dictionary_encode()
        return _without_extensions(encoded.dictionary)[encoded.indices.to_numpy()]
    return _without_extensions(uris)


def _without_extensions(uris: pa.Array) -> np.ndarray:
    """Their hashes. A regular expression over whole paths takes several times as long."""
    dotted = pc.binary_join_element_wise("", uris, ".")  # so that each has two halves
    halves = pc.split_pattern(dotted, ".", max_splits=1, reverse=True)
    has_extension = pc.match_substring_regex(pc.list_element(halves, 1), _EXTENSION)
    stems = pc.if_else(has_extension, pc.list_element(halves, 0), uris)
    return _hashes(stems.to_numpy(zero_copy_only=False))


def _hashes(values: Iterable[Hashable]) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64)


def _digests(manifest: Manifest) -> Iterator[np.ndarray]:
    """(2, any): uris, and hashes of what they hold."""
    for batch in manifest.iter_batches():
        for name in {"digest", "decoded"}.intersection(batch.schema.names):
            known = batch.filter(batch[name].is_valid())
            pairs = np.stack([_uris(known), _hashes(known[name].to_numpy(zero_copy_only=False))])
            yield pairs[:, np.diff(pairs, prepend=0).any(axis=0)]  # a file's parts come in runs


def _lazy_copies(manifest: Manifest) -> np.ndarray:
    """The same for local files that were not scanned. Only those of equal size are read."""
    lazy = Manifest(batch for batch in manifest.batches if "digest" not in batch.schema.names)
    files = lazy.distinct("file", MOST_FILES_COMPARED)
    if is_large := len(files) > MOST_FILES_COMPARED:
        found = Manifest(batch for batch in lazy.batches if "listing" not in batch.schema.names)
        files = found.distinct("file")
    sizes: dict[str, int] = {}
    links: list[tuple[str, Hashable]] = []
    for file in files.to_pylist():
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := os.stat(from_storable(file))).st_mode):  # noqa: PTH116
                sizes[file] = status.st_size
                links.append((file, (status.st_dev, status.st_ino)))
    if sizes and not is_large:
        shards = (each["member"] for each in manifest.batches if "member" in each.schema.names)
        packed = {size for each in shards for size in each.field("size").to_pylist()}
        alike = _alike(_alike(list(sizes), sizes.get), lambda file: _sample(file, sizes[file]))
        is_mixed = manifest.has("decoded")  # with scanned files, whose sizes are not at hand
        alike += [file for file, size in sizes.items() if size in packed or is_mixed]
        links += [(file, _digest(file)) for file in dict.fromkeys(alike)]
    uris = _without_extensions(pa.array([file for file, _ in links], pa.string()))
    return np.stack([uris, _hashes(key for _, key in links)])


def _alike(files: Sequence[str], key: Callable[[str], Hashable]) -> list[str]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return [file for group in groups.values() if len(group) > 1 for file in group]


def _sample(file: str, size: int) -> int:
    with suppress(InputError), Blob(from_storable(file)).open() as opened:
        return hash(os.pread(opened.fileno(), _SAMPLE_BYTES, size // 2))
    return hash(file)


def _digest(file: str) -> str:
    with suppress(InputError):
        return Item(Blob(from_storable(file)), "").content_key()
    return file
