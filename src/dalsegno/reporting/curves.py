"""A run's logs as curves. A log may have millions of rows, so it is read in blocks, by column."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json

_BLOCK_BYTES = 8_000_000


@dataclass(frozen=True)
class Points:
    steps: list[int]
    values: list[float]


@dataclass(frozen=True)
class Curve:
    points: Points
    """The logged values, or the means of groups of neighbours if there are too many."""
    group_size: int = 1
    extremes: Points | None = None
    """Each group's lowest and highest value at their own steps, so that a mean hides no spike."""


@dataclass(frozen=True)
class Log:
    curves: dict[str, Curve]
    events: dict[str, list[int]]
    """For each column of text, such as `skipped`, the steps that have it."""


def read_log(path: Path, most_points: int) -> Log:
    pieces: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    events: dict[str, list[int]] = defaultdict(list)
    for block in _blocks(path):
        if not block.num_rows:
            continue
        steps = block["step"].to_numpy()
        for name, column in zip(block.column_names, block.columns, strict=True):
            if pa.types.is_floating(column.type) and name not in ("epoch", "time"):
                values = column.to_numpy()
                is_there = np.isfinite(values)
                if is_there.any():
                    pieces[name].append((steps[is_there], values[is_there]))
            elif pa.types.is_string(column.type):
                events[name] += steps[column.is_valid().to_numpy()].tolist()
    curves = {}
    for name in list(pieces):
        steps, values = map(np.concatenate, zip(*pieces.pop(name), strict=True))
        curves[name] = thin(*_last_of_each_step(steps, values), most_points)
    return Log(curves, dict(events))


def thin(steps: np.ndarray, values: np.ndarray, most_points: int) -> Curve:
    size = math.ceil(len(values) / most_points)
    if size == 1:
        return Curve(_points(steps, values))
    groups = np.pad(values, (0, -len(values) % size), constant_values=np.nan).reshape(-1, size)
    starts = np.arange(0, len(values), size)
    middles = (starts + np.minimum(starts + size, len(values))) // 2
    extremes = np.union1d(starts + np.nanargmin(groups, 1), starts + np.nanargmax(groups, 1))
    means = _points(steps[middles], np.nanmean(groups, 1))
    return Curve(means, size, _points(steps[extremes], values[extremes]))


def _points(steps: np.ndarray, values: np.ndarray) -> Points:
    return Points(steps.tolist(), [float(f"{value:.6g}") for value in values.tolist()])


def _last_of_each_step(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps between a checkpoint and a kill are logged twice."""
    if (steps[1:] > steps[:-1]).all():
        return steps, values
    distinct, places = np.unique(steps[::-1], return_index=True)
    return distinct, values[::-1][places]


def _blocks(path: Path) -> Iterator[pa.Table]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        while content := file.read(_BLOCK_BYTES) + file.readline():
            try:
                yield pyarrow.json.read_json(pa.BufferReader(content))
            except pa.ArrowInvalid:  # a kill tore a row, or a live run is writing one
                if whole := b"\n".join(line for line in content.splitlines() if _is_row(line)):
                    yield pyarrow.json.read_json(pa.BufferReader(whole))


def _is_row(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False
