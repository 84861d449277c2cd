"""Caches what frozen networks compute from data files.

A hit equals a miss: each entry is computed alone, in fp32, and is returned as it is stored.
"""

import hashlib
import logging
from collections.abc import Callable, Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from dalsegno.cache import Entry
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class FeatureCache:
    """Tensors by key. It adds at most `gigabytes` to the cache, and with 0 it is off."""

    def __init__(self, settings: Any, device: torch.device, *, gigabytes: float) -> None:
        """`settings` is JSON for all else that decides the values, such as the weights' hash."""
        self._device = device
        self._is_on = gigabytes > 0
        self._room = gigabytes * 1e9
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
        if len(content) <= self._room:
            self._store(key, hashlib.sha256(content).digest() + content)
        return _tensors(content)

    def find(self, key: Any) -> dict[str, Tensor] | None:
        """What is stored under `key`, if anything. It needs no device, so a worker may ask."""
        stored = (self._is_on and self._entry(key).read()) or b""
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return _tensors(content) if hashlib.sha256(content).digest() == checksum else None

    def _entry(self, key: Any) -> Entry:
        return Entry("features", digest_json([self._namespace, key]))

    def _compute(self, compute: Callable[[], Mapping[str, Tensor]]) -> bytes:
        devices = [self._device] if self._device.type == "cuda" else []
        with (
            torch.no_grad(),
            torch.autocast(self._device.type, enabled=False),
            torch.random.fork_rng(devices),  # a miss must not use up the step's random numbers
        ):
            tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
        return safetensors.torch.save(tensors)

    def _store(self, key: Any, stored: bytes) -> None:
        self._room -= len(stored)
        try:
            self._entry(key).write(lambda file: file.write(stored), sync=False).close()
        except OSError as error:
            logger.warning("Features are no longer cached: %s. See DALSEGNO_CACHE.", error)
            self._room = 0


def _tensors(content: bytes) -> dict[str, Tensor]:
    # Copies are aligned like any other tensor, which keeps rounding the same.
    return {name: tensor.clone() for name, tensor in safetensors.torch.load(content).items()}
