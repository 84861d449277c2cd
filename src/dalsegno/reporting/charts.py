"""Lays out line charts, which the template draws as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

WIDTH, HEIGHT = 400, 220
LEFT, RIGHT, TOP, BOTTOM = 52, 388, 10, 196

_MOST_POINTS_IN_A_LINE = 400
_MOST_POINTS_IN_A_CHART = 2000
_LOG_SCALE_ABOVE_RATIO = 50

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Series:
    run: int
    points: np.ndarray  # (points, 2)
    restarts: Sequence[int] = ()
    best_step: int | None = None


@dataclass(frozen=True)
class Line:
    run: int
    points: Points
    restarts: Sequence[float]
    best: tuple[float, float] | None


@dataclass
class Chart:
    title: str
    lines: list[Line] = field(default_factory=list)
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)


def lay_out(title: str, series: Sequence[Series], *, from_zero: bool = False) -> Chart:
    most = min(_MOST_POINTS_IN_A_LINE, max(_MOST_POINTS_IN_A_CHART // len(series), 20))
    thinned = [thin(each.points, most) for each in series]
    bests = [each.points[each.points[:, 0] == each.best_step].tolist() for each in series]
    values = [y for points in [*thinned, *bests] for _, y in points]
    last_step = max(float(each.points[-1, 0]) for each in series) or 1
    low, high = min(values), max(values)
    is_log = not from_zero and low > 0 and high / low > _LOG_SCALE_ABOVE_RATIO
    if is_log:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        y_values = [10.0**power for power in powers]
        y_values = y_values[:: math.ceil(len(y_values) / 6)]
    else:
        y_values = round_ticks(min(low, 0) if from_zero else low, high)
    transform: Callable[[float], float] = math.log10 if is_log else float
    bottom, top = transform(y_values[0]), transform(max(y_values[-1], high))

    def x_of(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(step / last_step, 1), 1)

    def y_of(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (transform(value) - bottom) / (top - bottom), 1)

    chart = Chart(title)
    chart.x_ticks = [
        (x_of(step), _short(step))
        for step in round_ticks(0, last_step)
        if step <= last_step and step.is_integer()
    ]
    chart.y_ticks = [(y_of(value), _short(value)) for value in y_values]
    for each, points, best in zip(series, thinned, bests, strict=True):
        placed = [(x_of(x), y_of(y)) for x, y in points]
        restarts = sorted({x_of(step) for step in each.restarts})
        marker = (x_of(best[0][0]), y_of(best[0][1])) if best else None
        chart.lines.append(Line(each.run, placed, restarts, marker))
    return chart


def thin(points: Points | np.ndarray, most: int) -> Points:
    """At most `most` points, each the mean of its neighbours."""
    size = math.ceil(len(points) / most)
    groups = np.split(np.asarray(points, float), range(size, len(points), size))
    return [tuple(group.mean(0).tolist()) for group in groups]


def round_ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span the range."""
    if math.isclose(low, high, rel_tol=1e-4):
        margin = abs(low) / 10 or 1
        low, high = low - margin, high + margin
    rough = (high - low) / 5
    magnitude = 10.0 ** math.floor(math.log10(rough))
    spacing = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= rough)
    return [k * spacing for k in range(math.floor(low / spacing), math.ceil(high / spacing) + 1)]


def _short(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e9:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.5g}"
