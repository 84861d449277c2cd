"""Turns the ways in which a run goes wrong, through no bug, into errors with a remedy."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from dalsegno.engine.contract.modules import changing_state
from dalsegno.engine.parallel.cluster import PeerLost
from dalsegno.errors import DalsegnoError, Diverged
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import Metrics
from dalsegno.storage import file_error

logger = logging.getLogger(__name__)

_GENTLER = "a lower learning rate, a clip_norm or another precision"
_LESS_MEMORY = (
    "Continue with --amend and a lower train.micro_batch_size, or with "
    "train.activation_checkpointing=true. The batch size stays the same."
)
# Torch has no exception classes for these.
_FULL_HOST = ("DefaultCPUAllocator", "Storage size calculation overflowed", "bad_alloc")
_FULL_DEVICE = ("out of memory", "_STATUS_ALLOC_FAILED")
NO_KERNEL = "could not create a primitive"
"""oneDNN had no room for the code that it generates. It makes no more in this process."""


class MicroBatchTooLarge(DalsegnoError):
    """A run with `train.micro_batch_size=auto` has noted that its next start must shrink."""


def is_out_of_memory(error: BaseException, device: torch.device) -> bool:
    """Whether the memory that ran out is that of `device`."""
    if device.type == "cpu":
        is_named = any(each in str(error) for each in _FULL_HOST) or str(error) == NO_KERNEL
        return isinstance(error, MemoryError) or is_named
    is_named = any(each in str(error) for each in _FULL_DEVICE)
    return isinstance(error, torch.OutOfMemoryError) or is_named


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        message = str(error)
        if is_out_of_memory(error, torch.device("cpu")):
            raise _out_of_host_memory() from error
        if is_out_of_memory(error, torch.device("cuda")):
            raise DalsegnoError("the device ran out of memory", remedy=_LESS_MEMORY) from error
        if "DataLoader worker" in message:
            raise DalsegnoError(
                "a data worker was killed, most often by the system for want of memory",
                remedy="Give the same command with fewer data.workers, or with more memory. A "
                "container also needs enough shared memory (--shm-size).",
            ) from error
        if "by peer" in message:
            raise PeerLost from error
        raise


@contextmanager
def explaining_file_errors(run: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "The checkpoints are intact, and the same command continues the run."
        raise file_error(error, None if error.filename else run, remedy) from error


def diverged(cause: str, folder: RunFolder, *, bad_step: int) -> Diverged:
    """The weights after `bad_step` gave values that are not finite, so earlier ones are good."""
    steps = folder.checkpoint_steps()
    good = max((step for step in steps if step < bad_step), default=None)
    if good is None:
        remedy = f"No checkpoint is from before that. Start again in another --out with {_GENTLER}."
    elif good == steps[-1]:
        remedy = f"The checkpoint of step {good} is good. Continue with --amend and {_GENTLER}."
    else:
        remedy = (
            f"The last good checkpoint is of step {good}. Train into another --out with --branch "
            f"{os.fspath(folder.checkpoint_path(good))} and {_GENTLER}."
        )
    return Diverged(cause, path=folder.path, remedy=remedy)


def first_not_finite(recipe: nn.Module) -> str | None:
    """The name of a parameter that is not finite, or of a buffer with NaN: a mask may hold inf."""
    for name, tensor in changing_state(recipe).items():
        if tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta:
            is_parameter = isinstance(tensor, nn.Parameter)
            local = getattr(tensor, "_local_tensor", tensor)
            if (~local.isfinite() if is_parameter else local.isnan()).any():
                return name
    return None


def has_no_finite_loss(metrics: Metrics) -> bool:
    return "loss" in metrics and (metrics["loss"] is None or not math.isfinite(metrics["loss"]))


def _out_of_host_memory() -> DalsegnoError:
    return DalsegnoError(
        "the machine ran out of memory",
        remedy="Lower train.micro_batch_size or data.workers, with --amend if the run has begun, "
        "or choose a smaller model.",
    )
