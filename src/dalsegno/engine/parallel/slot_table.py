"""Sends a step's named numbers, such as counts and loss terms, as one tensor."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch

from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.errors import DalsegnoError

Name = TypeVar("Name", bound=Hashable)

# The bits of -0.0, which as an integer are less than those of any other float.
_EMPTY = np.iinfo(np.int64).min


class BatchFailed(Exception):
    """One process could not load its share of a step. All raise this, before any pass."""

    def __init__(self, error: DalsegnoError) -> None:
        self.error = error


class SlotTable:
    """A row for each micro-batch and a column for each name that has ever been sent.

    Names travel only in the step that first uses them. A row keeps the order of its own names, so
    the result does not depend on the columns' history, which a resumed run lacks.

    A collective costs as much for one number as for a thousand, so failures and requests to stop
    ride on these messages.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._columns: dict[Any, int] = {}
        self._most_rows = 0
        self.own_requests: Callable[[], Sequence[int]] = tuple
        """Asked for each message. It gives as many numbers in every process."""
        self.requests: list[int] = []
        """The largest of each, as of the last message."""

    def gather(
        self, rows: Mapping[int, Mapping[Name, float]], row_count: int
    ) -> Sequence[Mapping[Name, float]]:
        """Every process's `rows` in order, bit for bit. A row that none has is empty."""
        if self._cluster.size == 1:
            return [rows.get(number, {}) for number in range(row_count)]
        return [self._read_row(row) for row in self._exchange(rows, row_count)[:row_count].tolist()]

    def fail(self, error: DalsegnoError) -> NoReturn:
        """In place of a step's first `gather`."""
        if self._cluster.size > 1:
            self._exchange({}, 0, error)
        raise BatchFailed(error)

    def _exchange(
        self,
        rows: Mapping[int, Mapping[Name, float]],
        row_count: int,
        error: DalsegnoError | None = None,
    ) -> np.ndarray:
        """(rows, columns, the name's position in its row and its value)"""
        unknown = [name for row in rows.values() for name in row if name not in self._columns]
        is_unusual = bool(unknown) or row_count > self._most_rows or error is not None
        header = [is_unusual, *self.own_requests()]
        shape = (self._most_rows, len(self._columns), 2)
        message = np.concatenate([header, np.full(math.prod(shape), _EMPTY)], dtype=np.int64)
        cells = message[len(header) :].view(np.float64).reshape(shape)
        if not is_unusual:
            for number, row in rows.items():
                for position, (name, value) in enumerate(row.items(), start=1):
                    cells[number, self._columns[name]] = position, value
        self._cluster.keep_largest(torch.from_numpy(message))
        self.requests = message[1 : len(header)].tolist()
        if not message[0]:
            return cells
        for names, count, failure in self._cluster.gather((unknown, row_count, error)):
            if failure is not None:
                raise BatchFailed(failure)
            self._most_rows = max(self._most_rows, count)
            for name in names:
                self._columns.setdefault(name, len(self._columns))
        return self._exchange(rows, row_count)

    def _read_row(self, cells: list[list[float]]) -> dict[Any, float]:
        filled = {
            position: (name, value)
            for name, (position, value) in zip(self._columns, cells, strict=True)
            if position
        }
        return dict(filled[position] for position in sorted(filled))
