"""One value that a user's object holds: its state, its digest, and how it is put back."""

import json
import zlib
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.exactness import generators
from dalsegno.engine.exactness.probes import digest_value
from dalsegno.engine.exactness.reach import (
    Place,
    assign,
    offers_state,
)
from dalsegno.engine.save.plain_values import SCALARS, Encoder, NotPlain
from dalsegno.errors import InputError

_MOST_DIGESTED_BYTES = 1 << 26


class Look(NamedTuple):
    """Enough of a value to know it again."""

    digest: str
    members: str | None
    """The digest without the order, for a sequence or a mapping."""
    has_tensors: bool

    def is_reordered(self, other: "Look") -> bool:
        return self.members is not None and self.members == other.members


def state_of(name: str, place: Place) -> Any:
    if generators.is_generator(place.value):
        return generators.state_of(place.value)
    if not offers_state(place.value):
        return place.value
    state = place.value.state_dict()
    try:
        Encoder().encode(state)
    except NotPlain as error:
        raise InputError(
            f"the state_dict of {name} holds {error}, which cannot be saved without pickle",
            remedy="Keep it to numbers, text, tensors, arrays, and lists and dicts of them.",
        ) from error
    return state


@torch.no_grad()
def put_back(entry: Mapping[str, Any], holder: Any, place: Place | None) -> None:
    state, present = entry["state"], place.value if place else None
    if entry["is_state_dict"]:
        present.load_state_dict(state)  # type: ignore[union-attr]
    elif "generator" in entry:
        if not generators.is_generator(present):
            kind, device = entry["generator"]
            present = generators.new_generator(kind, state, device)
            assign(holder, entry["key"], present)
        generators.set_state(present, state)
    elif isinstance(holder, tuple):  # if it is a new tuple, it came with its members
        if not _refill(present, state) and digest_value(present) != digest_value(state):
            raise TypeError
    elif not (entry["is_same_object"] and _refill(present, state)):
        assign(holder, entry["key"], state)


def _refill(present: Any, state: Any) -> bool:
    """Change the object itself if it can be, for others may hold it too."""
    if type(present) is not type(state):
        return False
    if present is state:
        return True
    if isinstance(present, Tensor | np.ndarray):
        if (present.shape, present.dtype) != (state.shape, state.dtype):
            return False
        if isinstance(present, Tensor) and present.device.type != state.device.type:
            return False
        present[...] = state
    elif isinstance(present, dict | set):
        present.clear()
        present.update(state)
    elif isinstance(present, list | deque):
        present.clear()
        present.extend(state)
    else:
        return False
    return True


def size_of(place: Place) -> int:
    encoder = Encoder()
    with suppress(NotPlain):
        encoder.encode(place.value)
    return sum(tensor.nbytes for tensor in encoder.tensors)


def look_of(name: str, place: Place) -> Look:
    if not place.is_plain:
        return Look(str(len(place.value)) if hasattr(place.value, "__len__") else "", None, False)
    value = state_of(name, place)
    if type(value) in SCALARS and not isinstance(value, str):
        return Look(f"={value!r}", None, False)
    if isinstance(value, str | PurePath):  # data that was moved is the same data
        value = PurePath(value).name if PurePath(value).is_absolute() else str(value)
    encoder = Encoder()
    encoded = encoder.encode(value)
    members = None
    if isinstance(value, list | tuple | dict) and not encoder.tensors:
        (parts,) = encoded.values()
        if type(value) is dict:
            encoded = sorted(parts, key=json.dumps)
            parts = [part for item in parts for part in item]
        members = _checksum(sorted(map(json.dumps, parts)), [])
    is_generator = generators.is_generator(place.value)
    return Look(
        _checksum(encoded, encoder.tensors), members, bool(encoder.tensors) and not is_generator
    )


def _checksum(encoded: Any, tensors: list[Tensor]) -> str:
    checksum = zlib.crc32(json.dumps(encoded).encode())
    for tensor in tensors:
        sample = tensor.reshape(-1)[:: tensor.nbytes // _MOST_DIGESTED_BYTES + 1]
        checksum = zlib.crc32(str(tuple(tensor.shape)).encode(), checksum)
        checksum = zlib.crc32(sample.cpu().contiguous().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
