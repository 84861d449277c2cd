"""Opens a split's files, to learn which can be used, how long they are and what they hold."""

from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

from dalsegno.data.index.file_facts import Inspected, inspect_files
from dalsegno.data.kind import Kind, Notes
from dalsegno.data.manifest import Batch, Manifest, column, problem_of, problem_text, with_columns
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems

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
    inspected = inspect_files(manifest.where(is_open).distinct("file").to_pylist(), kind, notes)
    warnings: dict[str, str] = {}
    surveyed = manifest.map(lambda batch: _surveyed(batch, inspected, warnings))
    for file, warning in list(warnings.items())[:_MOST_WARNINGS]:
        notes.warn(f"{file}: {warning}")
    if len(warnings) > _MOST_WARNINGS:
        notes.warn(f"There are such warnings for {len(warnings) - _MOST_WARNINGS:,} more files.")
    return surveyed


def without_problems(manifest: Manifest, problems: Problems) -> Manifest:
    if not manifest.has("problem"):
        return manifest
    for text in manifest.distinct("problem").to_pylist():
        problems.add(problem_of(text))
    return manifest.where(manifest.among("problem", [None]))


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
