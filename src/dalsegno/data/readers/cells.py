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
from dalsegno.data.kind import Notes, Reading
from dalsegno.data.manifest import Batch, problem_text, with_columns
from dalsegno.data.readers.rows import Rows
from dalsegno.data.splits import is_sure, mentions_splitting, split_of_word
from dalsegno.errors import InputError

_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_UNCLEAR_CHANNEL = r"(?i)^((ch|chan|channel|mic)[ _.-]?\d+|\[\d+\]|\[?\d+([\s,;+-]+\d+)+\]?)$"
_FLAGS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "y"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "n"), False),
}
# In these, `train` and `test` are only words.
_CONTENT_COLUMNS = {
    *columns.TRANSCRIPT_COLUMNS,
    *columns.LABEL_COLUMNS,
    *columns.CAPTION_COLUMNS,
    *columns.SPEAKER_COLUMNS,
    *("action", "word", "keyword"),
}
_NAME_THEM = "to state splits, write train, val or test in a column called split."
_CELLS_SAMPLED = 16
_FEWEST_SAMPLES = 400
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


def describe_rows(batch: Batch, rows: Rows, reading: Reading, complaints: Complaints) -> Batch:
    """The batch, which names the rows' files, with all else that their cells say."""
    described = {"split": _splits(rows, complaints, reading.notes), "labels": _labels(rows)}
    if reading.kind.is_timed:
        described |= _parts(rows, complaints, reading.notes)
        described["speaker"] = rows.first_of(columns.SPEAKER_COLUMNS)
        described["channel"] = _channels(rows, complaints)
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


def _splits(rows: Rows, complaints: Complaints, notes: Notes) -> pa.Array | None:
    if (words := rows.cells.get("split")) is None:
        # What `is_train` leaves out is for testing only if no other column places it.
        names = sorted(rows.cells, key=lambda name: "train" in name)
        stated = (_stated_by(name, rows.cells[name], notes) for name in names)
        return most_held_out(*(each for each in stated if each is not None))
    splits = translated(words, split_of_word)
    for row in np.flatnonzero(pc.and_(words.is_valid(), splits.is_null())).tolist():
        complaints.add(row, f"the split is {words[row].as_py()!r:.60}", "Write train, val or test.")
    return splits


def _stated_by(name: str, cells: pa.Array, notes: Notes) -> pa.Array | None:
    """The splits in a column that is not called `split`, if its name or its words show them."""
    sample = [each for each in cells[:: len(cells) // _CELLS_SAMPLED + 1].to_pylist() if each]
    if name in columns.OTHER_SPLIT_COLUMNS or mentions_splitting(name):
        splits = translated(cells, split_of_word)
        if splits.null_count == len(splits) and sample and name not in ("subset", "set"):
            notes.warn(f"The column {name} is not read as splits: {_NAME_THEM}")
        return splits
    if is_sure(flag := name.removeprefix("is")) and {each.lower() for each in sample} <= {*_FLAGS}:
        split = split_of_word(flag)
        if flag.strip("_") == "valid":  # it may as well mean that a row is sound
            notes.warn(f"The column {name} is not read as splits: {_NAME_THEM}")
            return None
        meanings = {True: split, False: "test" if split == "train" else None}
        by_text = {text: meanings[is_set] for text, is_set in _FLAGS.items()}
        return translated(cells, lambda text: by_text.get(text.lower()))
    if name in _CONTENT_COLUMNS or not any(len(each) < 30 and is_sure(each) for each in {*sample}):
        return None
    words = pc.unique(cells).drop_null().to_pylist()
    found = {word: split_of_word(word) for word in words if is_sure(word)}
    is_divided = len(set(found.values())) > 1 and len(words) <= 2 * len(found)
    return translated(cells, found.get) if is_divided or len(found) == len(words) else None


def most_held_out(*statements: pa.Array) -> pa.Array | None:
    """Where statements of each row's split disagree, a held-out one counts."""
    splits = [each.cast(pa.string()) for each in statements]
    held = [pc.if_else(pc.equal(each, "train"), None, each) for each in splits]
    return pc.coalesce(*held, *splits) if splits else None


def _channels(rows: Rows, complaints: Complaints) -> pa.Array | None:
    if (cells := rows.first_of(columns.CHANNEL_COLUMNS)) is None:
        return None
    is_unclear = pc.match_substring_regex(cells, _UNCLEAR_CHANNEL).fill_null(False)
    for row in np.flatnonzero(is_unclear).tolist():
        cause = f"the channel is {cells[row].as_py()!r:.60}"
        complaints.add(row, cause, "Give one number, counting from 0, or none to mix them all.")
    return translated(cells, _channel)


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


def _parts(rows: Rows, complaints: Complaints, notes: Notes) -> dict[str, Any]:
    counted = _counted_columns(rows)
    has_persons = "from" in rows.cells and math.isnan(_number(rows.cells["from"][0].as_py() or "0"))
    times = columns.time_columns(
        name for name in rows.cells if not (has_persons and name == "from")
    )
    if counted:
        times = {"start": (counted[0], 1), "end": (counted[1], 1)}
    for pair in () if "start" in times else columns.other_bounds(rows.cells):
        notes.warn(
            f"The columns {' and '.join(pair)} are not read as times, so each item is a whole "
            "file. To take parts, call them start and end, in seconds."
        )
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
    if pair := columns.counted_columns(rows.cells):
        return pair
    if rows.cells.keys() >= {"start", "stop"} and not rows.cells.keys().isdisjoint(("id", "wav")):
        are_whole = [
            pc.all(pc.utf8_is_digit(rows.cells[name])).as_py() for name in ("start", "stop")
        ]
        if all(are_whole):  # SpeechBrain's, or else whole seconds
            start, stop = (_times(rows, (name, 1), None) for name in ("start", "stop"))
            return ("start", "stop") if (stop - start > _FEWEST_SAMPLES).any() else None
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
