"""`train.micro_batch_size=auto`: the largest micro-batch whose step fits the device.

It counts the bytes of tensors against the device's capacity, and never asks what is free. So one
command finds one size, whatever else runs. It climbs from below and tries only what should fit,
because a host that runs out of memory kills the process and raises nothing.
"""

import gc
import logging
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dalsegno.cache import using_empty_cache
from dalsegno.data.order import batch_sizes
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.engine.contract.source import Source
from dalsegno.engine.environment import memory_capacity
from dalsegno.engine.exactness.undo import CannotUndo, undoing
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare.preparation import Prepared
from dalsegno.engine.steps.failures import is_out_of_memory
from dalsegno.engine.steps.learner import Learner
from dalsegno.engine.steps.stream import MicroBatch, Order, load_order
from dalsegno.errors import InputError
from dalsegno.messages import without_warnings
from dalsegno.runs.progress import GroupProgress, Progress

logger = logging.getLogger(__name__)

# The rest is for kernels' workspaces and fragments. A host also holds the data workers and a
# checkpoint's copy.
_USABLE_ON_A_GPU = 0.8
_USABLE_ON_A_HOST = 0.5
_LIBRARY_BYTES = 1 << 30
_MOST_LENGTHS = 1 << 22
_MOST_LOADED = 64
"""Examples that are read to find a long one, where no lengths are known."""


def largest_that_fits(prepared: Prepared, cluster: Cluster, sizes: Sequence[int]) -> int:
    """One of `sizes`, which end in 1. The main process searches for all."""
    if len(sizes) == 1:
        return sizes[0]
    capacity = min(cluster.gather(memory_capacity(cluster.device, cluster.local_size)))
    if cluster.device.type == "cuda":
        budget = _USABLE_ON_A_GPU * capacity
    else:
        budget = _USABLE_ON_A_HOST * max(capacity - _LIBRARY_BYTES, 0)
    logger.info("Finding the largest micro-batch that fits in %.1f GB.", budget / 1e9)
    most = cluster.on_main(lambda: _search(prepared, cluster.alone(), sizes, budget))
    size = next(each for each in sizes if each <= most)
    logger.info("Micro-batches hold up to %d example%s.", size, "s" * (size > 1))
    return size


def _search(prepared: Prepared, cluster: Cluster, sizes: Sequence[int], budget: float) -> int:
    recipe, source = prepared.recipe.to(cluster.device), prepared.training_data
    try:
        # The run gives the warnings again, where they apply to it.
        with _without_collector(), undoing(recipe, source), without_warnings():
            most = _climb(prepared, cluster, sorted({2, *sizes} - {1}), budget)
    except CannotUndo:
        raise InputError(
            "train.micro_batch_size=auto tries some steps, and cannot put back what they would "
            "take from an iterator that the model or the data holds",
            remedy="Set train.micro_batch_size to a number.",
        ) from None
    torch.cuda.empty_cache()
    return most


def _climb(prepared: Prepared, cluster: Cluster, sizes: Sequence[int], budget: float) -> int:
    """`sizes` rise from 2, as batch norm cannot train on less. 1 is left if none fits."""
    recipe, source, timeline = prepared.recipe, prepared.training_data, prepared.record.timeline
    learner = Learner(recipe, cluster, timeline)
    step = max(timeline.total_steps - 1, 0)  # every phase is active, and nothing is frozen for now
    indices, lengths = _lengths(source)
    batch_size = recipe.config.train.batch_size
    counter = _TensorBytes(cluster.device, [*recipe.parameters(), *recipe.buffers()])
    peaks: dict[int, int] = {}

    def peak_of(micro_batch: MicroBatch) -> int:
        unscaled = {name: GroupProgress(loss_scale=1) for name in recipe.parameter_groups()}
        with using_empty_cache(), counter.measuring():
            learner.allocate_state(step)
            learner.update([micro_batch], Progress(step=step, groups=unscaled))
        return counter.peak

    try:
        with counter.measuring():
            learner.allocate_state(step)
        peaks[0] = counter.peak
        for size in sizes:
            if _extrapolated(peaks, size) > budget:
                break
            batches = _longest_batches(source, indices, lengths, size, batch_size)
            if (peak := max(peak_of(_load(source, each)) for each in batches)) > budget:
                break
            peaks[size] = peak
    except (RuntimeError, MemoryError) as error:  # a hard limit, or a GPU that others use too
        if not is_out_of_memory(error, cluster.device):
            raise
    return max([1, *peaks])


def _extrapolated(peaks: dict[int, int], size: int) -> float:
    if len(peaks) == 1:
        return peaks[0]
    (smaller, lower), (larger, higher) = list(peaks.items())[-2:]
    return higher + (higher - lower) * (size - larger) / (larger - smaller)


def _lengths(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """Examples, and how long each is. Where that is unknown, the bytes of a few stand in."""
    indices = np.arange(0, len(source), -(-len(source) // _MOST_LENGTHS))
    lengths = source.lengths(indices)
    if not np.isnan(lengths).all():
        return indices, np.nan_to_num(lengths)
    indices = indices[:: -(-len(indices) // _MOST_LOADED)]
    batches = (tree_leaves(_load(source, [int(index)]).batch) for index in indices)
    return indices, np.array([sum(getattr(x, "nbytes", 0) for x in each) for each in batches])


def _longest_batches(
    source: Source, indices: np.ndarray, lengths: np.ndarray, size: int, batch_size: int
) -> list[list[int]]:
    """Padding makes all examples as long as the longest, so that one is repeated.

    Under a budget of seconds, long examples come in small batches, and shorter ones may fill more.
    """
    counts = np.full(len(indices), size)
    if isinstance(source, CorpusSource) and source.budget is not None:
        counts = np.minimum(counts, batch_sizes(lengths, source.budget, batch_size))
    chosen = {int(lengths.argmax()), int((lengths * counts).argmax())}
    return [[int(indices[each])] * int(counts[each]) for each in sorted(chosen)]


def _load(source: Source, indices: list[int]) -> MicroBatch:
    return load_order(source, Order(("micro-batch search",), 0, indices, 0, 1))


@contextmanager
def _without_collector() -> Iterator[None]:
    """It would free cycles at moments that differ from run to run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)  # all that was made meanwhile
        if was_enabled:
            gc.enable()


class _TensorBytes(TorchDispatchMode):
    """The most bytes that live tensors take on one kind of device."""

    def __init__(self, device: torch.device, resident: Iterable[Tensor]) -> None:
        super().__init__()
        self._kind = device.type
        self._storages: dict[int, weakref.ref[Any]] = {}
        self._live = self.peak = 0
        self._count(resident)

    @contextmanager
    def measuring(self) -> Iterator[None]:
        gc.collect(0)
        self.peak = self._live
        with self:
            yield

    def __torch_dispatch__(
        self, operator: Any, _types: Any, inputs: Any = (), named: dict[str, Any] | None = None
    ) -> Any:
        result = operator(*inputs, **(named or {}))
        self._count(tree_leaves((inputs, result)))
        return result

    def _count(self, values: Iterable[Any]) -> None:
        for each in values:
            is_dense = isinstance(each, Tensor) and each.layout == torch.strided
            if is_dense and each.device.type == self._kind:
                self._count_storage(each.untyped_storage())
        self.peak = max(self.peak, self._live)

    def _count_storage(self, storage: torch.UntypedStorage) -> None:
        key, size = id(storage), storage.nbytes()

        def forget(_: object) -> None:
            del self._storages[key]
            self._live -= size

        if key not in self._storages:
            self._storages[key] = weakref.ref(storage, forget)
            self._live += size
