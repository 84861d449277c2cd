"""Lays out a safetensors file while other threads run.

The library's own writer holds Python's global lock as it copies, which would stall training.
"""

import json
from collections.abc import Iterator
from functools import cache

import safetensors.torch
import torch
from torch import Tensor

_LENGTH_BYTES = 8


def safetensors_chunks(tensors: dict[str, Tensor]) -> Iterator[bytes | memoryview]:
    """The file in pieces, for tensors on any device. It empties `tensors` as it goes."""
    header, names = _layout(tensors)
    yield header
    for name in names:
        yield tensor_bytes(tensors.pop(name))


def tensor_bytes(tensor: Tensor) -> memoryview:
    if not tensor.nbytes:
        return memoryview(b"")
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _layout(tensors: dict[str, Tensor]) -> tuple[bytes, list[str]]:
    """The header, and the order of the tensors after it."""
    # Wide types come first, so that every tensor is aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))
    entries, size = {}, 0
    for name in names:
        tensor = tensors[name]
        entries[name] = {
            "dtype": _type_name(tensor.dtype),
            "shape": list(tensor.shape),
            "data_offsets": [size, size + tensor.nbytes],
        }
        size += tensor.nbytes
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    return len(header).to_bytes(_LENGTH_BYTES, "little") + header, names


@cache
def _type_name(dtype: torch.dtype) -> str:
    """What the library calls this type."""
    ((_, entry),) = safetensors.deserialize(
        safetensors.torch.save({"one": torch.empty(1, dtype=dtype)})
    )
    return str(entry["dtype"])
