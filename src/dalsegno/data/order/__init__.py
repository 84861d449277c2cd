"""An epoch's order, computed and not listed: any position costs the same, and needs no memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Order = Callable[[np.ndarray], np.ndarray]
"""From positions in an epoch to the examples that stand there."""

_FEISTEL_ROUNDS = 6
_FEWEST_HALF_BITS = 4  # a narrower network reaches too few of the permutations
_BATCHES_AT_ONCE = 16


class Permutation:
    """A keyed shuffle of `range(count)`: a Feistel network, applied again while it overshoots."""

    def __init__(self, count: int, seed: int) -> None:
        self._count = count
        self._half_bits = max(-(-(count - 1).bit_length() // 2), _FEWEST_HALF_BITS)
        self._keys = np.random.SeedSequence(seed).generate_state(_FEISTEL_ROUNDS, np.uint64)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        values = self._encrypt(positions.astype(np.uint64))
        while (outside := values >= self._count).any():
            values[outside] = self._encrypt(values[outside])
        return values.astype(np.int64)

    def _encrypt(self, values: np.ndarray) -> np.ndarray:
        mask = (1 << self._half_bits) - 1
        left, right = values >> self._half_bits, values & mask
        for key in self._keys:
            left, right = right, left ^ (_scrambled(right + key) & mask)
        return left << self._half_bits | right


def _scrambled(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return values ^ values >> 31


class Passes:
    """One shuffle after another, for a corpus that an epoch goes through more than once."""

    def __init__(self, count: int, shuffle: Callable[[int], Order], seed: int) -> None:
        self._count, self._shuffle, self._seed = count, shuffle, seed
        self._latest: tuple[int, Order] | None = None

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        passes, places = np.divmod(positions, self._count)
        examples = np.empty_like(positions)
        for number in np.unique(passes).tolist():
            if self._latest is None or self._latest[0] != number:
                self._latest = number, self._shuffle(self._seed + number)
            examples[passes == number] = self._latest[1](places[passes == number])
        return examples


class Mixture:
    """Deals positions out by weight, so evenly that every batch has nearly the stated shares.

    The first corpus takes each position at which its running share passes a whole number. The
    others divide the rest in the same way. `phase`, in [0, 1), shifts the pattern.
    """

    def __init__(self, weights: Sequence[float], phase: float = 0.0) -> None:
        self._shares = [weight / sum(weights[first:]) for first, weight in enumerate(weights)]
        self._phase = phase

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each position's corpus, and how many of that corpus come before it."""
        corpora, ranks = np.full(len(positions), -1), np.array(positions, np.int64)
        for corpus, share in enumerate(self._shares[:-1]):
            before = np.floor(ranks * share + self._phase).astype(np.int64)
            takes = np.floor((ranks + 1) * share + self._phase) > before
            is_open = corpora < 0
            corpora[is_open & takes] = corpus
            ranks = np.where(is_open, np.where(takes, before, ranks - before), ranks)
        return np.where(corpora < 0, len(self._shares) - 1, corpora), ranks


def mixed(orders: Sequence[Order], firsts: Sequence[int], mixture: Mixture) -> Order:
    """The order of several corpora, whose examples are numbered from `firsts` on."""

    def order(positions: np.ndarray) -> np.ndarray:
        corpora, ranks = mixture(positions)
        examples = np.empty_like(ranks)
        for corpus in np.unique(corpora).tolist():
            examples[corpora == corpus] = firsts[corpus] + orders[corpus](ranks[corpora == corpus])
        return examples

    return order


class ComputedPlan(Sequence[Any]):
    """An epoch's full batches, each computed when it is asked for.

    Given the examples' `lengths`, a run of batches trades examples so that each holds similar
    ones. An example keeps its place within a batch, on which a shard order relies.
    """

    def __init__(
        self,
        order: Order,
        examples: int,
        batch_size: int,
        lengths: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._lengths = lengths
        self.batch_size = batch_size
        self._order = order
        self._length = max(examples // batch_size, 1)
        self._first = -1
        self._batches: np.ndarray = np.zeros(0)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[each] for each in range(self._length)[number]]
        number = range(self._length)[number]
        first = number - number % _BATCHES_AT_ONCE
        if first != self._first:
            end = min(first + _BATCHES_AT_ONCE, self._length)
            examples = self._order(np.arange(first * self.batch_size, end * self.batch_size))
            self._first, self._batches = first, examples.reshape(-1, self.batch_size)
            if self._lengths is not None:
                lengths = self._lengths(examples).reshape(self._batches.shape)
                ranks = np.argsort(lengths, axis=0, kind="stable")
                turns = np.random.default_rng(examples[:4]).permutation(end - first)
                self._batches = np.take_along_axis(self._batches, ranks[turns], axis=0)
        return self._batches[number - first].tolist()
