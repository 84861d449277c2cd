"""Groups items of similar length, so that a batch holds little padding."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

KeyT = TypeVar("KeyT")


def batches_by_length(lengths: Mapping[KeyT, float], budget: float) -> Iterator[list[KeyT]]:
    """Longest first, each within `budget` once it is padded. A longer item comes alone."""
    batch: list[KeyT] = []
    for key in sorted(lengths, key=lambda key: -lengths[key]):
        if batch and (len(batch) + 1) * lengths[batch[0]] > budget:
            yield batch
            batch = []
        batch.append(key)
    if batch:
        yield batch
