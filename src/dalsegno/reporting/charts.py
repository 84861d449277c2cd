"""Decides which curves share a chart. `charts.js` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dalsegno.reporting.curves import Curve
from dalsegno.reporting.run import TIMING_TITLES, Run

_LOG_SCALE_ABOVE_RATIO = 50


@dataclass(frozen=True)
class Line:
    run: int
    split: Literal["training", "validation"]
    curve: Curve
    best: tuple[int, float] | None
    """The step and score of the run's best checkpoint, on the curve that ranks them."""


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    from_zero: bool
    is_log: bool
    """Whether it opens with a logarithmic axis."""


def charts_of(runs: Sequence[Run]) -> list[Chart]:
    """A chart for each quantity, with training and validation of all the runs. The loss leads."""
    lines: dict[str, list[Line]] = {}
    for run in runs:
        for name, curve in run.curves.items():
            best = run.best if name == run.monitored else None
            line = Line(
                run.number,
                "validation" if name.startswith("val/") else "training",
                curve,
                (best["step"], best["score"]) if best else None,
            )
            lines.setdefault(_quantity(name), []).append(line)
    quantities = sorted(lines, key=lambda quantity: _rank(quantity, lines[quantity]))
    losses = [line for quantity in lines if _is_loss(quantity) for line in lines[quantity]]
    return [
        _chart(quantity, lines[quantity])
        for quantity in quantities
        if _is_loss(quantity) or not _repeats(lines[quantity], losses)
    ]


def _quantity(name: str) -> str:
    """`train/mel` and `val/mel` are one quantity. A term named `loss` is not the whole loss."""
    prefix, _, rest = name.partition("/")
    return rest if prefix in ("train", "val") and name != "train/loss" else name


def _is_loss(quantity: str) -> bool:
    return quantity.partition("/")[0] == "loss"


def _is_rate(quantity: str) -> bool:
    return quantity.partition("/")[0] == "lr"


def _rank(quantity: str, lines: list[Line]) -> tuple[bool, ...]:
    is_monitored = any(line.best for line in lines)
    is_scored = any(line.split == "validation" for line in lines)
    return (
        quantity != "loss",
        not is_monitored,
        not is_scored,
        not _is_rate(quantity),
        quantity in TIMING_TITLES,
    )


def _repeats(lines: list[Line], losses: list[Line]) -> bool:
    """A loss of one term would otherwise be drawn twice."""
    drawn = [(line.run, line.split, line.curve) for line in losses]
    return all(line.best is None and (line.run, line.split, line.curve) in drawn for line in lines)


def _chart(quantity: str, lines: list[Line]) -> Chart:
    from_zero = quantity in TIMING_TITLES or _is_rate(quantity)
    values = [
        value for line in lines for value in (line.curve.extremes or line.curve.points).values
    ]
    is_log = not from_zero and 0 < min(values) < max(values) / _LOG_SCALE_ABOVE_RATIO
    title = "learning rate" + quantity[2:] if _is_rate(quantity) else quantity
    return Chart(TIMING_TITLES.get(quantity, title), lines, from_zero, is_log)
