"""Sends a step's named numbers, such as counts and loss terms, as one tensor."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from dalsegno.engine.parallel.cluster import Cluster

Name = TypeVar("Name", bound=Hashable)

# The bits of -0.0, which as an integer are less than those of any other float.
_EMPTY = np.iinfo(np.int64).min


class SlotTable:
    """A row for each micro-batch and a column for each name that has ever been sent.

    Names travel only in the step that first uses them. A row keeps the order of its own names, so
    the result does not depend on the columns' history, which a resumed run lacks.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._columns: dict[Any, int] = {}

    def gather(
        self, rows: Mapping[int, Mapping[Name, float]], row_count: int
    ) -> Sequence[Mapping[Name, float]]:
        """Every process's `rows` in order, bit for bit. A row that none has is empty."""
        if self._cluster.size == 1:
            return [rows.get(number, {}) for number in range(row_count)]
        unknown = [name for row in rows.values() for name in row if name not in self._columns]
        message = np.full(1 + row_count * len(self._columns) * 2, _EMPTY)
        # (rows, columns, the name's place in its row and its value)
        cells = message[1:].view(np.float64).reshape(row_count, len(self._columns), 2)
        message[0] = bool(unknown)
        if not unknown:
            for number, row in rows.items():
                for place, (name, value) in enumerate(row.items(), start=1):
                    cells[number, self._columns[name]] = place, value
        self._cluster.keep_largest(torch.from_numpy(message))
        if message[0]:
            for names in self._cluster.gather(unknown):
                for name in names:
                    self._columns.setdefault(name, len(self._columns))
            return self.gather(rows, row_count)
        return [self._read_row(row) for row in cells.tolist()]

    def _read_row(self, cells: list[list[float]]) -> dict[Any, float]:
        filled = {
            place: (name, value)
            for name, (place, value) in zip(self._columns, cells, strict=True)
            if place
        }
        return dict(filled[place] for place in sorted(filled))
