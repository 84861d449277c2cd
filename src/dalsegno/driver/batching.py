"""Batches for inference: items of similar length, so that a batch holds little padding."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batches_by_length(
    items: Iterable[T],
    length: Callable[[T], float],
    budget: float,
    *,
    shortest_padded: float = 0,
    keep_order: bool = False,
) -> Iterator[list[T]]:
    """Longest first, each within `budget` once it is padded. A longer item comes alone.

    An item under `shortest_padded` shares a batch only with others of its own length.
    """
    batch: list[T] = []
    longest = 0.0
    for item in items if keep_order else sorted(items, key=length, reverse=True):
        own = length(item)
        may_be_padded = own == longest or min(own, longest) >= shortest_padded
        if batch and (not may_be_padded or (len(batch) + 1) * max(own, longest) > budget):
            yield batch
            batch, longest = [], 0.0
        batch.append(item)
        longest = max(own, longest)
    if batch:
        yield batch
