"""A folder of fetched pieces, bounded in size and shared by every process on the machine."""

import fcntl
import hashlib
import io
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from dalsegno.data.stores import DataUnavailable
from dalsegno.storage import cache_folder, replacing

LIMIT_VARIABLE = "DALSEGNO_CACHE_GB"

_DEFAULT_GIGABYTES = "10"
# Making room frees a little more than is needed, so that the folder is seldom listed.
_KEPT_SHARE = 0.9
_ABANDONED_SECONDS = 3600


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return round(float(text) * 1e9)
    raise DataUnavailable(  # an InputError would pass for the fault of the item being read
        f"{LIMIT_VARIABLE} is {text!r}, which is not a number of gigabytes",
        remedy="Write it like 50 or 0.5.",
    )


def open_cached(key: str, fill: Callable[[BinaryIO], object]) -> BinaryIO:
    """The entry for `key`, which `fill` writes if it is absent. An open entry outlives eviction."""
    entry = _entry(key)
    with suppress(FileNotFoundError):
        return _use(entry)
    with writing_to_cache():
        entry.parent.mkdir(parents=True, exist_ok=True)
    # Whoever comes second waits for the first, rather than fetch the piece again.
    with locked(f"{entry.name[:2]}.lock"):
        with suppress(FileNotFoundError):
            return _use(entry)
        with writing_to_cache(), replacing(entry) as partial:
            with partial.open("wb") as file:
                fill(file)
                size = file.tell()
            _make_room(size, entry.parent)
            return io.FileIO(partial)


def is_cached(key: str) -> bool:
    return _entry(key).exists()


def forget(key: str) -> None:
    _entry(key).unlink(missing_ok=True)


def _entry(key: str) -> Path:
    return _entry_under(os.environ.get("DALSEGNO_CACHE"), key)


@lru_cache(maxsize=1024)
def _entry_under(_chosen_folder: str | None, key: str) -> Path:
    """Remembered, since building a path costs more than reading a cached item."""
    return cache_folder() / "pieces" / hashlib.sha256(key.encode()).hexdigest()[:40]


def _use(entry: Path) -> BinaryIO:
    file = io.FileIO(entry)
    with suppress(PermissionError):  # another user's entry
        os.utime(file.fileno())
    return file


def _make_room(size: int, folder: Path) -> None:
    """Count a new entry, and evict those that were used longest ago if it does not fit."""
    limit = cache_limit()
    with locked("total") as ledger:
        recorded = os.pread(ledger, 8, 0)
        total = int.from_bytes(recorded) + size
        if total > limit or not recorded:
            total = _evict(folder, limit * _KEPT_SHARE - size) + size
        os.pwrite(ledger, total.to_bytes(8), 0)


def _evict(folder: Path, most: float) -> int:
    """Delete entries until at most `most` bytes are left, and return how many are."""
    entries = []
    for found in os.scandir(folder):
        with suppress(FileNotFoundError):
            status = found.stat()
            if not found.name.startswith("."):
                entries.append((status.st_mtime_ns, status.st_size, found.path))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:  # its writer was killed
                Path(found.path).unlink()
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total <= most:
            break
        Path(path).unlink(missing_ok=True)
        total -= size
    return total


@contextmanager
def locked(name: str) -> Iterator[int]:
    """Keeps out other threads and processes. Yields the descriptor of the lock's file."""
    with writing_to_cache():
        folder = cache_folder() / "locks"
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a worker forked meanwhile shares the descriptor
        os.close(descriptor)


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataUnavailable(
            f"the cache cannot be written: {error.strerror or error}",
            path=cache_folder(),
            remedy=f"Set DALSEGNO_CACHE to a folder with room, or lower {LIMIT_VARIABLE}.",
        ) from error
