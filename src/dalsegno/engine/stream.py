"""The batches of a run. Each is a pure function of the seed, the step and the data.

Workers get orders that name their own random keys, so nothing depends on which worker takes one,
and resuming computes the first order directly.
"""

import os
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch.utils.data import DataLoader, Dataset

from dalsegno.engine.contract.source import Plan, Source
from dalsegno.engine.environment import available_cores, using_threads
from dalsegno.engine.randomness import keyed_rng, seed_globals
from dalsegno.engine.signals import STOP_SIGNALS, exit_with_parent
from dalsegno.errors import DalsegnoError
from dalsegno.runs.record import Timeline


class Order(NamedTuple):
    """One micro-batch to load."""

    key: tuple[int | str, ...]
    first_position: int
    indices: Sequence[int]
    slot: int | None
    """Its place in the global batch. None marks a filler, which must not count."""
    slot_count: int
    is_last: bool = True
    """Whether it ends this process's share of the step."""


class MicroBatch(NamedTuple):
    slot: int | None
    slot_count: int
    examples: int
    batch: Any


def plan_epoch(source: Source, seed: int, epoch: int, batch_size: int) -> Plan:
    return source.plan(epoch, batch_size, keyed_rng(seed, "plan", epoch))


def training_orders(
    source: Source,
    timeline: Timeline,
    *,
    first_step: int,
    seed: int,
    batch_size: int,
    micro_batch_size: int,
    slots_here: Callable[[int], Sequence[int | None]],
) -> Iterator[Order]:
    step = first_step
    while step < timeline.total_steps:
        epoch, first_batch = timeline.locate(step)
        plan = plan_epoch(source, seed, epoch, batch_size)
        if len(plan) != timeline.steps_per_epoch:
            raise DalsegnoError(
                f"epoch {epoch} has {len(plan)} batches, not {timeline.steps_per_epoch}",
                remedy=f"{type(source).__name__}.plan must give every epoch the same number.",
            )
        position = sum(len(indices) for indices in plan[:first_batch])
        for indices in plan[first_batch : first_batch + timeline.total_steps - step]:
            slot_count = -(-len(indices) // micro_batch_size)
            slots = slots_here(slot_count)
            for number, slot in enumerate(slots, start=1):
                offset = (slot or 0) * micro_batch_size
                share = indices[offset : offset + micro_batch_size]
                key = (seed, "train", epoch)
                yield Order(key, position + offset, share, slot, slot_count, number == len(slots))
            position += len(indices)
            step += 1


def validation_orders(source: Source, *, seed: int, micro_batch_size: int) -> list[Order]:
    """Every example once, with the same crops and masks at every validation."""
    indices = range(len(source))
    starts = indices[::micro_batch_size]
    return [
        Order((seed, "val"), start, indices[start : start + micro_batch_size], slot, len(starts))
        for slot, start in enumerate(starts)
    ]


def load_order(source: Source, order: Order) -> MicroBatch:
    # Workers have one thread, and the thread count changes rounding.
    with using_threads(1):
        seed_globals(*order.key, order.first_position, "globals")
        examples = [
            source.example(int(index), keyed_rng(*order.key, position))
            for position, index in enumerate(order.indices, start=order.first_position)
        ]
        batch = source.collate(examples, keyed_rng(*order.key, order.first_position, "collate"))
    return MicroBatch(order.slot, order.slot_count, len(examples), batch)


def load_steps(
    source: Source, orders: Iterable[Order], *, workers: int, pin: bool
) -> Generator[list[MicroBatch], None, None]:
    """This process's micro-batches, a step at a time. Closing the generator ends the workers."""
    if workers:
        loaded = _load_in_workers(source, orders, workers, pin)
    else:
        loaded = ((load_order(source, order), order.is_last) for order in orders)
    share = []
    try:
        for micro_batch, is_last in loaded:
            share.append(micro_batch)
            if is_last:
                yield share
                share = []
    finally:
        loaded.close()


def _load_in_workers(
    source: Source, orders: Iterable[Order], workers: int, pin: bool
) -> Generator[tuple[MicroBatch, bool], None, None]:
    loader = DataLoader(
        _OrderReader(source),
        sampler=orders,
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=min(workers, available_cores()),
        pin_memory=pin,
        worker_init_fn=partial(_start_worker, os.getpid()),
        multiprocessing_context="fork" if sys.platform == "linux" else "spawn",
        generator=torch.Generator(),  # without one, the loader draws from the model's
    )
    for result in loader:
        if isinstance(result, DalsegnoError):
            raise result
        # A tensor in shared memory holds a file descriptor, and a step can have thousands.
        yield result if pin else apply_to_collection(result, torch.Tensor, torch.clone)


class _OrderReader(Dataset[Any]):
    def __init__(self, source: Source) -> None:
        self._source = source

    def __getitem__(self, order: Order) -> tuple[MicroBatch, bool] | DalsegnoError:
        try:
            return load_order(self._source, order), order.is_last
        except DalsegnoError as error:
            return error  # raised here, the loader would bury its message in a traceback


def _unchanged(result: Any) -> Any:
    return result


def _start_worker(trainer: int, _number: int) -> None:
    # Terminals and schedulers signal the whole group, and the trainer needs its step finished.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    exit_with_parent(trainer)
