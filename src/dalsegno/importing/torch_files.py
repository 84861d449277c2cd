"""Reads safetensors files, and both of `torch.save`'s formats without running their pickles.

A tensor's bytes are read when it is asked for, so an optimizer's state costs nothing.
"""

import io
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import safetensors
import torch
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.media.opening import opened
from dalsegno.media.pickles import PERSISTENT, Builder, Opaque, load_pickle

_NAMES_IN_A_FOLDER = ("model.safetensors", "pytorch_model.bin", "avg_model.pt")
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LENGTH_BYTES = 8
_STORAGE_TYPES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


@dataclass(frozen=True)
class StoredTensor:
    shape: tuple[int, ...]
    read: Callable[[], Tensor]


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: torch.dtype
    size: int
    """In bytes."""


def find_weights_file(path: Path) -> Path:
    """The file itself, or the weights in a checkpoint's or a download's folder."""
    if not path.is_dir():
        return path
    for name in _NAMES_IN_A_FOLDER:
        if (path / name).is_file():
            return path / name
    raise InputError(
        f"it is a folder that holds none of {', '.join(_NAMES_IN_A_FOLDER)}",
        path=path,
        remedy="Name the file that holds the weights.",
    )


@contextmanager
def open_weights_file(path: Path) -> Iterator[Any]:
    """The file's content, told by its first bytes, with a `StoredTensor` for each tensor."""
    with opened(path) as file:
        start = file.read(64)
        file.seek(0)
        with reporting_damage(path):
            if start.startswith(b"PK\x03\x04"):
                content = _read_archive(zipfile.ZipFile(file), path)
            elif start[_LENGTH_BYTES:].startswith(b"{"):
                content = _read_safetensors(path)
            elif start.startswith(b"\x80"):
                content = _read_legacy(file, path)
            else:
                raise _no_weights(start, path)
        yield content


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile, safetensors and torch each have their own kinds
        raise InputError(
            f"it is damaged or cut short ({str(error)[:100]})",
            path=path,
            remedy="Copy or download it again.",
        ) from error


def _no_weights(start: bytes, path: Path) -> InputError:
    if start.startswith(b"version https://git-lfs"):
        return InputError(
            "it is a Git LFS pointer, not the weights", path=path, remedy="Run `git lfs pull`."
        )
    return InputError(
        "it was written neither by torch.save nor by safetensors" if start else "it is empty",
        path=path,
        remedy="Name the weights themselves, unpacked if they came in an archive.",
    )


def _read_safetensors(path: Path) -> dict[str, StoredTensor]:
    file = safetensors.safe_open(path, "pt")
    names = file.keys()
    return {
        name: StoredTensor(tuple(file.get_slice(name).get_shape()), partial(file.get_tensor, name))
        for name in names
    }


def _read_archive(archive: zipfile.ZipFile, path: Path) -> Any:
    """The format since torch 1.6: `NAME/data.pkl`, and each storage as `NAME/data/KEY`."""
    names = archive.namelist()
    root = names[0].partition("/")[0]
    if f"{root}/data.pkl" not in names:
        raise _no_weights(b"PK", path)
    if f"{root}/byteorder" in names and archive.read(f"{root}/byteorder") != b"little":
        raise InputError(
            "it was saved on a big-endian machine", path=path, remedy="Save it on another one."
        )
    builders = _builders(lambda storage: archive.read(f"{root}/data/{storage.key}"), {})
    pickled = io.BytesIO(archive.read(f"{root}/data.pkl"))
    return load_pickle(pickled, path, keep_unknown=True, builders=builders)


def _read_legacy(file: IO[bytes], path: Path) -> Any:
    """Five pickles, of which the last lists the storages that follow it."""
    next_pickle = partial(load_pickle, file, path, keep_unknown=True)
    magic = next_pickle()
    if not isinstance(magic, int) or magic != _LEGACY_MAGIC:
        raise _no_weights(b"\x80", path)
    next_pickle(), next_pickle()  # the format's version, and the machine's integer sizes
    storages: dict[str, _Storage] = {}
    starts: dict[str, int] = {}

    def read(storage: _Storage) -> bytes:
        file.seek(starts[storage.key])
        return file.read(storage.size)

    content = next_pickle(builders=_builders(read, storages))
    keys = next_pickle()
    end = file.tell()
    for key in keys:
        starts[key] = end + _LENGTH_BYTES
        end = starts[key] + storages[key].size
    if end > path.stat().st_size:
        raise EOFError(f"it should have {end:,} bytes")
    return content


def _builders(
    read: Callable[[_Storage], bytes], storages: dict[str, _Storage]
) -> dict[str, Builder]:
    """Every storage that the pickle names is noted in `storages`."""

    def build_storage(reference: Opaque) -> _Storage | Opaque:
        if reference.arguments[0][0] != "storage":  # the legacy format also refers to source code
            return reference
        _, kind, key, _device, count, *_ = reference.arguments[0]
        dtype = _STORAGE_TYPES.get(kind.rpartition(".")[2].removesuffix("Storage"))
        if dtype is None:
            return reference
        return storages.setdefault(key, _Storage(key, dtype, max(count, 0) * dtype.itemsize))

    def build_tensor(call: Opaque) -> StoredTensor | Opaque:
        storage, offset, sizes, strides, *_ = call.arguments
        if not isinstance(storage, _Storage):
            return call
        shape = tuple(int(size) for size in sizes)
        if min(shape, default=1) <= 0 or math.prod(shape) * storage.dtype.itemsize > storage.size:
            # Empty or expanded, so no weight. Its shape must not decide the size of a model.
            return StoredTensor((0,), partial(torch.zeros, 0))

        def read_tensor() -> Tensor:
            values = torch.frombuffer(bytearray(read(storage)), dtype=storage.dtype)
            return values.as_strided(shape, strides, offset)

        return StoredTensor(shape, read_tensor)

    return {
        PERSISTENT: build_storage,
        "torch._utils._rebuild_tensor": build_tensor,
        "torch._utils._rebuild_tensor_v2": build_tensor,
        "torch._utils._rebuild_parameter": lambda call: call.arguments[0],
        "torch._utils._rebuild_parameter_with_state": lambda call: call.arguments[0],
    }
