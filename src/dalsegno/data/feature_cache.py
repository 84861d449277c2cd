"""A disk cache for what frozen networks compute from data files.

A hit equals a miss: each entry is computed alone, in fp32, and is returned as it is stored.
Entries appear by rename and carry a checksum, so kills and other processes do no harm.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from dalsegno.storage import cache_folder, digest_json, replacing

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SHARE_LEFT_AFTER_EVICTION = 0.8
# Other processes write too, so the size is measured again after writing this share of the limit.
_SHARE_BETWEEN_MEASUREMENTS = 0.05


class FeatureCache:
    """Tensors by key. When all caches together pass the limit, the least recently used go."""

    def __init__(self, settings: Any, device: torch.device, *, gigabytes: float) -> None:
        """`settings` is JSON for all else that decides the values, such as the weights' hash."""
        self._device = device
        self._limit = int(gigabytes * 1e9)
        self._root = cache_folder() / "features"
        self._room = 0.0
        if device.type == "cuda":
            backends: Any = torch.backends
            kernels = (backends.cuda.matmul, backends.cudnn.conv)
            tf32 = [each.fp32_precision == "tf32" for each in kernels]
            arithmetic = [torch.cuda.get_device_name(device), *tf32]
        else:
            arithmetic = [torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()]
        self._namespace = [_FORMAT_VERSION, settings, device.type, arithmetic, torch.__version__]

    def get(self, key: Any, compute: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
        """The CPU tensors stored under `key` (JSON, such as a file's digest), or else computed.

        `compute` chooses the stored types, for example by ending in `.half()`.
        """
        if (stored := self.find(key)) is not None:
            return stored
        content = self._compute(compute)
        if self._limit:
            self._store(self._path(key), hashlib.sha256(content).digest() + content)
        return _tensors(content)

    def find(self, key: Any) -> dict[str, Tensor] | None:
        """What is stored under `key`, if anything. It needs no device, so a worker may ask."""
        content = _read_entry(self._path(key)) if self._limit else None
        return None if content is None else _tensors(content)

    def _path(self, key: Any) -> Path:
        name = digest_json([self._namespace, key])
        return self._root / name[:2] / name

    def _compute(self, compute: Callable[[], Mapping[str, Tensor]]) -> bytes:
        devices = [self._device] if self._device.type == "cuda" else []
        with (
            torch.no_grad(),
            torch.autocast(self._device.type, enabled=False),
            torch.random.fork_rng(devices),  # a miss must not use up the step's random numbers
        ):
            tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
        return safetensors.torch.save(tensors)

    def _store(self, path: Path, entry: bytes) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(entry)
        except FileNotFoundError:  # evicted by another process
            return
        except OSError as error:
            logger.warning("Features are no longer cached: %s. See DALSEGNO_CACHE.", error)
            self._limit = 0
            return
        self._room -= len(entry)
        if self._room < 0:
            self._room = min(self._limit - self._evict(), self._limit * _SHARE_BETWEEN_MEASUREMENTS)

    def _evict(self) -> int:
        """Bring the cache within its limit, and return its size."""
        entries = []
        for path in self._root.glob("*/*"):  # with what killed writers left
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        size = sum(entry_size for _, entry_size, _ in entries)
        if size > self._limit:
            for _, entry_size, path in sorted(entries):
                if size <= self._limit * _SHARE_LEFT_AFTER_EVICTION:
                    break
                with suppress(OSError):
                    path.unlink()
                size -= entry_size
        return size


def _tensors(content: bytes) -> dict[str, Tensor]:
    # Copies are aligned like any other tensor, which keeps rounding the same.
    return {name: tensor.clone() for name, tensor in safetensors.torch.load(content).items()}


def _read_entry(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None
