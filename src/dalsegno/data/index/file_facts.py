"""Inspects each data file once, and remembers the result until the file changes."""

import io
import json
import logging
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from dalsegno.cache import Entry
from dalsegno.data import stores
from dalsegno.data.blob import Blob
from dalsegno.data.item import digest_stream
from dalsegno.data.kind import Kind, Notes, stamp_of
from dalsegno.errors import InputError
from dalsegno.media.text import from_storable

logger = logging.getLogger(__name__)

Inspected = dict[str, Any] | InputError

_FORMAT_VERSION = 2
_FILES_AT_ONCE = 256
_MOST_THREADS = 16
_REPORT_EVERY_SECONDS = 30


def inspect_files(files: Sequence[str], kind: Kind, notes: Notes) -> dict[str, Inspected]:
    """What `kind.inspect` says of each file, with its `digest` and `stamp`, or its problem."""
    if not files:
        return {}
    log = _Log(kind.name, os.path.commonpath([min(files), max(files)]))
    found: dict[str, Inspected] = {}
    for file in files:
        notes.stamps[file] = stamp = stamp_of(file)
        if (facts := log.entries.get(file)) and facts["stamp"] == stamp:
            found[file] = facts
    for chunk in _inspected([file for file in files if file not in found], kind):
        log.add({file: facts for file, facts in chunk.items() if isinstance(facts, dict)})
        found.update(chunk)
    return found


def _inspected(files: list[str], kind: Kind) -> Iterator[dict[str, Inspected]]:
    if files:
        logger.info("Indexing %s files.", f"{len(files):,}")
    reported_at = time.monotonic()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for start in range(0, len(files), _FILES_AT_ONCE):
            chunk = files[start : start + _FILES_AT_ONCE]
            yield dict(zip(chunk, pool.map(lambda file: _inspect(file, kind), chunk), strict=True))
            if time.monotonic() - reported_at > _REPORT_EVERY_SECONDS:
                logger.info("Indexed %s of %s files.", f"{start + len(chunk):,}", f"{len(files):,}")
                reported_at = time.monotonic()


def _inspect(file: str, kind: Kind) -> Inspected:
    stamp = stamp_of(file := from_storable(file))
    try:
        with Blob(file).open() as opened:
            digest = digest_stream(opened)
            opened.seek(0)
            return {**kind.inspect(opened), "digest": digest, "stamp": stamp}
    except OSError as error:
        return stores.unreadable(file, error)
    except InputError as problem:
        return problem


class _Log:
    """A line for each file. It is only added to, until most of its lines are out of date."""

    def __init__(self, kind: str, folder: str) -> None:
        self._entry = Entry("files", f"{_FORMAT_VERSION} {kind} {folder}")
        self._is_writable = True
        self.entries: dict[str, dict[str, Any]] = {}
        count = 0
        with suppress(OSError), io.BufferedReader(self._entry.open()) as lines:
            for line in filter(bytes.strip, lines):
                count += 1
                with suppress(ValueError, TypeError):  # torn by a kill
                    file, facts = json.loads(line)
                    self.entries[file] = facts
        if count > 2 * len(self.entries):
            with suppress(OSError):
                self._entry.write(lambda file: file.write(_as_lines(self.entries))).close()

    def add(self, entries: dict[str, dict[str, Any]]) -> None:
        if not self._is_writable:
            return
        try:
            self._entry.append(_as_lines(entries))
        except OSError as error:
            self._is_writable = False
            logger.warning(
                "The index cannot be saved (%s). Set DALSEGNO_CACHE to a writable folder.", error
            )


def _as_lines(entries: dict[str, dict[str, Any]]) -> bytes:
    return "".join(f"\n{json.dumps(entry)}" for entry in entries.items()).encode()
