"""Keeps a second trainer out of a folder. The system releases the lock however its holder ends."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dalsegno.errors import InputError
from dalsegno.storage import PARTIAL_SUFFIX

logger = logging.getLogger(__name__)

_LOCK_FILE = ".lock"
# The workers of a killed trainer notice within a fraction of this, and let go of the lock.
_WAIT_SECONDS = 3.0


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(
            f"it cannot be written: {error.strerror}",
            path=folder,
            remedy="Choose an --out folder that you can write to.",
        ) from error
    try:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise InputError(
                    "another trainer is using it",
                    path=folder,
                    remedy="Wait for that one, stop it, or choose another --out.",
                )
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def is_locked(folder: Path) -> bool:
    try:
        with (folder / _LOCK_FILE).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False


def require_unclaimed(folder: Path, kind: str) -> None:
    """Refuse a folder that holds more than what a start that was killed at once leaves."""
    if not folder.exists():
        return
    if not folder.is_dir() or any(
        entry.name != _LOCK_FILE and not entry.match(f".*{PARTIAL_SUFFIX}")
        for entry in folder.iterdir()
    ):
        raise InputError(
            f"it is not empty, and it is not a {kind}",
            path=folder,
            remedy="Choose a new or empty folder for --out. Nothing was changed.",
        )


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:  # some cluster file systems are mounted without locks
        logger.warning("The folder cannot be locked (%s): start only one trainer on it.", error)
    return True
