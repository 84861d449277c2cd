"""Digests of steps, left for the process that takes those steps again after a restart."""

import json
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.runs.status import read_rows
from dalsegno.storage import write_atomically

FORMAT_VERSION = 1

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Probe(NamedTuple):
    step: int
    batch: str
    """Of the step's first micro-batch."""
    losses: str
    """Of the losses, the gradient norms and the learning rates."""
    weights: str
    processes: int
    workers: int
    others: Mapping[str, str] = {}
    """Of each network and optimizer that the user keeps beside the recipe's own."""


class ProbeFile:
    """One JSON line for each probe. It is an aid, so a failure to write it stops nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, after: int) -> dict[int, Probe]:
        rows = (row for row in read_rows(self._path) if row.pop("format_version") == FORMAT_VERSION)
        return {row["step"]: Probe(**row) for row in rows if row["step"] > after}

    def replace(self, probes: Iterable[Probe]) -> None:
        write_atomically(self._path, b"".join(map(_line, probes)))

    def append(self, probe: Probe) -> None:
        with suppress(OSError), self._path.open("ab") as file:
            file.write(_line(probe))


def digest_value(value: Any) -> str:
    """Of the tensors, arrays, numbers and text in a batch or an item, however they are nested."""
    return f"{_checksum(value, 0):08x}"


@torch.no_grad()
def digest_weights(tensors: Iterable[Tensor]) -> str:
    """The sum of each tensor's bit patterns: one pass, on the device, and exact in any order."""
    sums: dict[torch.device, list[Tensor]] = {}
    for tensor in tensors:
        if tensor.layout == torch.strided and tensor.element_size() in _INTEGERS:
            bits = tensor.reshape(-1).view(_INTEGERS[tensor.element_size()])
            sums.setdefault(tensor.device, []).append(bits.sum(dtype=bits.dtype).long())
    return digest_value([torch.stack(each) for each in sums.values()])


def _line(probe: Probe) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **probe._asdict()}).encode() + b"\n"


def _checksum(value: Any, checksum: int, depth: int = 0) -> int:
    parts: Iterable[Any] = ()
    if isinstance(value, Tensor):
        dense = (
            value.detach().cpu().to_dense()
            if not value.is_nested
            else torch.cat([each.reshape(-1) for each in value.unbind()])
        )
        content = dense.resolve_conj().reshape(-1).contiguous().view(torch.uint8).numpy()
        return zlib.crc32(content.data, zlib.crc32(str(tuple(dense.shape)).encode(), checksum))
    if isinstance(value, str | PurePath):  # data that was moved is the same data
        text = PurePath(value).name if PurePath(value).is_absolute() else str(value)
        return zlib.crc32(text.encode(errors="backslashreplace"), checksum)
    if isinstance(value, bytes):
        return zlib.crc32(value, checksum)
    if isinstance(value, int | float):
        return zlib.crc32(repr(value).encode(), checksum)
    if isinstance(value, Mapping):
        parts = (part for key in sorted(value, key=str) for part in (key, value[key]))
    elif isinstance(value, list | tuple):
        parts = value
    elif hasattr(value, "__array_interface__"):  # arrays, NumPy's numbers and Pillow's pictures
        array = np.asarray(value)
        if not array.dtype.hasobject:
            return zlib.crc32(array.tobytes(), checksum)
        parts = array.reshape(-1)
    elif hasattr(value, "__dict__") and not callable(value):
        parts = vars(value).values()
    for part in parts if depth < 8 else ():
        checksum = _checksum(part, checksum, depth + 1)
    return checksum
