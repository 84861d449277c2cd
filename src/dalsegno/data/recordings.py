"""Tells which items come from one recording, under whatever names and in whichever corpus.

Files are one recording if they differ only in their extension, as `talk.wav` and `talk.flac` do,
or hold the same bytes, or decode to the same samples. Lazy data is never decoded for this.
"""

import math
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.item import digest_stream
from dalsegno.data.manifest import Batch, Manifest
from dalsegno.errors import InputError
from dalsegno.media.text import from_storable
from dalsegno.stores.blob import Blob

MOST_FILES_COMPARED = 100_000
"""In lazy data. With more, no file is opened, and those that only a list names get no look."""

_SLACK_SECONDS = 0.011  # lists round their times
_SAMPLE_BYTES = 4096
_EXTENSION = r"\.[0-9]?[A-Za-z][A-Za-z0-9]{0,4}"
_SIEVE_BITS = 23


class Recordings:
    """A number for each recording of these manifests. It means nothing to another process."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        everything = Manifest.joined(manifests)
        links = [np.zeros((2, 0), np.int64), *_digests(everything), _lazy_copies(everything)]
        places, contents = np.concatenate(links, axis=1)
        ordered = np.sort(contents)
        is_copy = _find(ordered[1:][ordered[1:] == ordered[:-1]], contents) >= 0
        places, contents = places[is_copy], contents[is_copy]
        numbers = places[connected(places, contents)]
        self._places, at = np.unique(places[numbers != places], return_index=True)
        self._numbers = numbers[numbers != places][at]

    def of(self, manifest: Manifest) -> np.ndarray:
        return manifest.compute(self._of_batch, np.int64)

    def shared(self, items: Manifest, others: Manifest, *, in_time: bool) -> np.ndarray:
        """Which items have a recording of the others or, `in_time`, a stretch of it."""
        if not len(items) or not len(others):
            return np.zeros(len(items), bool)
        numbers = self.of(others)
        taken = np.unique(numbers)
        sieve = np.zeros(1 << _SIEVE_BITS, bool)  # it spares most of the searches
        sieve[taken & (len(sieve) - 1)] = True

        def is_taken(batch: Batch) -> np.ndarray:
            own = self._of_batch(batch)
            found = sieve[own & (len(sieve) - 1)]
            found[found] = _find(taken, own[found]) >= 0
            return found

        is_shared = items.compute(is_taken)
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

    def _of_batch(self, batch: Batch) -> np.ndarray:
        numbers = _places(batch)
        at = _find(self._places, numbers)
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


def _places(batch: Batch) -> np.ndarray:
    places = batch["file"]
    if "member" in batch.schema.names:
        names = pc.struct_field(batch["member"], "name")
        places = pc.binary_join_element_wise(places, names, "#", null_handling="skip")
    elif "digest" in batch.schema.names and "stamp" not in batch.schema.names:
        places = batch["digest"]  # its layout found it among many clips in one file
    if "part_of" in batch.schema.names:
        encoded = places.dictionary_encode()
        return _without_extensions(encoded.dictionary)[encoded.indices.to_numpy()]
    return _without_extensions(places)


def _without_extensions(places: pa.Array) -> np.ndarray:
    """Their hashes. Most have the extension of the first, which Arrow takes off quickly."""
    hashes, rows = np.zeros(len(places), np.int64), np.arange(len(places))
    while len(rows):
        found = re.search(_EXTENSION + r"\Z", places[0].as_py())
        if found is None:
            stems = pc.binary_join_element_wise(places, "/", "")
            is_done = pc.invert(pc.match_substring_regex(places, _EXTENSION + "$"))
        else:
            stems = pc.binary_slice(places.view(pa.binary()), 0, -len(found[0]))
            is_done = pc.ends_with(places, found[0])
        done = np.asarray(is_done)
        hashes[rows[done]] = _hashes(stems.filter(is_done).to_numpy(zero_copy_only=False))
        places, rows = places.filter(pc.invert(is_done)), rows[~done]
    return hashes


def _hashes(values: Iterable[Hashable]) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64)


def _digests(manifest: Manifest) -> Iterator[np.ndarray]:
    """(2, any): places, and hashes of what they hold."""
    for batch in manifest.scan():
        for name in {"digest", "decoded"}.intersection(batch.schema.names):
            known = batch.filter(batch[name].is_valid())
            pairs = np.stack([_places(known), _hashes(known[name].to_numpy(zero_copy_only=False))])
            yield pairs[:, np.diff(pairs, prepend=0).any(axis=0)]  # a file's parts come in runs


def _lazy_copies(manifest: Manifest) -> np.ndarray:
    """The same for local files that were not surveyed. Only those of equal size are read."""
    lazy = Manifest(batch for batch in manifest.batches if "digest" not in batch.schema.names)
    files = lazy.distinct("file", MOST_FILES_COMPARED)
    if is_large := len(files) > MOST_FILES_COMPARED:
        files = Manifest(b for b in lazy.batches if "listing" not in b.schema.names).distinct(
            "file"
        )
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
        is_mixed = manifest.has("decoded")  # with surveyed files, whose sizes are not at hand
        alike += [file for file, size in sizes.items() if size in packed or is_mixed]
        links += [(file, _digest(file)) for file in dict.fromkeys(alike)]
    places = _without_extensions(pa.array([file for file, _ in links], pa.string()))
    return np.stack([places, _hashes(key for _, key in links)])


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
    with suppress(InputError), Blob(from_storable(file)).open() as opened:
        return digest_stream(opened)
    return file
