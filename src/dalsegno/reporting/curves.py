"""A run's logs as curves. A log may have millions of rows, so it is read by column."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json

from dalsegno.runs.status import read_rows

Curves = dict[str, np.ndarray]
"""(points, 2): the step and the value."""


def read_log(path: Path) -> pa.Table:
    content = path.read_bytes() if path.is_file() else b""
    try:
        return _parse(memoryview(content)[: content.rfind(b"\n") + 1])  # a kill tears the last row
    except pa.ArrowInvalid:
        return _parse("\n".join(map(json.dumps, read_rows(path))).encode())


def curves_of(log: pa.Table) -> Curves:
    """Where a step has several values, as after a kill, the last one stands."""
    curves = {}
    for name in log.column_names:
        if name != "epoch" and pa.types.is_floating(log[name].type):
            values = log[name].to_numpy()
            is_there = np.isfinite(values)
            steps, values = log["step"].to_numpy()[is_there][::-1], values[is_there][::-1]
            steps, places = np.unique(steps, return_index=True)
            if len(steps):
                curves[name] = np.column_stack([steps, values[places]])
    return curves


def steps_with(log: pa.Table, name: str) -> list[int]:
    return log["step"].filter(log[name].is_valid()).to_pylist() if name in log.column_names else []


def _parse(content: bytes | memoryview) -> pa.Table:
    return pyarrow.json.read_json(pa.BufferReader(content)) if len(content) else pa.table({})
