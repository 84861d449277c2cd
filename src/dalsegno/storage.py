"""Writes that survive a kill or a power cut, retried reads, digests, and versioned JSON."""

import errno
import hashlib
import json
import logging
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from dalsegno.errors import DalsegnoError, InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Bytes = bytes | memoryview

PARTIAL_SUFFIX = ".partial"
READ_PAUSES: tuple[float, ...] = (0.1, 0.5, 2, 5)
FINAL_ERRORS = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
"""No retry mends these."""

_REMOVED_SUFFIX = f".removed{PARTIAL_SUFFIX}"
_LONGEST_LINE = 1 << 16
_CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_FULL = (errno.ENOSPC, errno.EDQUOT)
_PROBE_BYTES = 1 << 18


class Damaged(InputError):
    """A stored file is missing, cut short or altered."""


class Unreadable(DalsegnoError):
    """The file system keeps failing. That says nothing about what the file holds."""


def retry(
    read: Callable[[], T],
    path: Path | str,
    pauses: Sequence[float],
    *,
    is_final: Callable[[Exception], bool],
    failure: type[DalsegnoError],
    remedy: str,
) -> T:
    """`read()`, tried again after each pause. An error that `is_final` is raised as it is."""
    waits = iter(pauses)
    while True:
        try:
            return read()
        except Exception as error:  # each store's client has errors of its own
            if is_final(error):
                raise
            reason, pause = describe_failure(error), next(waits, None)
            if pause is None:
                cause = f"it could not be read in {len(pauses) + 1} tries ({reason})"
                raise failure(cause, path=path, remedy=remedy) from error
            logger.warning("%s could not be read (%s). Trying again in %g s.", path, reason, pause)
            time.sleep(pause)


def describe_failure(error: BaseException) -> str:
    stated = getattr(error, "cause", None) or getattr(error, "strerror", None)
    return stated or str(error) or type(error).__name__


def read_patiently(read: Callable[[Path], T], path: Path) -> T:
    """`read(path)`, tried again after errors that pass, such as NFS's stale file handles."""
    return retry(
        lambda: read(path),
        path,
        READ_PAUSES,
        is_final=lambda error: isinstance(error, FINAL_ERRORS) or not isinstance(error, OSError),
        failure=Unreadable,
        remedy="Give the same command when the file system works again. If the file is lost for "
        "good, delete it.",
    )


def cache_folder() -> Path:
    """Where indexes and cached features live. Everything in it can be rebuilt."""
    chosen = os.environ.get("DALSEGNO_CACHE")
    return Path(chosen) if chosen else platformdirs.user_cache_path("dalsegno")


def file_error(error: OSError, path: Path | None = None, remedy: str = "") -> DalsegnoError:
    """For users. `path` is what was being written, as a failed write names no file."""
    cause = error.strerror or str(error)
    if error.errno in _FULL:
        cause, remedy = f"the disk is full ({cause})", f"Free some space there. {remedy}".strip()
    return DalsegnoError(cause, path=path or error.filename, remedy=remedy or None)


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Around the writing of `path`, by any library. A full disk gives an `OSError` that names it.

    libsndfile, NumPy and safetensors have errors of their own for it, so the disk is asked.
    """
    try:
        yield
    except Exception as error:
        number = error.errno if isinstance(error, OSError) else None
        if number not in _FULL:
            number = _error_of_a_write(path if path.is_dir() else path.parent)
        if number in _FULL:
            raise OSError(number, os.strerror(number), os.fspath(path)) from error
        raise


def _error_of_a_write(folder: Path) -> int | None:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        return error.errno
    return None


def write_synced(path: Path, content: Bytes | Iterator[Bytes]) -> None:
    """Content that comes in chunks need never be in memory whole."""
    with path.open("wb") as file:
        file.writelines(content if isinstance(content, Iterator) else [content])
        file.flush()
        os.fsync(file.fileno())


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Make the folder's renames and new entries durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:  # some shared file systems sync only files
            raise
    finally:
        os.close(descriptor)


def partial_path(path: Path) -> Path:
    """A fresh hidden name beside `path`, for work that is not complete yet."""
    return path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")


def write_atomically(path: Path, content: bytes) -> None:
    """Afterwards `path` holds either all of `content` or what it held before."""
    with replacing(path) as partial:
        write_synced(partial, content)
    sync_folder(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden file to write. It becomes `path` when the block ends without error."""
    partial = partial_path(path)
    try:
        with naming_full_disk(path):
            yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_folder(folder: Path) -> None:
    """Delete a folder so that a kill never leaves half of it under its own name.

    NFS keeps a file that somebody has open. What stays behind is hidden, and goes the next time.
    """
    if folder.exists():
        folder.rename(folder.with_name(f".{uuid.uuid4().hex}{_REMOVED_SUFFIX}"))
        for removed in folder.parent.glob(f".*{_REMOVED_SUFFIX}"):
            shutil.rmtree(removed, ignore_errors=True)


