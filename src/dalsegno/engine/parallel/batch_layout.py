"""How a global batch divides into micro-batches, and those among processes."""

import math

from dalsegno.config.schema import TrainConfig
from dalsegno.errors import InputError


def _sharers(train: TrainConfig, processes: int) -> int:
    """The processes that share out a batch. Every stage of a pipeline sees all of it."""
    return 1 if train.strategy == "pipeline" else processes


def default_micro_batch_size(train: TrainConfig, processes: int) -> int:
    """For `auto`, the most that it may choose."""
    if not isinstance(train.micro_batch_size, int):
        return max(train.batch_size // processes, 1)
    return min(train.micro_batch_size, max(train.batch_size // _sharers(train, processes), 1))


def auto_sizes(train: TrainConfig, processes: int) -> list[int]:
    """What `auto` chooses from, in halves down to 1. Coarse, so that it is seldom a close call."""
    sizes = [default_micro_batch_size(train, processes)]
    while sizes[-1] > 1:
        smaller = range(-(-sizes[-1] // 2), 1, -1)
        sizes.append(next((each for each in smaller if divides(train, each, processes)), 1))
    return sizes


def divides(train: TrainConfig, micro_batch_size: int, processes: int) -> bool:
    """Several processes need whole micro-batches, and the same number each."""
    return processes == 1 or not train.batch_size % (micro_batch_size * _sharers(train, processes))


def check_layout(train: TrainConfig, micro_batch_size: int, processes: int) -> None:
    if divides(train, micro_batch_size, processes):
        return
    sharers = _sharers(train, processes)
    unit = micro_batch_size * sharers
    if train.batch_size % sharers:
        unit = unit if train.micro_batch_size == micro_batch_size else sharers
    below = train.batch_size // unit * unit
    sizes = " or ".join(str(size) for size in (below, below + unit) if size)
    remedy = f"Set train.batch_size to {sizes}"
    if train.batch_size % sharers == 0:
        fitting = math.gcd(train.batch_size // sharers, micro_batch_size)
        remedy += f", or train.micro_batch_size to {fitting}"
    raise InputError(
        f"{processes} processes cannot divide train.batch_size={train.batch_size} "
        f"into equal micro-batches of {micro_batch_size}",
        remedy=f"{remedy}.",
    )


def contiguous_share(count: int, rank: int, processes: int) -> range:
    each = -(-count // processes)
    return range(min(rank * each, count), min((rank + 1) * each, count))
