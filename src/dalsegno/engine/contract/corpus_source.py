"""A source over a corpus, which brings the order, the mix and the handling of bad items."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dalsegno.data.audio import measured_seconds
from dalsegno.data.corpus import Corpus, MixPart
from dalsegno.data.item import Item
from dalsegno.data.manifest_file import as_read
from dalsegno.data.order import (
    ComputedPlan,
    Interleaved,
    Mixture,
    Order,
    Passes,
    Permutation,
    batch_sizes,
    mixed,
)
from dalsegno.data.order.shards import Pieces, count_lanes, is_packed
from dalsegno.engine.contract.source import ExampleInfo, Plan, Source
from dalsegno.errors import InputError


class _Pool(NamedTuple):
    """The examples of one corpus that come in batches of one size."""

    corpus: int
    examples: range | np.ndarray
    weight: float
    pieces: Pieces | None

    def order(self, seed: int, batch_size: int) -> Order:
        count, examples = len(self.examples), self.examples
        if self.pieces is None:
            places = Passes(count, partial(Permutation, count), seed)
        else:
            places = Passes(count, partial(self.pieces.shuffled, batch_size=batch_size), seed)
        if isinstance(examples, range):
            return lambda positions: examples.start + places(positions)
        return lambda positions: examples[places(positions)]


class CorpusSource(Source):
    """Implement `example`, starting from `locate`."""

    batches_like_lengths = False
    """Whether the order should save padding. A mix does not, as it keeps its shares."""
    budget: float | None = None
    """The most that a padded batch holds, in the unit of `lengths`. A longer example is alone."""

    def __init__(self, corpus: Corpus, counts: np.ndarray | None = None) -> None:
        """`counts` says how many examples each item gives in an epoch; by default one."""
        self.corpus = corpus
        self.problems, self.passed_over = corpus.problems, corpus.skipped
        self.is_lazy = corpus.is_lazy
        self.skips_bad = corpus.is_lazy and corpus.problems.skip_bad
        is_one_each = counts is None or counts.min(initial=1) == 1 == counts.max(initial=1)
        self._ends = None if counts is None or is_one_each else np.cumsum(counts, dtype=np.int64)
        self._pools: dict[int, dict[int, list[_Pool]]] = {}

    def __len__(self) -> int:
        return self._first_example(len(self.corpus))

    def locate(self, index: int) -> tuple[Item, int, int]:
        """An example's item, its number among that item's examples, and their count."""
        first = self._first_example(row := self._row(index))
        item = self.corpus[row]
        item.require_unchanged()  # its example may come from a cache, and never open it
        return item, index - first, self._first_example(row + 1) - first

    def places_in_items(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same number and count for many examples."""
        if self._ends is None:
            return np.zeros_like(indices), np.ones_like(indices)
        rows = self._rows(indices)
        firsts = np.where(rows, self._ends[rows - 1], 0)
        return indices - firsts, self._ends[rows] - firsts

    def identify(self, index: int) -> ExampleInfo:
        item = self.corpus[self._row(index)]
        file = str(item.blob)
        is_one_of_many = item.digest and not item.blob.etag  # as in a pickle of many clips
        return ExampleInfo(
            file,
            item.recording if is_one_of_many else file,
            item.speaker,
            item.start,
            item.end,
            item.channel,
        )

    def items(self) -> Iterable[Item]:
        return as_read(self.corpus, self.corpus.kind)

    def parts(self) -> Mapping[str, range]:
        parts = self.corpus.parts
        return {part.name: self._examples(part) for part in parts} if len(parts) > 1 else {}

    def fingerprint(self) -> str:
        return self.corpus.fingerprint()

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """How long these examples are at most: by default their items' seconds, or NaN."""
        rows = self._rows(indices)
        if self.is_lazy and self.budget is None:  # it may be too large to hold them all
            return np.array([self.corpus.manifest[row].seconds for row in rows.tolist()], float)
        return self._seconds[rows]

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        if batch_size not in self._pools:
            self._pools[batch_size] = self._pools_by_size(batch_size)
        by_size, is_alone = self._pools[batch_size], len(self.corpus.parts) == 1
        is_plain = list(by_size) == [batch_size]
        is_sorted = self.batches_like_lengths and is_alone and self.corpus.manifest.has("frames")
        # Where corpora or sizes take turns, a shard order cannot know its place in a batch.
        width = batch_size if is_alone and is_plain else 1
        # Pools of every size go through the shards in step, given one seed.
        seed, phase, plans = int(rng.integers(2**61)), rng.random(), []
        for size, pools in by_size.items():
            orders = [pool.order(seed + (pool.corpus << 32), width) for pool in pools]
            order = mixed(orders, Mixture([pool.weight for pool in pools], phase))
            count = max(round(sum(pool.weight for pool in pools)), 1)
            lanes = count_lanes(width) if pools[0].pieces else 1
            lengths = self.lengths if is_sorted else None
            plans.append(
                ComputedPlan(order, count, size, lengths, lanes=lanes, takes_all=not is_plain)
            )
        return plans[0] if is_plain else Interleaved(plans, phase)

    def _pools_by_size(self, batch_size: int) -> dict[int, list[_Pool]]:
        """A pool's weight is how many examples of an epoch it gives."""
        sizes, pools = None, defaultdict(list)
        if self.budget is not None:
            sizes = batch_sizes(self.lengths(np.arange(len(self))), self.budget, batch_size)
        total = sum(part.weight for part in self.corpus.parts)
        for number, part in enumerate(self.corpus.parts):
            if not (own := self._examples(part)):
                cause = f"the corpus {part.name} of data.mix gives no examples"
                raise InputError(cause, remedy="`dalsegno check` on it alone says why.")
            by_size: dict[int, range | np.ndarray] = {batch_size: own}
            if sizes is not None:
                theirs = sizes[own.start : own.stop]
                by_size = {
                    int(s): own.start + np.flatnonzero(theirs == s) for s in np.unique(theirs)
                }
            for size, examples in by_size.items():
                weight = part.weight / total * len(self) * len(examples) / len(own)
                pools[size].append(_Pool(number, examples, weight, self._pieces(part, examples)))
        return dict(pools)

    def _pieces(self, part: MixPart, examples: range | np.ndarray) -> Pieces | None:
        if not is_packed(part.manifest):
            return None
        counts = None
        if self._ends is not None or len(examples) < len(part.rows):
            rows = self._rows(np.asarray(examples)) - part.rows.start
            counts = np.bincount(rows, minlength=len(part.rows))
        return Pieces(part.manifest.table("file", "member"), counts)

    @cached_property
    def _seconds(self) -> np.ndarray:
        return self.corpus.seconds() if self.budget is None else measured_seconds(self.corpus)

    def _row(self, index: int) -> int:
        return int(index if self._ends is None else self._ends.searchsorted(index, side="right"))

    def _rows(self, indices: np.ndarray) -> np.ndarray:
        return indices if self._ends is None else self._ends.searchsorted(indices, side="right")

    def _examples(self, part: MixPart) -> range:
        return range(self._first_example(part.rows.start), self._first_example(part.rows.stop))

    def _first_example(self, row: int) -> int:
        return row if self._ends is None or row == 0 else int(self._ends[row - 1])