def commit_folder(partial: Path, folder: Path) -> None:
    """Give a completely written folder its real name."""
    sync_folder(partial)
    remove_folder(folder)
    partial.rename(folder)
    sync_folder(folder.parent)


@contextmanager
def building_folder(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill. It replaces `folder` when the block ends without error.

    An empty `folder` is filled instead: it may be a mount point, or the one that a shell is in.
    """
    is_empty = folder.is_dir() and not any(folder.iterdir())
    partial = partial_path(folder / "content" if is_empty else folder)
    partial.mkdir(parents=True)
    try:
        with naming_full_disk(folder):
            yield partial
        if is_empty:
            for entry in partial.iterdir():
                entry.rename(folder / entry.name)
        else:
            commit_folder(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left in `folder`."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()


def drop_torn_line(path: Path) -> None:
    """Cut a log back to its last complete line, so that the next one starts clean."""
    with suppress(FileNotFoundError), path.open("rb+") as file:
        size = file.seek(0, os.SEEK_END)
        start = file.seek(max(size - _LONGEST_LINE, 0))
        file.truncate(start + file.read().rfind(b"\n") + 1)


def require_unused(folder: Path) -> None:
    """Refuse an output folder that already holds something."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            "it already exists and is not an empty folder",
            path=folder,
            remedy="Choose another --out. Nothing was changed.",
        )


def digest_bytes(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


class Digesting(Iterator[Bytes]):
    """Passes chunks on. After the last, `hexdigest` is what `digest_file` would give."""

    def __init__(self, chunks: Iterable[Bytes]) -> None:
        self._chunks, self._digest = iter(chunks), hashlib.sha256()
        self.hexdigest = self._digest.hexdigest

    def __next__(self) -> Bytes:
        chunk = next(self._chunks)
        self._digest.update(chunk)
        return chunk


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_json(value: Any) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True).encode())


def versioned_json(content: Mapping[str, Any], version: int) -> bytes:
    return json.dumps({"format_version": version, **content}, indent=2).encode() + b"\n"


class LaterFormat(InputError):
    """The file is not damaged: a later release wrote it."""


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    """Read what `versioned_json` wrote, refusing a format from a later release."""
    try:
        return parse_versioned_json(read_patiently(Path.read_bytes, path), path, version)
    except OSError as error:
        raise _not_json(path, error) from error


def parse_versioned_json(text: bytes, path: Path | str, version: int) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _not_json(path, error) from error
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise InputError(
            "it has no format version, so Dalsegno did not write it",
            path=path,
            remedy="Check that you named the right folder.",
        )
    if found > version:
        raise LaterFormat(
            f"it has format version {found}, and this release reads up to {version}",
            path=path,
            remedy="Upgrade Dalsegno.",
        )
    return content


def _not_json(path: Path | str, error: Exception) -> InputError:
    return Damaged(f"it cannot be read: {error}", path=path, remedy="Restore it from a copy.")
