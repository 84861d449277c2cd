"""Opens a split's files, to learn which can be used, how long they are and what they hold.

Each file is inspected once, and the result is remembered until the file changes.
"""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from dalsegno import stores
from dalsegno.cache import Entry
from dalsegno.data.item import digest_stream
from dalsegno.data.kind import Kind, Notes, etag_of
from dalsegno.data.manifest import Manifest, RecordBatch, column, problem_text, with_columns
from dalsegno.data.sharing import writing_if_possible
from dalsegno.errors import InputError
from dalsegno.media.text import from_storable
from dalsegno.messages import ProgressTimer
from dalsegno.stores.blob import Blob

logger = logging.getLogger(__name__)

Inspected = dict[str, Any] | InputError

_FORMAT_VERSION = 3
_FILES_AT_ONCE = 256
_MOST_THREADS = 16
_MOST_WARNINGS = 10
_ROUNDING_SECONDS = 1.0


class Segment(NamedTuple):
    start: float | None
    end: float | None
    counts_frames: bool | None
    channel: int | None


def scan(manifest: Manifest, kind: Kind, notes: Notes) -> Manifest:
    """With each item's digest, etag and true length, or else its problem."""
    is_open = manifest.among("problem", [None]) & manifest.among("digest", [None])
    inspected = _inspect_files(manifest.where(is_open).distinct("file").to_pylist(), kind, notes)
    warnings: dict[str, str] = {}
    scanned = manifest.map(lambda batch: _scanned(batch, inspected, warnings))
    for file, warning in list(warnings.items())[:_MOST_WARNINGS]:
        notes.warn(f"{file}: {warning}")
    if len(warnings) > _MOST_WARNINGS:
        notes.warn(f"There are such warnings for {len(warnings) - _MOST_WARNINGS:,} more files.")
    return scanned


def cut(part: Segment, metadata: Mapping[str, Any], file: str) -> tuple[Segment, int, int]:
    """The part as the file allows it, with its first frame and its end. It has no `start` if
    it is the whole file, and no `channel` if the file has one."""
    (start, end, counts_frames, channel), name = part, file.rpartition("/")[2]
    frames, rate, channels = metadata["frames"], metadata["rate"], metadata.get("channels", 1)
    if channel is not None and channel >= max(channels, 2):  # a lone channel is called 0 or 1
        cause = f"it takes channel {channel} of {name}, which has {channels}"
        raise InputError(cause, remedy="Count channels from 0.")
    channel = channel if channels > 1 else None
    if start is None:
        return Segment(None, None, None, channel), 0, frames
    if counts_frames:
        start, end = start / rate, end and end / rate
    seconds = frames / rate
    first, last = (round(min(each, seconds) * rate) for each in (start, end or seconds))
    # Lists round their times, so an end a little past the file's is ordinary.
    if last <= first or (end or 0) > 2 * seconds + _ROUNDING_SECONDS:
        span = f"from {start:g} s holds nothing"
        span = span if last <= first else f"up to {end:g} s goes far past the end"
        raise InputError(
            f"the part {span} of {name}, which lasts {seconds:g} s",
            remedy="Check that the times are in seconds and belong to this file. "
            "If the files are cut already, rename the start and end columns.",
        )
    if last - first == frames:
        start = end = None
    return Segment(start, end, None, channel), first, last


def _scanned(
    batch: RecordBatch, inspected: Mapping[str, Inspected], warnings: dict[str, str]
) -> RecordBatch:
    names = (*Segment._fields, "frames", "rate", "digest", "decoded", "etag", "problem")

    def scanned(number: int, file: str, row: tuple[Any, ...]) -> tuple[Any, ...]:
        part, (_, _, digest, _, _, problem) = Segment(*row[:4]), row[4:]
        if digest or problem:
            return row
        if isinstance(metadata := inspected[file], InputError):
            return (*row[:-1], problem_text(metadata))
        first, last = 0, metadata.get("frames")
        if metadata.get("rate") and (part.start is not None or part.channel is not None):
            try:
                part, first, last = cut(part, metadata, file)
            except InputError as error:
                return (*row[:-1], problem_text(Manifest([batch])[number].located(error)))
        if metadata.get("warning") and part.channel is None:
            warnings[file] = metadata["warning"]
        content = metadata["digest"], metadata.get("decoded"), metadata["etag"]
        return (*part, last and last - first, metadata.get("rate"), *content, None)

    rows = zip(*(column(batch, name).to_pylist() for name in names), strict=True)
    columns = zip(*map(scanned, count(), batch["file"].to_pylist(), rows), strict=True)
    return with_columns(batch, **dict(zip(names, map(list, columns), strict=True)))


def _inspect_files(files: Sequence[str], kind: Kind, notes: Notes) -> dict[str, Inspected]:
    """What `kind.inspect` says of each file, with its `digest` and `etag`, or its problem."""
    if not files:
        return {}
    folder = os.path.commonpath([min(files), max(files)])
    log = Entry("files", f"{_FORMAT_VERSION} {kind.name} {folder}")
    notes.etags.update(etags := {file: etag_of(file) for file in files})
    found = {file: x for file, x in _read_log(log).items() if x["etag"] == etags.get(file, 0)}
    if new := [file for file in files if file not in found]:
        logger.info("Indexing %s files.", f"{len(new):,}")
    timer = ProgressTimer()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for start in range(0, len(new), _FILES_AT_ONCE):
            chunk = new[start : start + _FILES_AT_ONCE]
            found |= zip(chunk, pool.map(lambda file: _inspect(file, kind), chunk), strict=True)
            with writing_if_possible():
                log.append(_as_lines({x: found[x] for x in chunk if isinstance(found[x], dict)}))
            if timer.is_due():
                logger.info("Indexed %s of %s files.", f"{start + len(chunk):,}", f"{len(new):,}")
    return found


def _inspect(file: str, kind: Kind) -> Inspected:
    etag = etag_of(file := from_storable(file))
    try:
        with Blob(file).open() as opened:
            digest = digest_stream(opened)
            opened.seek(0)
            return {**kind.inspect(opened), "digest": digest, "etag": etag}
    except OSError as error:
        return stores.unreadable(file, error)
    except InputError as problem:
        return problem


def _read_log(log: Entry) -> dict[str, Any]:
    """A line for each file. It is only added to, until most of its lines are out of date."""
    entries, lines = {}, (log.read() or b"").splitlines()[1:]
    for line in lines:
        with suppress(ValueError, TypeError):  # torn by a kill
            file, metadata = json.loads(line)
            entries[file] = metadata
    if len(lines) > 2 * len(entries):
        with writing_if_possible():
            log.write(lambda file: file.write(_as_lines(entries))).close()
    return entries


def _as_lines(entries: dict[str, Any]) -> bytes:
    return "".join(f"\n{json.dumps(entry)}" for entry in entries.items()).encode()
