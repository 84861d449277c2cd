"""An epoch's order, computed and not listed: any position costs the same, and needs no memory."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from dalsegno.data.manifest import ComputedSequence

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
        self._count, self._shuffle, self._seed = count, lru_cache(1)(shuffle), seed

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        passes, places = np.divmod(positions, self._count)
        examples = np.empty_like(positions)
        for number in np.unique(passes).tolist():
            order = self._shuffle(self._seed + number)
            examples[passes == number] = order(places[passes == number])
        return examples


class Mixture:
    """Deals positions out by weight, so evenly that every batch has nearly the stated ratios.

    The first corpus takes each position at which its running ratio passes a whole number. The
    others divide the rest in the same way. `phase`, in [0, 1), shifts the pattern.
    """

    def __init__(self, weights: Sequence[float], phase: float = 0.0) -> None:
        self._ratios = [weight / sum(weights[first:]) for first, weight in enumerate(weights)]
        self._phase = phase

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each position's corpus, and how many of that corpus come before it."""
        corpora, ranks = np.full(len(positions), -1), np.array(positions, np.int64)
        for corpus, ratio in enumerate(self._ratios[:-1]):
            before = np.floor(ranks * ratio + self._phase).astype(np.int64)
            takes = np.floor((ranks + 1) * ratio + self._phase) > before
            is_open = corpora < 0
            corpora[is_open & takes] = corpus
            ranks = np.where(is_open, np.where(takes, before, ranks - before), ranks)
        return np.where(corpora < 0, len(self._ratios) - 1, corpora), ranks


def mixed(orders: Sequence[Order], mixture: Mixture) -> Order:
    def order(positions: np.ndarray) -> np.ndarray:
        corpora, ranks = mixture(positions)
        examples = np.empty_like(ranks)
        for corpus in np.unique(corpora).tolist():
            examples[corpora == corpus] = orders[corpus](ranks[corpora == corpus])
        return examples

    return order


class ComputedPlan(ComputedSequence[list[int]]):
    """An epoch's batches, each computed when it is asked for.

    All are full, and what is left over is not used. With `takes_all` it is spread over them, and
    one more, instead. Given the examples' `lengths`, a run of batches trades examples so that each
    holds similar ones. An example stays in its lane of a batch, on which a shard order relies.
    """

    def __init__(
        self,
        order: Order,
        examples: int,
        batch_size: int,
        lengths: Callable[[np.ndarray], np.ndarray] | None = None,
        *,
        lanes: int = 1,
        takes_all: bool = False,
    ) -> None:
        self.batch_size = batch_size
        self._order, self._lengths, self._lanes = order, lengths, lanes
        self._count = -(-examples // batch_size) if takes_all else max(examples // batch_size, 1)
        self._examples = examples if takes_all else self._count * batch_size
        self._run = lru_cache(1)(self._compute_run)

    def __len__(self) -> int:
        return self._count

    def _at(self, number: int) -> list[int]:
        run, within = divmod(number, _BATCHES_AT_ONCE)
        return self._run(run)[within].tolist()

    def _compute_run(self, run: int) -> list[np.ndarray]:
        numbers = range(self._count + 1)[run * _BATCHES_AT_ONCE :][: _BATCHES_AT_ONCE + 1]
        bounds = np.array([number * self._examples // self._count for number in numbers])
        examples = self._order(np.arange(bounds[0], bounds[-1]))
        turns = np.arange(len(bounds) - 1)
        if self._lengths is not None:
            np.random.default_rng(examples[:4]).shuffle(turns)
            lanes = np.arange(len(examples)) * self._lanes // self.batch_size % self._lanes
            by_length = examples[np.lexsort((self._lengths(examples), lanes))]
            examples[np.argsort(lanes, kind="stable")] = by_length
        batches = np.split(examples, bounds[1:-1] - bounds[0])
        return [batches[turn] for turn in turns]


class Interleaved(ComputedPlan):
    """The batches of several plans, which take turns so that all end together."""

    def __init__(self, plans: Sequence[ComputedPlan], phase: float) -> None:
        self.batch_size = max(plan.batch_size for plan in plans)
        self._plans, self._turns = plans, Mixture(list(map(len, plans)), phase)
        self._count = sum(map(len, plans))

    def _at(self, number: int) -> list[int]:
        (plan,), (rank,) = self._turns(np.array([number]))
        return self._plans[plan][int(rank)]


def batch_sizes(lengths: np.ndarray, budget: float, batch_size: int) -> np.ndarray:
    """For each example, the size of its batch, so that the padded batch stays within `budget`.

    It follows from the lengths alone, so every epoch has as many batches.
    """
    fitting = budget // np.nan_to_num(lengths, nan=budget).clip(1e-9)
    sizes = fitting.clip(1, batch_size).astype(np.int32)
    values, counts = np.unique(sizes, return_counts=True)
    merged, waiting = np.arange(batch_size + 1, dtype=np.int32), 0
    for at in range(len(values) - 1, 0, -1):  # too few for a batch go with the next longer ones
        waiting += counts[at]
        if waiting < values[at]:
            merged[merged == values[at]] = values[at - 1]
        else:
            waiting = 0
    return merged[sizes]
