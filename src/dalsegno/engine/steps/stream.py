"""The batches of a run. Each is a pure function of the seed, the step and the data.

Workers get orders that name their own random keys, so nothing depends on which worker takes one,
and resuming computes the first order directly.
"""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch.utils.data import DataLoader, Dataset

from dalsegno.data.order import ComputedPlan
from dalsegno.engine.contract.source import Plan, Source
from dalsegno.engine.environment import available_cores, using_threads
from dalsegno.engine.exactness.generators import reseed
from dalsegno.engine.randomness import keyed_rng, seed_globals, seeded
from dalsegno.engine.steps.signals import STOP_SIGNALS, exit_with_parent
from dalsegno.errors import DalsegnoError, InputError
from dalsegno.runs.record import Timeline

logger = logging.getLogger(__name__)

_MOST_REPLACEMENTS = 16


class Order(NamedTuple):
    """One micro-batch to load."""

    key: tuple[int | str, ...]
    first_position: int
    indices: Sequence[int]
    slot: int | None
    """Its place in the global batch. None marks a dummy batch, which must not count."""
    slot_count: int
    is_last: bool = True
    """Whether it ends this process's share of the step."""
    replaces_bad: bool = True
    """With `data.skip_bad`, training replaces an unusable example, and validation drops it."""


class MicroBatch(NamedTuple):
    slot: int | None
    slot_count: int
    examples: int
    batch: Any
    left_out: tuple[int, ...] = ()
    """The indices of the examples that validation could not use."""


def plan_epoch(source: Source, seed: int, epoch: int, batch_size: int) -> Plan:
    with seeded(seed, "plan", epoch, "globals"):
        reseed(source.kept_generators, seed, "plan", epoch)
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
        position = _first_position(plan, first_batch)
        for batch in range(first_batch, min(first_batch + timeline.total_steps - step, len(plan))):
            indices = plan[batch]
            slot_count = -(-len(indices) // micro_batch_size)
            slots = slots_here(slot_count)
            for number, slot in enumerate(slots, start=1):
                offset = (slot or 0) * micro_batch_size
                share = indices[offset : offset + micro_batch_size]
                key = (seed, "train", epoch)
                yield Order(key, position + offset, share, slot, slot_count, number == len(slots))
            position += plan.batch_size if isinstance(plan, ComputedPlan) else len(indices)
            step += 1


def _first_position(plan: Plan, batch: int) -> int:
    """In a computed plan, every batch has the positions of a full one, whatever it holds."""
    if isinstance(plan, ComputedPlan):
        return batch * plan.batch_size
    return sum(len(indices) for indices in plan[:batch])


def validation_orders(
    source: Source, *, seed: int, micro_batch_size: int, max_examples: int | None = None
) -> list[Order]:
    """Every example once, with the same crops and masks at every validation.

    With `max_examples`, each corpus gives an equal number, spread evenly over it.
    """
    parts = [part for part in source.parts().values() if part] or [range(len(source))]
    shares: list[tuple[int, Sequence[int]]] = []
    for part in parts:
        indices: Sequence[int] = part
        if max_examples is not None and len(part) > (most := max(max_examples // len(parts), 1)):
            indices = [part[number * len(part) // most] for number in range(most)]
        starts = range(0, len(indices), micro_batch_size)
        shares += [(part.start + at, indices[at : at + micro_batch_size]) for at in starts]
    return [
        Order((seed, "val"), position, indices, slot, len(shares), replaces_bad=False)
        for slot, (position, indices) in enumerate(shares)
    ]


def load_order(source: Source, order: Order) -> MicroBatch:
    # Workers have one thread, and the thread count changes rounding.
    with using_threads(1):
        seed_globals(*order.key, order.first_position, "globals")
        reseed(source.kept_generators, *order.key, order.first_position)
        examples, left_out = [], []
        for position, index in enumerate(order.indices, start=order.first_position):
            try:
                examples.append(source.example(int(index), keyed_rng(*order.key, position)))
            except InputError as problem:
                if not source.skips_bad:
                    raise _offering_to_skip(problem) if source.is_lazy else problem from None
                verb = "Replaced" if order.replaces_bad else "Left out"
                logger.warning("%s %s", verb, problem.summary)
                if order.replaces_bad:
                    examples.append(_replacement(source, int(index), (*order.key, position)))
                else:
                    left_out.append(int(index))
        rng = keyed_rng(*order.key, order.first_position, "collate")
        batch = source.collate(examples, rng) if examples else None
    return MicroBatch(order.slot, order.slot_count, len(examples), batch, tuple(left_out))


def _offering_to_skip(problem: InputError) -> InputError:
    remedy = f"{problem.remedy or ''} Or pass data.skip_bad=true to go on without it.".strip()
    return InputError(problem.cause, path=problem.path, line=problem.line, remedy=remedy)


def _replacement(source: Source, index: int, key: tuple[int | str, ...]) -> Any:
    """Another example of the same corpus: a near one at first, whose shard is at hand."""
    part = next((each for each in source.parts().values() if index in each), range(len(source)))
    for attempt in range(_MOST_REPLACEMENTS):
        rng = keyed_rng(*key, "replacement", attempt)
        distance = int(rng.integers(1, 16 * 4**attempt)) * int(rng.choice((-1, 1)))
        try:
            return source.example(part[(index - part.start + distance) % len(part)], rng)
        except InputError as problem:
            last = problem
    raise InputError(
        f"{last.cause}; nor could the {_MOST_REPLACEMENTS} examples tried before it be used",
        path=last.path,
        line=last.line,
        remedy="`dalsegno check` lists every unusable item.",
    )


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
    workers, orders, first_step = min(workers, available_cores()), iter(orders), []
    for order in orders:
        first_step.append(order)
        if order.is_last:
            break
    loader = DataLoader(
        _OrderReader(source),
        sampler=chain(first_step, orders),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers,
        prefetch_factor=-(-len(first_step) // workers) + 1,  # the whole next step, and more
        pin_memory=pin,
        worker_init_fn=partial(_start_worker, os.getpid()),
        multiprocessing_context="fork" if sys.platform == "linux" else "spawn",
        generator=torch.Generator(),  # without one, the loader draws from the model's
    )
    for result in loader:
        if isinstance(result, DalsegnoError):
            raise result
        yield result if pin else _unshared(result)


def _unshared(result: Any) -> Any:
    """A tensor in shared memory holds a file descriptor, and a step can have thousands."""
    with using_threads(1):  # after a parallel copy, idle threads spin on the workers' cores
        return apply_to_collection(result, torch.Tensor, torch.clone)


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
    gc.freeze()  # a collection would write to every inherited object, and so copy its page
