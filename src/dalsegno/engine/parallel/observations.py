"""Brings what running statistics observed to every process, without leaving the device."""

import math
from collections.abc import Mapping

import torch
import torch.distributed as dist
from torch import Tensor

from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.slot_table import SlotTable

Observations = list[dict[str, Tensor]]
BySlot = Mapping[str, Mapping[int, Observations]]
"""By module, then by micro-batch."""

_Address = tuple[str, int, str, torch.dtype]
"""The module, which of its calls in the micro-batch, the tensor's name and its type."""

_RANK = "rank"


class ObservationExchange:
    """Shapes go over the host's channel, and all values in one collective of bytes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._shapes = SlotTable(cluster)

    def gather(self, mine: BySlot, slot_count: int) -> dict[str, Observations]:
        """Each module's observations from all micro-batches, in batch order."""
        tensors: list[dict[_Address, Tensor]] = [{} for _ in range(slot_count)]
        for module, by_slot in mine.items():
            for slot, calls in by_slot.items():
                for call, observed in enumerate(calls):
                    for name, tensor in observed.items():
                        tensors[slot][module, call, name, tensor.dtype] = tensor
        if self._cluster.size > 1:
            tensors = self._exchange(tensors)
        gathered: dict[str, dict[tuple[int, int], dict[str, Tensor]]] = {}
        for slot, by_address in enumerate(tensors):
            for (module, call, name, _), tensor in by_address.items():
                gathered.setdefault(module, {}).setdefault((slot, call), {})[name] = tensor
        return {module: list(calls.values()) for module, calls in gathered.items()}

    def _exchange(self, mine: list[dict[_Address, Tensor]]) -> list[dict[_Address, Tensor]]:
        cluster = self._cluster
        layouts = self._layouts(mine)
        sizes: list[list[int]] = [[] for _ in range(cluster.size)]
        for rank, shapes in layouts:
            sizes[rank] += [math.prod(shape) * key[-1].itemsize for key, shape in shapes.items()]
        longest = max(map(sum, sizes))
        received = torch.empty(cluster.size, longest, dtype=torch.uint8, device=cluster.device)
        pieces = [_as_bytes(each).to(cluster.device) for slot in mine for each in slot.values()]
        padding = received.new_zeros(longest - sum(sizes[cluster.rank]))
        if longest:
            dist.all_gather(list(received), torch.cat([*pieces, padding]))

        unread = [
            iter(row[: sum(own)].split(own)) for row, own in zip(received, sizes, strict=True)
        ]
        everything = []
        for rank, shapes in layouts:
            tensors = {key: received.new_empty(shapes[key], dtype=key[-1]) for key in shapes}
            for tensor in tensors.values():
                _as_bytes(tensor).copy_(next(unread[rank]))
            everything.append(tensors)
        return everything

    def _layouts(
        self, mine: list[dict[_Address, Tensor]]
    ) -> list[tuple[int, dict[_Address, list[int]]]]:
        """For each micro-batch, the process that has it and the shapes of its tensors."""
        rows: dict[int, dict[object, float]] = {}
        for slot, tensors in enumerate(mine):
            for address, tensor in tensors.items():
                row = rows.setdefault(slot, {_RANK: self._cluster.rank})
                row[address, None] = tensor.ndim
                row.update({(address, axis): size for axis, size in enumerate(tensor.shape)})
        layouts = []
        for found in self._shapes.gather(rows, len(mine)):
            shapes = {
                key[0]: [int(found[key[0], axis]) for axis in range(int(found[key]))]
                for key in found
                if isinstance(key, tuple) and key[1] is None
            }
            layouts.append((int(found.get(_RANK, 0)), shapes))
        return layouts


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().contiguous().view(torch.uint8)
