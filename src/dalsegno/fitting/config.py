"""What a run of `fit` records of the objects that it was given."""

import math
import weakref
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.config.schema import RunConfig
from dalsegno.config.section import Section

SchedulerEvery = Literal["step", "epoch", "validation"]


class Given(Section):
    """The optimizer and the scheduler before their first step. A change to them is an amendment."""

    optimizer: str | None = None
    groups: dict[str, dict[str, Any]] = {}
    scheduler: str | None = None
    schedule: dict[str, Any] = {}
    scheduler_every: SchedulerEvery | None = None


class MonitorConfig(Section):
    metric: str = "loss"
    """The validation value that ranks checkpoints, and that a plateau scheduler is given."""
    direction: Literal["min", "max"] = "min"
    """Whether lower or higher is better."""


class FitConfig(RunConfig):
    given: Given = Given()
    monitor: MonitorConfig = MonitorConfig()

    @property
    def depends_on_scores(self) -> bool:
        return super().depends_on_scores or self.given.scheduler_every == "validation"


# In a notebook, the same objects come again with the rates that they had reached.
_given_and_left: weakref.WeakKeyDictionary[Optimizer, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def describe_given(
    optimizer: Optimizer, scheduler: LRScheduler | None, *, is_new: bool
) -> dict[str, Any]:
    now = _describe(optimizer, scheduler)
    given, left = _given_and_left.get(optimizer, (now, None))
    return given if now == left and not is_new else now


def remember_given(optimizer: Optimizer, scheduler: LRScheduler | None, given: Any) -> None:
    _given_and_left[optimizer] = (given, _describe(optimizer, scheduler))


def _describe(optimizer: Optimizer, scheduler: LRScheduler | None) -> dict[str, Any]:
    groups = {
        str(number): {
            "parameters": len(group["params"]),
            **{key: value for key, value in group.items() if key not in ("params", "param_names")},
        }
        for number, group in enumerate(optimizer.param_groups)
    }
    return {
        "optimizer": type(optimizer).__name__,
        "groups": _as_json(groups),
        "scheduler": type(scheduler).__name__ if scheduler else None,
        "schedule": _as_json(scheduler.state_dict()) if scheduler else {},
    }


def _as_json(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return _as_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | str | None) else type(value).__name__
