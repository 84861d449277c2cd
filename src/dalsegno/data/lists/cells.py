"""What a row's cells mean: its speaker, its split, its part of the file, and its labels."""

import math
import re
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import columns
from dalsegno.data.item import LISTED_RATE
from dalsegno.data.kind import Reading
from dalsegno.data.lists.rows import Rows
from dalsegno.data.manifest import Batch, labels_of, problem_text, translated, with_columns
from dalsegno.data.naming import most_held_out
from dalsegno.data.split_names import FLAGS, is_sure, mentions_splitting, split_of_word
from dalsegno.errors import InputError

_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_UNCLEAR_CHANNEL = r"(?i)^((ch|chan|channel|mic)[ _.-]?\d+|\[\d+\]|\[?\d+([\s,;+-]+\d+)+\]?)$"
# In these, `train` and `test` are only words.
_CONTENT_COLUMNS = {*chain(*columns.ALIASES.values()), "word", "keyword"}
_CELLS_SAMPLED = 16
_FEWEST_SAMPLES = 400
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:\.\d*)?)")


class Ambiguous(InputError):
    """Only a key can say what the data means. Leaving the file out would not settle it."""


class Complaints:
    """The first thing that is wrong with each row."""

    def __init__(self, rows: Rows, place: Callable[[int], tuple[str, int | None]]) -> None:
        self._place = place
        self._count = len(rows.lines)
        self.texts: list[str | None] | None = None
        if rows.problems is not None and rows.problems.null_count < self._count:
            self.texts = rows.problems.to_pylist()

    def refusal(self, cause: str, remedy: str) -> "Ambiguous":
        return Ambiguous(cause, path=self._place(0)[0], remedy=remedy)

    def add(self, row: int, cause: str, remedy: str) -> None:
        self.texts = self.texts or [None] * self._count
        path, line = self._place(row)
        problem = InputError(cause, path=path, line=line, remedy=remedy)
        self.texts[row] = self.texts[row] or problem_text(problem)


def with_stated_columns(rows: Rows, reading: Reading) -> Rows:
    """Each column that `data.columns` names takes its role from those that would have had it."""
    named = {role: columns.column_name(name or "") for role, name in reading.columns.items()}
    named = {role: name for role, name in named.items() if not name or name in rows.cells}
    reading.notes.keys_used.update(f"data.columns.{role}" for role in named)
    rivals = {name for role in named for name in columns.ALIASES.get(role, [role])}
    cells = {name: each for name, each in rows.cells.items() if name not in rivals}
    return rows._replace(cells=cells | {role: rows.cells[n] for role, n in named.items() if n})


def describe_rows(batch: Batch, rows: Rows, reading: Reading, complaints: Complaints) -> Batch:
    """The batch, which names the rows' files, with all else that their cells say."""
    described = {"split": _splits(rows, complaints, reading), "labels": _labels(rows)}
    if reading.kind.is_timed:
        described |= _parts(rows, complaints, reading)
        described["speaker"] = rows.first_of(columns.SPEAKER_COLUMNS)
        described["channel"] = _channels(rows, complaints)
    return with_columns(batch, **described, problem=complaints.texts)


def _labels(rows: Rows) -> pa.Array | None:
    if not (names := list(rows.cells)):
        return None
    count, texts = len(rows.lines), pa.concat_arrays(list(rows.cells.values()))
    which, owners = np.divmod(np.flatnonzero(texts.is_valid()), count)
    return labels_of(pa.array(names).take(which), texts.drop_null(), owners, count)


def _splits(rows: Rows, complaints: Complaints, reading: Reading) -> pa.Array | None:
    if (words := rows.cells.get("split")) is None:
        # What `is_train` leaves out is for testing only if no other column places it.
        names = sorted(rows.cells, key=lambda name: "train" in name)
        names = [] if reading.columns.get("split", "") is None else names
        stated = (_stated_by(name, rows.cells[name], complaints, reading) for name in names)
        return most_held_out(*(each for each in stated if each is not None))
    meanings = reading.splits.of_cells(pc.unique(words).drop_null().to_pylist())
    if reading.splits.refuses_doubt and len(meanings) > 1 and not any(meanings.values()):
        raise _unclear("split", list(meanings), complaints)
    splits = translated(words, meanings.get)
    for row in np.flatnonzero(pc.and_(words.is_valid(), splits.is_null())).tolist():
        remedy = "Write train, val or test, or say what it means, as in 'data.splits={test: [2]}'."
        complaints.add(row, f"the split is {words[row].as_py()!r:.60}", remedy)
    return splits


