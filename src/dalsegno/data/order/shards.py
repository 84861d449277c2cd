"""The order of an epoch of shards: well shuffled, yet each byte is fetched about once.

Neighbouring items form a piece, which is fetched whole. An epoch shuffles the pieces of all
shards, and then the examples within each window of consecutive pieces. All sizes follow from the
data alone, so a batch is the same whatever the cache, and wherever the shards lie.
"""

import logging
import math
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno import stores
from dalsegno.cache import LIMIT_VARIABLE, cache_limit
from dalsegno.data.manifest import Manifest

logger = logging.getLogger(__name__)

_PIECES_IN_A_SMALL_CORPUS = 2048
_LARGEST_PIECE = 8 << 20
_WINDOWS_IN_A_SMALL_CORPUS = 16
_LARGEST_WINDOW = 2 << 30
# Row groups come as they were written. A window grows, up to this size, to hold enough of them.
_FEWEST_PIECES_IN_A_WINDOW = 32
_LARGEST_GROWN_WINDOW = 6 << 30
_MOST_LANES = 8


def is_packed(items: Manifest) -> bool:
    """Whether there are items, and all lie in shards."""
    return items.has("member") and not items.table("member")["member"].null_count


def in_pieces(table: pa.Table) -> pa.Table:
    """One split's rows, with neighbours in a tar joined into pieces.

    Rows that lie far apart, as held-out ones may, are still fetched one by one.
    """
    if not len(table):
        return table
    piece, piece_size, offset, size = (
        _part(table, name) for name in ("piece", "piece_size", "offset", "size")
    )
    is_tar = pc.match_substring_regex(
        table["file"], r"(?i)\.tar$|^https?://[^?]*\.tar\?"
    ).to_numpy()
    piece_bytes = min(max(int(size.sum()) // _PIECES_IN_A_SMALL_CORPUS, 1), _LARGEST_PIECE)
    start = piece + offset
    firsts = _run_starts(table, start // piece_bytes)
    rows = np.diff(firsts, append=len(table))
    low, high = np.minimum.reduceat(start, firsts), np.maximum.reduceat(start + size, firsts)
    # Headers and text files take some blocks between one item and the next.
    is_dense = 2 * np.add.reduceat(size + 4096, firsts) >= high - low
    joins = is_tar & np.repeat(is_dense, rows)
    piece = np.where(joins, np.repeat(low, rows), piece)
    changed = {
        "piece": piece,
        "piece_size": np.where(joins, np.repeat(high - low, rows), piece_size),
        "offset": np.where(joins, start - piece, offset),
        "split_size": np.where(joins, size.sum(), 0),
    }
    chunks, first = [], 0
    for chunk in table["member"].chunks:
        parts = [
            changed[field.name][first : first + len(chunk)] if field.name in changed else part
            for field, part in zip(chunk.type, chunk.flatten(), strict=True)
        ]
        chunks.append(pa.StructArray.from_arrays(parts, fields=list(chunk.type)))
        first += len(chunk)
    return table.set_column(table.column_names.index("member"), "member", pa.chunked_array(chunks))


class Pieces:
    """The pieces of a table from `in_pieces`. Row r gives `counts[r]` consecutive examples."""

    def __init__(self, table: pa.Table, counts: np.ndarray | None = None) -> None:
        firsts = _run_starts(table, _part(table, "piece"))
        if counts is None:
            self.counts = np.diff(firsts, append=len(table))
        else:
            self.counts = np.add.reduceat(np.asarray(counts, np.int64), firsts)
        self.first_examples = np.cumsum(self.counts) - self.counts
        self.sizes = _part(table, "piece_size")[firsts]
        total = int(self.sizes.sum())
        usual = min(total // _WINDOWS_IN_A_SMALL_CORPUS, _LARGEST_WINDOW)
        grown = min(_FEWEST_PIECES_IN_A_WINDOW * total // len(firsts), _LARGEST_GROWN_WINDOW)
        self.window_bytes = max(usual, grown, 1)
        first_file = table["file"][0].as_py()
        is_cached = stores.is_url(first_file) or not stores.has_suffix(first_file, ".tar")
        if is_cached and cache_limit() < (needed := 1.25 * min(self.window_bytes, total)):
            logger.warning(
                "The cache is too small for the shuffle, so shards will be read many times over. "
                "Set %s to %.2g or more.",
                LIMIT_VARIABLE,
                1.05 * needed / 1e9,
            )

    def shuffled(self, seed: int, batch_size: int = 1) -> "ShardOrder":
        return ShardOrder(self, seed, batch_size)


def count_lanes(batch_size: int) -> int:
    return math.gcd(batch_size, _MOST_LANES)


class ShardOrder:
    """From positions in an epoch to examples.

    The shuffled pieces are dealt into lanes, and each lane fills the same part of every batch.
    So a process that computes a part of the batch needs only a part of the pieces.
    """

    def __init__(self, pieces: Pieces, seed: int, batch_size: int) -> None:
        order = np.random.default_rng([seed, 0]).permutation(len(pieces.counts))
        counts, sizes = pieces.counts[order], pieces.sizes[order]
        # A "place" counts examples along the shuffled pieces.
        self._piece_starts = np.cumsum(counts) - counts
        self._first_examples = pieces.first_examples[order]
        self._seed, self._length, self._batch_size = seed, int(counts.sum()), batch_size
        lanes = count_lanes(batch_size)
        self._batches, self._lane_width = self._length // batch_size, batch_size // lanes
        lane_starts = np.arange(lanes) * self._batches * self._lane_width
        windows = (np.cumsum(sizes) - sizes) // max(pieces.window_bytes // lanes, 1)
        opens_window = np.diff(windows, prepend=-1) > 0
        self._window_starts = np.union1d(self._piece_starts[opens_window], lane_starts)
        self._window_lengths = np.diff(self._window_starts, append=self._length)
        self._window = lru_cache(2 * _MOST_LANES)(self._shuffle_window)

    def __len__(self) -> int:
        return self._length

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        batch, within = np.divmod(positions, self._batch_size)
        lane, within = np.divmod(within, self._lane_width)
        places = (lane * self._batches + batch) * self._lane_width + within
        places = np.where(batch < self._batches, places, positions)  # what no full batch takes
        windows = np.searchsorted(self._window_starts, places, side="right") - 1
        for window in np.unique(windows).tolist():
            here, start = windows == window, self._window_starts[window]
            places[here] = start + self._window(window)[places[here] - start]
        piece = np.searchsorted(self._piece_starts, places, side="right") - 1
        return self._first_examples[piece] + places - self._piece_starts[piece]

    __getitem__ = __call__

    def _shuffle_window(self, window: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, 1, window])
        return rng.permutation(self._window_lengths[window])


def _part(table: pa.Table, name: str) -> np.ndarray:
    return pc.struct_field(table["member"], name).to_numpy()


def _run_starts(table: pa.Table, keys: np.ndarray) -> np.ndarray:
    """The rows at which the file or the key differs from the row before."""
    files = table["file"]
    differs = pc.not_equal(files[1:], files[:-1]).to_numpy() | (keys[1:] != keys[:-1])
    return np.flatnonzero(np.concatenate([[True], differs]))
