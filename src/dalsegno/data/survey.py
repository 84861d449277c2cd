"""Opens a split's files, to learn which can be used, how long they are and what they hold.

Each file is inspected once, and the result is remembered until the file changes.
"""

import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from dalsegno import stores
from dalsegno.cache import Entry
from dalsegno.data.item import digest_stream
from dalsegno.data.kind import Kind, Notes, stamp_of
from dalsegno.data.manifest import Batch, Manifest, column, problem_text, with_columns
from dalsegno.errors import InputError
from dalsegno.media.text import from_storable
from dalsegno.stores.blob import Blob

logger = logging.getLogger(__name__)

Inspected = dict[str, Any] | InputError

_FORMAT_VERSION = 2
_FILES_AT_ONCE = 256
_MOST_THREADS = 16
_REPORT_EVERY_SECONDS = 30
_MOST_WARNINGS = 10
_ROUNDING_SECONDS = 1.0


class Part(NamedTuple):
    start: float | None
    end: float | None
    counts_frames: bool | None
    channel: int | None


def survey(manifest: Manifest, kind: Kind, notes: Notes) -> Manifest:
    """With each item's digest, stamp and true length, or else its problem."""
    is_open = manifest.among("problem", [None]) & manifest.among("digest", [None])
    inspected = _inspect_files(manifest.where(is_open).distinct("file").to_pylist(), kind, notes)
    warnings: dict[str, str] = {}
    surveyed = manifest.map(lambda batch: _surveyed(batch, inspected, warnings))
    for file, warning in list(warnings.items())[:_MOST_WARNINGS]:
        notes.warn(f"{file}: {warning}")
    if len(warnings) > _MOST_WARNINGS:
        notes.warn(f"There are such warnings for {len(warnings) - _MOST_WARNINGS:,} more files.")
    return surveyed


def cut(part: Part, facts: Mapping[str, Any], file: str) -> tuple[Part, int, int]:
    """The part as the file allows it, with its first frame and its end. It has no `start` if
    it is the whole file, and no `channel` if the file has one."""
    start, end, counts_frames, channel = part
    frames, rate, channels = facts["frames"], facts["rate"], facts.get("channels", 1)
    if channel is not None and channel >= max(channels, 2):  # a lone channel is called 0 or 1
        cause = f"it takes channel {channel} of {_base(file)}, which has {channels}"
        raise InputError(cause, remedy="Count channels from 0.")
    channel = channel if channels > 1 else None
    if start is None:
        return Part(None, None, None, channel), 0, frames
    if counts_frames:
        start, end = start / rate, end and end / rate
    seconds = frames / rate
    first, last = (round(min(each, seconds) * rate) for each in (start, end or seconds))
    # Lists round their times, so an end a little past the file's is ordinary.
    if last <= first or (end or 0) > 2 * seconds + _ROUNDING_SECONDS:
        span = (
            f"from {start:g} s holds nothing"
            if last <= first
            else f"up to {end:g} s goes far past the end"
        )
        raise InputError(
            f"the part {span} of {_base(file)}, which lasts {seconds:g} s",
            remedy="Check that the times are in seconds and belong to this file. "
            "If the files are cut already, rename the start and end columns.",
        )
    if last - first == frames:
        start = end = None
    return Part(start, end, None, channel), first, last


def _surveyed(batch: Batch, inspected: Mapping[str, Inspected], warnings: dict[str, str]) -> Batch:
    names = (*Part._fields, "frames", "rate", "digest", "decoded", "stamp", "problem")

    def surveyed(number: int, file: str, row: tuple[Any, ...]) -> tuple[Any, ...]:
        part, (_, _, digest, _, _, problem) = Part(*row[:4]), row[4:]
        if digest or problem:
            return row
        if isinstance(facts := inspected[file], InputError):
            return (*row[:-1], problem_text(facts))
        first, last = 0, facts.get("frames")
        if facts.get("rate") and (part.start is not None or part.channel is not None):
            try:
                part, first, last = cut(part, facts, file)
            except InputError as error:
                item = Manifest([batch])[number]
                return (*row[:-1], problem_text(item.error(error.cause, error.remedy or "")))
        if facts.get("warning") and part.channel is None:
            warnings[file] = facts["warning"]
        content = facts["digest"], facts.get("decoded"), facts["stamp"]
        return (*part, last and last - first, facts.get("rate"), *content, None)

    rows = zip(*(column(batch, name).to_pylist() for name in names), strict=True)
    columns = zip(*map(surveyed, count(), batch["file"].to_pylist(), rows), strict=True)
    return with_columns(batch, **dict(zip(names, map(list, columns), strict=True)))


def _base(file: str) -> str:
    return file.rpartition("/")[2]


def _inspect_files(files: Sequence[str], kind: Kind, notes: Notes) -> dict[str, Inspected]:
    """What `kind.inspect` says of each file, with its `digest` and `stamp`, or its problem."""
    if not files:
        return {}
    log = _Log(kind.name, os.path.commonpath([min(files), max(files)]))
    notes.stamps.update(stamps := {file: stamp_of(file) for file in files})
    found: dict[str, Inspected] = {
        file: facts for file, facts in log.entries.items() if facts["stamp"] == stamps.get(file, 0)
    }
    if new := [file for file in files if file not in found]:
        logger.info("Indexing %s files.", f"{len(new):,}")
    reported_at = time.monotonic()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for start in range(0, len(new), _FILES_AT_ONCE):
            chunk = new[start : start + _FILES_AT_ONCE]
            found |= zip(chunk, pool.map(lambda file: _inspect(file, kind), chunk), strict=True)
            log.add({file: facts for file in chunk if isinstance(facts := found[file], dict)})
            if time.monotonic() - reported_at > _REPORT_EVERY_SECONDS:
                logger.info("Indexed %s of %s files.", f"{start + len(chunk):,}", f"{len(new):,}")
                reported_at = time.monotonic()
    return found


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
        lines = (self._entry.read() or b"").splitlines()[1:]
        for line in lines:
            with suppress(ValueError, TypeError):  # torn by a kill
                file, facts = json.loads(line)
                self.entries[file] = facts
        if len(lines) > 2 * len(self.entries):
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