def _stated_by(
    name: str, cells: pa.Array, complaints: Complaints, reading: Reading
) -> pa.Array | None:
    """The splits in a column that is not called `split`, if its name or its words show them."""
    sample = {each for each in cells[:: len(cells) // _CELLS_SAMPLED + 1].to_pylist() if each}
    flag = name.removeprefix("is").strip("_")
    is_flag = is_sure(flag) and {each.lower() for each in sample} <= {*FLAGS}
    if is_flag and flag != "valid":  # which may as well mean that a row is sound
        split = split_of_word(flag)
        meanings = {True: split, False: "test" if split == "train" else None, None: None}
        return translated(cells, lambda text: meanings[FLAGS.get(text.lower())])
    is_named = is_flag or name in columns.OTHER_SPLIT_COLUMNS or mentions_splitting(name)
    has_words = name not in _CONTENT_COLUMNS and any(len(e) < 30 and is_sure(e) for e in sample)
    if not (is_named or has_words):
        return None
    words = pc.unique(cells).drop_null().to_pylist()
    if not is_named:
        found = {word: split_of_word(word) for word in words if is_sure(word)}
        is_divided = len(set(found.values())) > 1 and len(words) <= 2 * len(found)
        return translated(cells, found.get) if is_divided or len(found) == len(words) else None
    if any(reading.splits.of_cell(word) or split_of_word(word) for word in words):
        return translated(cells, reading.splits.of_cells(words).get)
    if len(words) > 1 and reading.splits.refuses_doubt and name not in ("subset", "set"):
        raise _unclear(name, words, complaints)
    return None


def _unclear(name: str, words: list[str], complaints: Complaints) -> InputError:
    marked = max(words, key=lambda word: (len(words) == 2 and FLAGS.get(word.lower(), False), word))
    return complaints.refusal(
        f"its column {name} may state splits, and holds {', '.join(sorted(words)[:5]):.80}",
        f"Say which values are held out, as in 'data.splits={{val: [{marked:.20}]}}', or that it "
        "states none, with 'data.columns={split: null}'.",
    )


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


def _parts(rows: Rows, complaints: Complaints, reading: Reading) -> dict[str, Any]:
    names = [name for name in rows.cells if name != "from" or _is_numeric(rows.cells[name])]
    stated = reading.columns.keys() & {"start", "start_sample"}
    if stated := {role for role in stated if role in names or not reading.columns[role]}:
        is_counted = "start_sample" in stated  # no other column is guessed at
        roles = ("start_sample", "end_sample", "num_samples") if is_counted else ("start", "end")
        names = (
            [name for name in (*roles, "duration") if name in names] if roles[0] in names else []
        )
    counted = columns.counted_columns(names) or ({} if stated else _speechbrain_columns(rows))
    times = counted or columns.time_columns(names)
    for pair in () if "start" in times else columns.other_bounds(names):
        if all(_is_numeric(rows.cells[name]) for name in pair):
            raise complaints.refusal(
                f"its columns {' and '.join(pair)} may name parts of files, in some unit",
                f"If they are seconds, pass 'data.columns={{start: {pair[0]}, end: {pair[1]}}}'; "
                "there are also duration, start_sample, end_sample and num_samples. For whole "
                "files, pass 'data.columns={start: null}'.",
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


def _is_numeric(cells: pa.Array) -> bool:
    return not any(math.isnan(_number(text)) for text in cells.drop_null()[:1].to_pylist())


def _speechbrain_columns(rows: Rows) -> dict[str, tuple[str, int]]:
    """Its `start` and `stop` count samples. Small whole numbers are seconds."""
    found = {"start": ("start", 1), "end": ("stop", 1)}
    if rows.cells.keys() >= {"start", "stop"} and not rows.cells.keys().isdisjoint(("id", "wav")):
        start, stop = (_times(rows, each, None) for each in found.values())
        are_whole = (
            pc.all(pc.utf8_is_digit(rows.cells[name])).as_py() for name, _ in found.values()
        )
        return found if all(are_whole) and (stop - start > _FEWEST_SAMPLES).any() else {}
    return {}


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
