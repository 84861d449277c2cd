"""The one cache: all that is kept on disk and can be made again, under one limit.

An entry is a file or a folder. It appears by rename, and all processes on a machine share it.
What was used longest ago goes first, and bulk before the rest: otherwise a corpus that streams
through would push out its own index. Failures to write are raised as `OSError`.
"""

import fcntl
import hashlib
import io
import math
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dalsegno.errors import DalsegnoError
from dalsegno.storage import PARTIAL_SUFFIX, cache_folder, partial_path, remove_folder

LIMIT_VARIABLE = "DALSEGNO_CACHE_GB"

_DEFAULT_GIGABYTES = "30"
_BULK = ("pieces", "features")
# What is not bulk is spared for as long as it takes at most this part of the limit.
_SPARED_RATIO = 0.5
# Making room frees a little more than is needed, so that the folder is seldom listed.
_KEPT_RATIO = 0.9
_BLOCK_BYTES = 4096
_ABANDONED_SECONDS = 3600
# A folder's files are opened one by one, so it stays for this long after it was handed out.
_FOLDER_IN_USE_SECONDS = 600


def cache_limit() -> int:
    """In bytes."""
    text = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_GIGABYTES
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return round(float(text) * 1e9)
    raise DalsegnoError(  # an InputError would pass for the fault of the item being read
        f"{LIMIT_VARIABLE} is {text!r}, which is not a number of gigabytes",
        remedy="Write it like 50 or 0.5.",
    )


@dataclass(frozen=True, slots=True)
class Entry:
    kind: str
    """Names its folder, such as `pieces` or `models`."""
    key: str
    """All that decides its content, the version of its format included."""

    @property
    def path(self) -> Path:
        return _path_under(os.environ.get("DALSEGNO_CACHE"), self.kind, self.key)

    def open(self) -> BinaryIO:
        """Raises `FileNotFoundError` if it is absent. An open entry outlives its eviction."""
        file = io.FileIO(self.path)
        _note_use(file.fileno())
        return file

    def read(self) -> bytes | None:
        with suppress(OSError), self.open() as file:
            return file.read()
        return None

    def read_part(self, offset: int, size: int, fill: Callable[[BinaryIO], object]) -> bytes:
        """If the entry is absent, `fill` writes it without `sync`, so check what is read."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)  # a file object costs as much as the read
        except FileNotFoundError:
            with self.open_or_write(fill, sync=False) as file:
                return os.pread(file.fileno(), size, offset)
        try:
            _note_use(descriptor)
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def write(self, fill: Callable[[BinaryIO], object], *, sync: bool = True) -> BinaryIO:
        """Replace it with what `fill` writes, and open it. Without `sync`, check what is read."""
        with self._replacing() as partial:
            with partial.open("wb") as file:
                fill(file)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            return io.FileIO(partial)

    def open_or_write(self, fill: Callable[[BinaryIO], object], *, sync: bool = True) -> BinaryIO:
        """Whoever comes second waits for the first, rather than do the work again."""
        with suppress(FileNotFoundError):
            return self.open()
        with _locked(f"{self.kind}-{self.path.name[:2]}"):
            with suppress(FileNotFoundError):
                return self.open()
            return self.write(fill, sync=sync)

    def append(self, content: bytes) -> None:
        """A kill may leave a part of `content`."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        _make_room(len(content))
        with self.path.open("ab", buffering=0) as file:
            file.write(content)

    def folder(self, fill: Callable[[Path], object]) -> Path:
        """The entry as a folder. If it is absent, `fill` is given an empty one to write."""
        if not self.path.is_dir():
            with _locked(f"{self.kind}-{self.path.name}"):
                if not self.path.is_dir():
                    with self._replacing() as partial:
                        partial.mkdir()
                        fill(partial)
        with suppress(OSError):
            os.utime(self.path)
        return self.path

    def forget(self) -> None:
        _remove(self.path)

    @contextmanager
    def _replacing(self) -> Iterator[Path]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_path(self.path)
        try:
            yield partial
            _make_room(_size(partial, partial.stat()))
            partial.replace(self.path)
        except BaseException:
            _remove(partial)
            raise


@contextmanager
def using_empty_cache() -> Iterator[None]:
    """For work that must neither depend on what is cached nor add to it."""
    before = os.environ.get("DALSEGNO_CACHE")
    with tempfile.TemporaryDirectory(prefix="dalsegno-") as folder:
        os.environ["DALSEGNO_CACHE"] = folder
        try:
            yield
        finally:
            del os.environ["DALSEGNO_CACHE"]
            if before is not None:
                os.environ["DALSEGNO_CACHE"] = before


def _note_use(descriptor: int) -> None:
    with suppress(OSError):  # another user's entry, or a cache that is read-only
        os.utime(descriptor)


def _root() -> Path:
    """A folder of its own, so that nothing else under `DALSEGNO_CACHE` is ever deleted."""
    return cache_folder() / "dalsegno-entries"


@lru_cache(maxsize=1024)
def _path_under(_chosen_folder: str | None, kind: str, key: str) -> Path:
    """Remembered, since building a path costs more than reading a small entry."""
    return _root() / kind / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]


class _Found(NamedTuple):
    used_at: float
    size: int
    path: Path
    is_bulk: bool
    is_in_use: bool


def _make_room(size: int) -> None:
    """Count new bytes, and evict if they do not fit. The new entry itself always stays."""
    limit = cache_limit()
    with _locked("total") as ledger:
        recorded = os.pread(ledger, 8, 0)
        total = int.from_bytes(recorded) + size
        if total > limit or not recorded:
            total = _evict(limit * _KEPT_RATIO - size, limit * _SPARED_RATIO) + size
        os.pwrite(ledger, total.to_bytes(8), 0)


def _evict(most: float, most_spared: float) -> int:
    """Delete entries until at most `most` bytes are left, and return how many are."""
    entries, spared = [], 0
    for found in sorted(_scan(), reverse=True):
        is_spared = not found.is_bulk and spared + found.size <= most_spared
        spared += found.size * is_spared
        entries.append((is_spared, found))
    total = sum(found.size for _, found in entries)
    for _, found in sorted(entries):
        if total > most and not found.is_in_use:
            _remove(found.path)
            total -= found.size
    return total


def _scan() -> Iterator[_Found]:
    for path in _root().glob("[!.]*/*"):
        with suppress(FileNotFoundError):
            status = path.lstat()
            age = time.time() - status.st_mtime
            if not path.name.endswith(PARTIAL_SUFFIX):
                is_in_use = stat.S_ISDIR(status.st_mode) and age < _FOLDER_IN_USE_SECONDS
                is_bulk = path.parent.name in _BULK
                yield _Found(status.st_mtime, _size(path, status), path, is_bulk, is_in_use)
            elif age > _ABANDONED_SECONDS:  # its writer was killed
                _remove(path)


def _size(path: Path, status: os.stat_result) -> int:
    if stat.S_ISDIR(status.st_mode):
        return sum(_size(each, each.lstat()) for each in path.iterdir())
    return max(status.st_size, _BLOCK_BYTES)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if not path.is_dir():
            path.unlink()
        elif path.name.endswith(PARTIAL_SUFFIX):
            shutil.rmtree(path)
        else:
            remove_folder(path)


@contextmanager
def _locked(name: str) -> Iterator[int]:
    """Keeps out other threads and processes. Yields the descriptor of the lock's file."""
    folder = _root() / ".locks"
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a worker forked meanwhile shares the descriptor
        os.close(descriptor)
