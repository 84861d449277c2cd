"""What a loss is a mean over. Micro-batches, processes and validation batches weigh by it."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.fitting.objects import CountFunction

Counted = Literal["examples", "labels", "next labels", "given"]
"""`next labels` leaves out each row's first, which a causal language model does not predict."""

_IGNORED_LABEL = -100


def count_of(batch: Any, counted: Counted, given: CountFunction | None) -> float | None:
    """None where the count is that of the examples, or where the batch has no such labels."""
    if given is not None:
        return _checked(given(batch))
    labels = batch.get("labels") if isinstance(batch, Mapping) else None
    if not isinstance(labels, Tensor) or labels.is_floating_point():
        return None
    if counted == "next labels" and labels.ndim > 1:
        return float((labels[..., 1:] != _IGNORED_LABEL).sum())
    return float((labels != _IGNORED_LABEL).sum()) if counted == "labels" else None


def _checked(count: Any) -> float:
    remedy = "Return one number for the batch, such as (batch['labels'] != -100).sum()."
    try:
        number = float(count)
    except (TypeError, ValueError, RuntimeError) as error:
        shape = f"shape {tuple(count.shape)}" if torch.is_tensor(count) else repr(count)[:40]
        raise InputError(f"the count function gave {shape}", remedy=remedy) from error
    if not math.isfinite(number) or number < 0:
        raise InputError(f"the count function gave {number}", remedy=remedy)
    return number
