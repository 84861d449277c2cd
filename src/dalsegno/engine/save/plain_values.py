"""Stores ordinary Python values without pickle: their structure as JSON, beside their tensors."""

import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

_STRUCTURE = "structure"
_COLLECTIONS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)
}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, list, dict, set)}
_DEEPEST = 20

SCALARS = (type(None), bool, int, float, str)


class NotPlain(Exception):
    """A value that only pickle could store, or one that is past the limit."""


class Encoder:
    """Turns values into JSON that refers to `tensors` by number."""

    def __init__(self, most_values: float = math.inf) -> None:
        self.tensors: list[Tensor] = []
        self._room = most_values

    def encode(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if depth > _DEEPEST:
            raise NotPlain("a value that contains itself")
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self._members(value, depth)}
        if kind is deque:
            return {"deque": [self._members(value, depth), value.maxlen]}
        if kind in _MAPPINGS.values():
            return {kind.__name__: self._items(value, depth)}
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return {"defaultdict": [self._items(value, depth), value.default_factory.__name__]}
        if kind is Tensor and not value.is_meta and value.layout == torch.strided:
            return {"tensor": self._keep(value.detach())}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcUS":
            return self._array(value)
        if isinstance(value, PurePath):
            return {"path": str(value)}
        if kind is bytes:
            return {"bytes": value.hex()}
        raise NotPlain(f"a value of type {kind.__qualname__}")

    def _members(self, members: Any, depth: int) -> list[Any]:
        self._take_room(members)
        encoded = [self.encode(member, depth + 1) for member in members]
        # A set's order changes from process to process.
        return sorted(encoded, key=json.dumps) if isinstance(members, set | frozenset) else encoded

    def _items(self, mapping: Mapping[Any, Any], depth: int) -> list[Any]:
        self._take_room(mapping)
        return [[self.encode(part, depth + 1) for part in item] for item in mapping.items()]

    def _take_room(self, members: Any) -> None:
        self._room -= len(members)
        if self._room < 0:
            raise NotPlain("too many values")

    def _array(self, value: np.ndarray | np.generic) -> Any:
        array = np.asarray(value)
        if isinstance(value, np.memmap):
            raise NotPlain("an array on disk")
        flat = np.require(array.reshape(-1), requirements=["C_CONTIGUOUS", "WRITEABLE"])
        content = torch.from_numpy(flat.view(np.uint8))
        shape = array.shape if isinstance(value, np.ndarray) else None
        return {"array": [self._keep(content), array.dtype.str, shape]}

    def _keep(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1


def pack(value: Any) -> dict[str, Tensor]:
    """Host copies that safetensors can hold."""
    encoder = Encoder()
    encoded = encoder.encode(value)
    on_host = [tensor.device.type == "cpu" for tensor in encoder.tensors]
    structure = bytearray(json.dumps({"value": encoded, "on_host": on_host}).encode())
    copies = {
        str(number): torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
        for number, tensor in enumerate(encoder.tensors)
    }
    return {_STRUCTURE: torch.frombuffer(structure, dtype=torch.uint8), **copies}


def unpack(packed: Mapping[str, Tensor], device: torch.device | str = "cpu") -> Any:
    """The value that was packed. Tensors that lay on an accelerator go to `device`."""
    structure = json.loads(packed[_STRUCTURE].numpy().tobytes())

    def decode(encoded: Any) -> Any:
        if not isinstance(encoded, dict):
            return encoded
        ((kind, content),) = encoded.items()
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(decode, content))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](decode_items(content))
        if kind == "deque":
            return deque(map(decode, content[0]), content[1])
        if kind == "defaultdict":
            return defaultdict(_FACTORIES[content[1]], decode_items(content[0]))
        if kind == "tensor":
            return packed[str(content)].to("cpu" if structure["on_host"][content] else device)
        if kind == "array":
            number, dtype, shape = content
            array = np.frombuffer(packed[str(number)].numpy().tobytes(), dtype).copy()
            return array[0] if shape is None else array.reshape(shape)
        return Path(content) if kind == "path" else bytes.fromhex(content)

    def decode_items(items: list[Any]) -> dict[Any, Any]:
        return {decode(key): decode(value) for key, value in items}

    return decode(structure["value"])
