"""What a row's cells mean: its speaker, its split, its part of the file, and its labels."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import columns
from dalsegno.data.item import LISTED_RATE
from dalsegno.data.kind import Kind
from dalsegno.data.manifest import Batch, problem_text, with_columns
from dalsegno.data.readers.rows import Rows
from dalsegno.data.splits import split_of_word
from dalsegno.errors import InputError

_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:\.\d*)?)")


class Complaints:
    """The first thing that is wrong with each row."""

    def __init__(self, rows: Rows, place: Callable[[int], tuple[str, int | None]]) -> None:
        self._place = place
        self._count = len(rows.lines)
        self.texts: list[str | None] | None = None
        if rows.problems is not None and rows.problems.null_count < self._count:
            self.texts = rows.problems.to_pylist()

    def add(self, row: int, cause: str, remedy: str) -> None:
        self.texts = self.texts or [None] * self._count
        path, line = self._place(row)
        problem = InputError(cause, path=path, line=line, remedy=remedy)
        self.texts[row] = self.texts[row] or problem_text(problem)


def describe_rows(batch: Batch, rows: Rows, kind: Kind, complaints: Complaints) -> Batch:
    """The batch, which names the rows' files, with all else that their cells say."""
    described = {"split": _splits(rows, complaints), "labels": _labels(rows)}
    if kind.is_timed:
        described |= _parts(rows, complaints)
        described["speaker"] = rows.first_of(columns.SPEAKER_COLUMNS)
        described["channel"] = translated(rows.first_of(columns.CHANNEL_COLUMNS), _channel)
    return with_columns(batch, **described, problem=complaints.texts)


def labels_of(names: pa.Array, texts: pa.Array, owners: np.ndarray, count: int) -> pa.Array:
    """The `labels` of `count` items, from each label's name, its text and its item's number."""
    order = np.argsort(owners, kind="stable")
    offsets = np.concatenate([[0], np.bincount(owners, minlength=count).cumsum()])
    return pa.MapArray.from_arrays(offsets.astype(np.int32), names.take(order), texts.take(order))


def _labels(rows: Rows) -> pa.Array | None:
    if not (names := list(rows.cells)):
        return None
    count, texts = len(rows.lines), pa.concat_arrays(list(rows.cells.values()))
    which, owners = np.divmod(np.flatnonzero(texts.is_valid()), count)
    return labels_of(pa.array(names).take(which), texts.drop_null(), owners, count)


def _splits(rows: Rows, complaints: Complaints) -> pa.Array | None:
    if (words := rows.cells.get("split")) is None:
        return translated(rows.first_of(columns.OTHER_SPLIT_COLUMNS), split_of_word)
    splits = translated(words, split_of_word)
    for row in np.flatnonzero(pc.and_(words.is_valid(), splits.is_null())).tolist():
        complaints.add(row, f"the split is {words[row].as_py()!r:.60}", "Write train, val or test.")
    return splits


def _channel(text: str) -> int | None:
    """Other words, such as the name of a video's channel, are only labels."""
    return (
        int(text[:6].partition(".")[0])
        if re.fullmatch(r"\d+(\.0)?", text)
        else _CHANNELS.get(text.lower())
    )


def translated(cells: pa.Array | None, meaning: Callable[[str], Any]) -> Any:
    if cells is None:
        return None
    encoded = cells.dictionary_encode()
    return pa.array([meaning(each) for each in encoded.dictionary.to_pylist()]).take(
        encoded.indices
    )


def _parts(rows: Rows, complaints: Complaints) -> dict[str, Any]:
    counted = _counted_columns(rows)
    times = columns.time_columns(rows.cells)
    if counted:
        times = {"start": (counted[0], 1), "end": (counted[1], 1)}
    start, end = (_times(rows, times.get(each), complaints) for each in ("start", "end"))
    # Without a start, a duration only describes the file, and is often rounded.
    duration = _times(rows, times.get("duration"), None if np.isnan(start).all() else complaints)
    end[end == -1] = math.nan
    end = np.where(np.isnan(end) & (duration != 0), start + duration, end)
    start = np.where(np.isnan(start) & ~np.isnan(end), 0, start)
    for row in np.flatnonzero((start < 0) | (end <= start)).tolist():
        unit = "" if counted else " s"
        cause = f"it runs from {start[row]}{unit} to {end[row]}{unit}"
        complaints.add(row, cause, "Give a start of 0 or more, and a positive duration.")
    if counted:
        return {"start": start, "end": end, "counts_frames": True}
    seconds = np.where(np.isnan(start), duration, end - start)
    is_unknown = ~((seconds > 0) & (seconds < 1e7))
    frames = np.rint(np.where(is_unknown, 0, seconds) * LISTED_RATE).astype(np.int64)
    rates = pa.array(np.full(len(frames), LISTED_RATE), mask=is_unknown)
    return {"start": start, "end": end, "frames": pa.array(frames, mask=is_unknown), "rate": rates}


def _counted_columns(rows: Rows) -> tuple[str, str] | None:
    for pair in columns.COUNTED_COLUMNS:
        if rows.cells.keys() >= set(pair):
            return pair
    if rows.cells.keys() >= {"start", "stop"} and not rows.cells.keys().isdisjoint(("id", "wav")):
        are_whole = [
            pc.all(pc.utf8_is_digit(rows.cells[name])).as_py() for name in ("start", "stop")
        ]
        if all(are_whole):  # SpeechBrain's
            return ("start", "stop")
    return None


def _times(rows: Rows, column: tuple[str, int] | None, complaints: Complaints | None) -> np.ndarray:
    """NaN where a cell is empty, or is no number."""
    if column is None:
        return np.full(len(rows.lines), math.nan)
    name, units = column
    cells = rows.cells[name]
    try:
        numbers = np.array(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        numbers = np.array([_number(text or "") for text in cells.to_pylist()])
    numbers[np.isinf(numbers)] = math.nan
    if complaints is not None:
        for row in np.flatnonzero(np.isnan(numbers) & np.asarray(cells.is_valid())).tolist():
            cause = f"{name} is {cells[row].as_py()!r:.60}, which is not a number"
            complaints.add(
                row, cause, "Write it like 12.5, with no unit and no thousands separator."
            )
    return numbers / units


def _number(text: str) -> float:
    """Also with a decimal comma, or as a clock shows it."""
    text = text.replace(",", ".")
    if clock := _CLOCK.fullmatch(text):
        return float(clock[1] or 0) * 3600 + float(clock[2]) * 60 + float(clock[3])
    try:
        return float(text)
    except ValueError:
        return math.nan
