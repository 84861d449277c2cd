"""The datasets of `fit`: the order of the training items, and what validation shares with them."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import Subset

from dalsegno.config.schema import RunConfig
from dalsegno.data.order import ComputedPlan, Order, Passes, Permutation
from dalsegno.engine.contract.dataset import DatasetSource
from dalsegno.engine.contract.source import Plan
from dalsegno.engine.exactness.probes import digest_value
from dalsegno.engine.exactness.undo import undoing
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.randomness import seed_globals
from dalsegno.engine.steps.stream import load_steps, validation_orders
from dalsegno.errors import InputError
from dalsegno.fitting.objects import UserObjects
from dalsegno.storage import digest_json

_MOST_COMPARED = 5000
"""Items of each split that are read to find copies."""


class TrainingSource(DatasetSource):
    def __init__(self, parts: UserObjects) -> None:
        super().__init__(parts.dataset, parts.collate)
        self._weights = _per_item("weights", parts.weights, len(self))
        self._lengths = _per_item("lengths", parts.lengths, len(self))

    def fingerprint(self) -> str:
        if self._weights is None and self._lengths is None:
            return super().fingerprint()
        return digest_json(
            [super().fingerprint(), *map(digest_value, (self._weights, self._lengths))]
        )

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        if self._weights is None and self._lengths is None:
            return super().plan(epoch, batch_size, rng)
        order = Passes(len(self), self._shuffle, int(rng.integers(2**62)))
        lengths = None if self._lengths is None else self._lengths.take
        return ComputedPlan(order, len(self), batch_size, lengths)

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return super().lengths(indices) if self._lengths is None else self._lengths[indices]

    def _shuffle(self, seed: int) -> Order:
        count = len(self)
        shuffle = Permutation(count, seed)
        if self._weights is None:
            return shuffle
        # One draw from each of `count` equal slices of the total weight. So an epoch has nearly
        # the stated proportions, which independent draws would miss by chance.
        ends, offsets = np.cumsum(self._weights), Permutation(count, seed ^ 1 << 62)

        def order(positions: np.ndarray) -> np.ndarray:
            quantiles = (shuffle(positions) + (offsets(positions) + 0.5) / count) / count
            return np.searchsorted(ends, quantiles * ends[-1])

        return order


@dataclass(frozen=True)
class ValidationBatches:
    """The validation set's batches, on the run's device. They are loaded anew for each pass."""

    source: DatasetSource
    config: RunConfig
    size: int
    cluster: Cluster

    def __len__(self) -> int:
        return len(self._orders())

    def __iter__(self) -> Iterator[Any]:
        workers = min(self.config.data.workers, len(self) - 1)
        with closing(load_steps(self.source, self._orders(), workers=workers, pin=False)) as steps:
            for number, (micro_batch,) in enumerate(steps):
                seed_globals(self.config.train.seed, "metrics", number)  # with workers or without
                yield self.cluster.to_device(micro_batch.batch)

    def _orders(self) -> list[Any]:
        seed, most = self.config.train.seed, self.config.validation.max_examples
        return validation_orders(
            self.source, seed=seed, micro_batch_size=self.size, max_examples=most
        )


def seen_in_training(training: DatasetSource, validation: DatasetSource) -> tuple[list[int], int]:
    """The validation items that are also training items, and how many were looked at."""
    trained = set(_origins(training.dataset))
    origins = enumerate(_origins(validation.dataset))
    if shared := [index for index, origin in origins if origin in trained]:
        return shared, len(validation)
    with undoing(training, validation):
        by_digest = {digest_value(_item(training, index)): index for index in _spread(training)}
        for index in _spread(validation):
            item = _item(validation, index)
            twin = by_digest.get(digest_value(item))
            if twin is not None and _is_equal(item, _item(training, twin)):
                shared.append(index)
    return shared, len(_spread(validation))


def spread_over(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _spread(source: DatasetSource) -> list[int]:
    return spread_over(len(source), _MOST_COMPARED)


def _item(source: DatasetSource, index: int) -> Any:
    seed_globals("compare")
    return source.dataset[index]


def _is_equal(item: Any, other: Any) -> bool:
    """For items with the same digest, which is short."""
    try:
        torch.testing.assert_close(item, other, rtol=0, atol=0, equal_nan=True)
    except AssertionError:
        return False
    except TypeError:  # it holds text or objects
        pass
    return True


def _origins(dataset: Any) -> Iterator[tuple[int, int]]:
    """For each item, the dataset that it is from and its index there."""
    indices = np.arange(len(dataset))
    while isinstance(dataset, Subset):
        indices, dataset = np.asarray(dataset.indices)[indices], dataset.dataset
    return ((id(dataset), index) for index in indices.tolist())


def _per_item(name: str, given: ArrayLike | None, count: int) -> np.ndarray | None:
    if given is None:
        return None
    remedy = f"Pass {name}= as a list, array or tensor with one number for each training item."
    try:
        numbers = np.array(given.tolist() if isinstance(given, torch.Tensor) else given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a sequence of numbers", remedy=remedy) from error
    if numbers.shape != (count,):
        cause = f"{name} has shape {numbers.shape}, and the dataset has {count:,} items"
        raise InputError(cause, remedy=remedy)
    if len(bad := np.flatnonzero(~np.isfinite(numbers) | (numbers < 0))):
        raise InputError(
            f"{name}[{bad[0]}] is {numbers[bad[0]]}", remedy="Give finite numbers >= 0."
        )
    if not numbers.any():
        raise InputError(f"{name} are all 0", remedy=remedy)
    return numbers
