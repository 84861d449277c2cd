"""Lays out a safetensors file while other threads run.

The library's own writer holds Python's global lock as it copies, which would stall training.
"""

import json
from functools import cache

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

_LENGTH_BYTES = 8


def safetensors_content(tensors: dict[str, Tensor]) -> memoryview:
    """The file for these host tensors. It empties `tensors`, so memory holds each of them once."""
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
    header = len(header).to_bytes(_LENGTH_BYTES, "little") + header

    content = np.empty(len(header) + size, np.uint8)
    position = len(header)
    content[:position] = np.frombuffer(header, np.uint8)
    for name in names:
        tensor = tensors.pop(name)
        if tensor.nbytes:
            values = tensor.contiguous().view(-1).view(torch.uint8).numpy()
            content[position : position + tensor.nbytes] = values
            position += tensor.nbytes
    return content.data


@cache
def _type_name(dtype: torch.dtype) -> str:
    """What the library calls this type."""
    ((_, entry),) = safetensors.deserialize(
        safetensors.torch.save({"one": torch.empty(1, dtype=dtype)})
    )
    return str(entry["dtype"])
