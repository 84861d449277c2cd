"""Inspects each data file once, and remembers the result until the file changes."""

import json
import logging
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.storage import cache_folder, digest_file, digest_json, write_atomically

logger = logging.getLogger(__name__)

Facts = dict[str, Any]

_FORMAT_VERSION = 1
_SAVE_EVERY_SECONDS = 30
_FILES_AT_ONCE = 256
_MOST_THREADS = 16


def index_files(
    paths: Sequence[Path], inspect: Callable[[Path], Facts], *, kind: str, problems: Problems
) -> dict[Path, Facts]:
    """What `inspect` says of each usable file, plus the `digest` of its content.

    `inspect` reads a whole file and returns JSON, or raises an `InputError`, which goes to
    `problems`. `kind` names it in the cache: change that when its output changes.
    """
    if not paths:
        return {}
    names = {path: str(path.absolute()) for path in paths}
    # What all names share is what the first and the last share.
    index = _Index(kind, os.path.commonpath([min(names.values()), max(names.values())]))
    stamps = {name: _stamp(name) for name in names.values()}
    stale = [path for path, name in names.items() if not index.holds(name, stamps[name])]
    if stale:
        logger.info("Indexing %s files.", f"{len(stale):,}")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for start in range(0, len(stale), _FILES_AT_ONCE):
            chunk = stale[start : start + _FILES_AT_ONCE]
            for path, job in [(path, pool.submit(_inspect, path, inspect)) for path in chunk]:
                name = names[path]
                index.entries.pop(name, None)
                with problems.noting():
                    index.entries[name] = {"stamp": stamps[name], "facts": job.result()}
            if time.monotonic() - index.saved_at > _SAVE_EVERY_SECONDS:
                logger.info("Indexed %s of %s files.", f"{start + len(chunk):,}", f"{len(stale):,}")
                index.save()
    if stale:
        index.save()
    entries = index.entries
    return {path: entries[name]["facts"] for path, name in names.items() if name in entries}


def _inspect(path: Path, inspect: Callable[[Path], Facts]) -> Facts:
    try:
        return {"digest": digest_file(path), **inspect(path)}
    except OSError as error:
        raise InputError(
            f"it cannot be read: {error.strerror or error}",
            path=path,
            remedy="Check that the file exists and that you may read it.",
        ) from error


def _stamp(name: str) -> list[int] | None:
    try:
        status = os.stat(name)  # noqa: PTH116 (a Path would cost as much again)
    except OSError:
        return None
    # The change time also moves when a tool restores the modification time.
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class _Index:
    def __init__(self, kind: str, folder: str) -> None:
        name = digest_json([_FORMAT_VERSION, kind, folder])[:32]
        self.path = cache_folder() / "index" / f"{name}.json"
        self.saved_at = time.monotonic()
        self.entries: dict[str, Any]
        try:
            self.entries = json.loads(self.path.read_bytes())
        except (OSError, ValueError):
            self.entries = {}

    def holds(self, name: str, stamp: list[int] | None) -> bool:
        return name in self.entries and self.entries[name]["stamp"] == stamp

    def save(self) -> None:
        self.saved_at = time.monotonic()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, json.dumps(self.entries).encode())
        except OSError as error:
            logger.warning(
                "The index cannot be saved (%s). Set DALSEGNO_CACHE to a writable folder.", error
            )
