"""Remembers what a pass over a whole audio file found, since each crop of it asks again."""

import hashlib
import io
import os
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from dalsegno.cache import Entry

_FORMAT_VERSION = 1
_KEY_BYTES = 1 << 12
_QUICKLY_SCANNED_BYTES = 1 << 20
_MOST_IN_MEMORY = 4096
_LARGEST_IN_MEMORY = 1 << 13

_remembered: dict[str, np.ndarray] = {}


def is_long(file: BinaryIO) -> bool:
    position = file.tell()
    size = file.seek(0, os.SEEK_END)
    file.seek(position)
    return size > _QUICKLY_SCANNED_BYTES


def remembered(subject: str, file: BinaryIO, scan: Callable[[], np.ndarray]) -> np.ndarray:
    """What `scan` gives, from memory or, for a long file, from the cache. `file` does not move."""
    position = file.tell()
    try:
        key = f"{_FORMAT_VERSION} {subject} {_sample_digest(file)}"
        if (found := _remembered.get(key)) is None:
            found = _cached(Entry("audio", key), scan) if is_long(file) else scan()
            if len(_remembered) >= _MOST_IN_MEMORY:
                _remembered.clear()
            if found.nbytes <= _LARGEST_IN_MEMORY:
                _remembered[key] = found
        return found
    finally:
        file.seek(position)


def _cached(entry: Entry, scan: Callable[[], np.ndarray]) -> np.ndarray:
    with suppress(ValueError, EOFError):
        return np.load(io.BytesIO(entry.read() or b""), allow_pickle=False)
    found = scan()
    with suppress(OSError):
        entry.write(lambda file: np.save(file, found)).close()
    return found


def _sample_digest(file: BinaryIO) -> str:
    size = file.seek(0, os.SEEK_END)
    digest = hashlib.sha256(str(size).encode())
    for start in (0, size // 2, max(size - _KEY_BYTES, 0)):
        file.seek(start)
        digest.update(file.read(_KEY_BYTES))
    return digest.hexdigest()
