"""Settles what a start inherits from the run that it continues, and what it changes."""

import logging
from typing import NamedTuple

from dalsegno.config.schema import Precision, RunConfig
from dalsegno.engine.environment import default_threads, native_precision
from dalsegno.engine.parallel.batch_layout import (
    auto_sizes,
    check_layout,
    default_micro_batch_size,
    divides,
)
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.errors import InputError
from dalsegno.runs.changes import Changes
from dalsegno.runs.record import RunRecord, Timeline

logger = logging.getLogger(__name__)

MICRO_BATCH_KEY = "train.micro_batch_size"


class Arithmetic(NamedTuple):
    """What changes rounding, so that a run keeps its own."""

    micro_batch_size: int
    threads: int
    changes: Changes
    """Those that the user asks for."""
    candidates: list[int]
    """The sizes that `auto` has yet to choose from."""


def settle_arithmetic(
    config: RunConfig, cluster: Cluster, previous: RunRecord | None, too_large: int | None
) -> Arithmetic:
    """It sets the cluster's precision too. `too_large` is a size that has run out of memory."""
    train = config.train
    if train.precision == "auto":
        _settle_precision(cluster, previous.precision if previous else None)
    size = default_micro_batch_size(train, cluster.size)
    candidates = []
    if train.micro_batch_size == "auto":
        sizes = auto_sizes(train, cluster.size)
        candidates = [each for each in sizes if too_large is None or each < too_large] or [1]
    threads = train.threads or cluster.on_main(lambda: default_threads(cluster.local_size))
    changes: Changes = {}
    if previous is not None:
        before, stored = previous.config["train"], previous.micro_batch_size
        is_as_before = train.micro_batch_size in (None, before["micro_batch_size"])
        if is_as_before and train.batch_size == before["batch_size"]:
            size = stored
            # `ordered` promises the same bits at any process count, which another size would break.
            is_uneven = train.reduction == "fast" and not divides(train, stored, cluster.size)
            if candidates and (stored == too_large or is_uneven):
                size = next(each for each in candidates if each <= stored)
            candidates = []
        elif candidates or size != stored:
            changes[MICRO_BATCH_KEY] = (stored, "auto" if candidates else size)
        threads = train.threads or previous.threads
        if threads != previous.threads:
            changes["train.threads"] = (previous.threads, threads)
    check_layout(train, size, cluster.size)
    return Arithmetic(size, threads, changes, candidates)


def _settle_precision(cluster: Cluster, stored: Precision | None) -> None:
    native = cluster.on_main(lambda: native_precision(cluster.device))
    cluster.precision = stored or native
    if cluster.precision == "bf16" != native:
        logger.warning(
            "The run began in bf16, which this device only emulates. It is faster with "
            "--amend train.precision=fp32."
        )


def first_timeline(config: RunConfig, steps_per_epoch: int) -> Timeline:
    timeline = Timeline(steps_per_epoch=steps_per_epoch, total_steps=0, horizon=0)
    timeline.total_steps = timeline.horizon = _last_step(config, timeline)
    return timeline


def continued_timeline(
    config: RunConfig, before: Timeline, steps_per_epoch: int, step: int, *, restarts_epoch: bool
) -> tuple[Timeline, Changes]:
    """The timeline from `step` on. A longer run is no change, unless it has decayed to its end."""
    timeline = before.model_copy()
    if restarts_epoch or steps_per_epoch != before.steps_per_epoch:
        epoch, batch = before.locate(step)
        timeline.first_step, timeline.first_epoch = step, epoch + (batch > 0)
        timeline.steps_per_epoch = steps_per_epoch
    total = timeline.total_steps = _last_step(config, timeline)

    key = "train.steps" if config.train.steps is not None else "train.epochs (in steps)"
    if total < step:
        raise InputError(
            f"{key} is {total}, and the run is already at step {step}",
            remedy="Leave the key out. `dalsegno export --step` gives an earlier model.",
        )
    decays_to_end = any(group.schedule.ends_at_horizon for group in config.optim.values())
    if total < before.total_steps:
        timeline.horizon = total
        return timeline, {key: (before.total_steps, total)}
    if total > timeline.horizon and decays_to_end:
        timeline.horizon = total
        return timeline, {f"{key}, where the learning rate has decayed": (before.horizon, total)}
    return timeline, {}


def rescaled_timeline(
    config: RunConfig, before: Timeline, steps_per_epoch: int, step: int
) -> Timeline:
    """For the same data in other batches: the run stays as far into its epoch as it was.

    `config` is the one that `before` was made for.
    """
    if steps_per_epoch == before.steps_per_epoch:
        return before
    epoch, batch = before.locate(step)
    timeline = before.model_copy(update={"steps_per_epoch": steps_per_epoch, "first_epoch": epoch})
    timeline.first_step = step - batch * steps_per_epoch // before.steps_per_epoch
    timeline.total_steps = _last_step(config, timeline)
    timeline.horizon = max(before.horizon * timeline.total_steps // before.total_steps, 1)
    return timeline


def other_environment(previous: RunRecord, record: RunRecord) -> list[str]:
    return [
        f"{name} was {previous.environment.get(name)} and is {value}"
        for name, value in record.environment.items()
        if previous.environment.get(name) != value
    ]


def warn_of_other_environment(previous: RunRecord, record: RunRecord) -> None:
    if differences := other_environment(previous, record):
        logger.warning(
            "The run goes on, but may round differently from an unbroken one: %s.",
            "; ".join(differences),
        )


def _last_step(config: RunConfig, timeline: Timeline) -> int:
    if config.train.steps is not None:
        return config.train.steps
    epochs = (config.train.epochs or 0) - timeline.first_epoch
    return timeline.first_step + epochs * timeline.steps_per_epoch
