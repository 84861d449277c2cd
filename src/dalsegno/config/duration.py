"""Lengths of training, written as `500` (steps), `3 epochs` or `7%` (of the run)."""

import re
from typing import Annotated, Any

from pydantic import PlainValidator

_FORM = re.compile(
    r"(?P<amount>(\d{1,15}(\.\d*)?|\.\d+)(e\+?\d)?)\s*(?P<unit>%|epochs?|steps?)?", re.ASCII
)


def _split(duration: Any) -> tuple[float, str]:
    match = _FORM.fullmatch(str(duration).strip().lower())
    if match is None:
        raise ValueError("it should be steps (500), epochs (3 epochs) or a share of the run (7%)")
    return float(match["amount"]), (match["unit"] or "step").removesuffix("s")


def _canonical(duration: Any) -> int | str:
    amount, unit = _split(duration)
    if unit == "step":
        if not amount.is_integer():
            raise ValueError("steps are whole numbers; write a share of the run as 7%")
        return int(amount)
    number = f"{amount:.12f}".rstrip("0").rstrip(".")
    if unit == "%":
        return f"{number}%"
    return f"{number} epoch" if amount == 1 else f"{number} epochs"


def _canonical_interval(duration: Any) -> int | str:
    if _split(duration)[0] == 0:
        raise ValueError("it should be greater than 0")
    return _canonical(duration)


Duration = Annotated[int | str, PlainValidator(_canonical)]
"""The type of a key in steps, epochs or a share of the run. `Step.reached` takes its value.

>>> class Critic(Section):
...     start: Duration = "10%"
>>> Critic(start="2 Epochs").start
'2 epochs'
"""
Interval = Annotated[int | str, PlainValidator(_canonical_interval)]
"""A duration that is not zero."""


def in_steps(duration: Duration, *, steps_per_epoch: int, horizon: int) -> int:
    """The duration as whole steps. Only a duration of zero gives zero."""
    if isinstance(duration, int):
        return duration
    amount, unit = _split(duration)
    steps = amount * horizon / 100 if unit == "%" else amount * steps_per_epoch
    return max(round(steps), 1) if amount else 0
