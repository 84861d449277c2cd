"""What a row's cells mean: its speaker, its split, its part of the file, and its labels."""

import math
import re
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import columns
from dalsegno.data.item import LISTED_RATE
from dalsegno.data.kind import Reading
from dalsegno.data.lists.rows import Rows
from dalsegno.data.manifest import (
    LABEL,
    Manifest,
    RecordBatch,
    problem_text,
    translated,
    with_columns,
)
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


def apply_stated_columns(rows: Rows, reading: Reading) -> None:
    """Each column that `data.columns` names takes its role from those that would have had it."""
    named = {role: columns.column_name(name or "") for role, name in reading.columns.items()}
    named = {role: name for role, name in named.items() if not name or name in rows.cells}
    reading.notes.keys_used.update(f"data.columns.{role}" for role in named)
    rivals = {name for role in named for name in columns.ALIASES.get(role, [role])}
    cells = {name: each for name, each in rows.cells.items() if name not in rivals}
    rows.cells = cells | {role: rows.cells[name] for role, name in named.items() if name}


def describe_rows(batch: RecordBatch, rows: Rows, reading: Reading) -> RecordBatch:
    """The batch, which names the rows' files, with all else that their cells say."""
    described = {LABEL + name: cells for name, cells in rows.cells.items()}
    described["split"] = _splits(rows, reading)
    if reading.kind.is_timed:
        described |= _parts(rows, reading)
        described |= {"speaker": rows.first_of(columns.SPEAKER_COLUMNS), "channel": _channels(rows)}
    if rows.problems:
        items = Manifest([batch])
        found = {row: items[row].located(problem) for row, problem in rows.problems.items()}
        described["problem"] = [problem_text(found.get(row)) for row in range(len(batch))]
    return with_columns(batch, **described)


def _splits(rows: Rows, reading: Reading) -> pa.Array | None:
    if (words := rows.cells.get("split")) is None:
        # What `is_train` leaves out is for testing only if no other column places it.
        names = sorted(rows.cells, key=lambda name: "train" in name)
        names = [] if reading.columns.get("split", "") is None else names
        stated = (_stated_by(name, rows, reading) for name in names)
        return most_held_out(*(each for each in stated if each is not None))
    meanings = reading.splits.of_cells(pc.unique(words).drop_null().to_pylist())
    if reading.splits.refuses_doubt and len(meanings) > 1 and not any(meanings.values()):
        raise _unclear("split", list(meanings), rows.path)
    splits = translated(words, meanings.get)
    is_unknown = pc.and_(words.is_valid(), splits.is_null())
    remedy = "Write train, val or test, or say what it means, as in 'data.splits={test: [2]}'."
    rows.refuse(is_unknown, lambda row: f"the split is {words[row].as_py()!r:.60}", remedy)
    return splits


def _stated_by(name: str, rows: Rows, reading: Reading) -> pa.Array | None:
    """The splits in a column that is not called `split`, if its name or its words show them."""
    cells = rows.cells[name]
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
        raise _unclear(name, words, rows.path)
    return None


def _unclear(name: str, words: list[str], path: str) -> InputError:
    marked = max(words, key=lambda word: (len(words) == 2 and FLAGS.get(word.lower(), False), word))
    return Ambiguous(
        f"its column {name} may state splits, and holds {', '.join(sorted(words)[:5]):.80}",
        path=path,
        remedy=f"Say which values are held out, as in 'data.splits={{val: [{marked:.20}]}}', or "
        "that it states none, with 'data.columns={split: null}'.",
    )


def _channels(rows: Rows) -> pa.Array | None:
    if (cells := rows.first_of(columns.CHANNEL_COLUMNS)) is None:
        return None
    is_unclear = pc.match_substring_regex(cells, _UNCLEAR_CHANNEL).fill_null(False)
    remedy = "Give one number, counting from 0, or none to mix them all."
    rows.refuse(is_unclear, lambda row: f"the channel is {cells[row].as_py()!r:.60}", remedy)
    return translated(cells, _channel)


def _channel(text: str) -> int | None:
    """Other words, such as the name of a video's channel, are only labels."""
    is_number = re.fullmatch(r"\d+(\.0)?", text)
    return int(text[:6].partition(".")[0]) if is_number else _CHANNELS.get(text.lower())


def _parts(rows: Rows, reading: Reading) -> dict[str, Any]:
    names = [name for name in rows.cells if name != "from" or _is_numeric(rows.cells[name])]
    stated = reading.columns.keys() & {"start", "start_sample"}
    if stated := {role for role in stated if role in names or not reading.columns[role]}:
        is_counted = "start_sample" in stated  # no other column is guessed at
        roles = ("start_sample", "end_sample", "num_samples") if is_counted else ("start", "end")
        names = [name for name in (*roles, "duration") if name in names and roles[0] in names]
    counted = columns.counted_columns(names) or ({} if stated else _speechbrain_columns(rows))
    times = counted or columns.time_columns(names)
    for pair in () if "start" in times else columns.other_bounds(names):
        if all(_is_numeric(rows.cells[name]) for name in pair):
            raise Ambiguous(
                f"its columns {' and '.join(pair)} may name parts of files, in some unit",
                path=rows.path,
                remedy=f"For seconds, pass 'data.columns={{start: {pair[0]}, end: {pair[1]}}}'; "
                "there are also duration, start_sample, end_sample and num_samples. For whole "
                "files, pass 'data.columns={start: null}'.",
            )
    start, end = (_times(rows, times.get(each)) for each in ("start", "end"))
    # Without a start, a duration only describes the file, and is often rounded.
    duration = _times(rows, times.get("duration"), is_needed=not np.isnan(start).all())
    end[end == -1] = math.nan
    end = np.where(np.isnan(end) & (duration != 0), start + duration, end)
    start = np.where(np.isnan(start) & ~np.isnan(end), 0, start)
    unit, remedy = "" if counted else " s", "Give a start of 0 or more, and a positive duration."
    is_backward = (start < 0) | (end <= start)
    rows.refuse(
        is_backward, lambda at: f"it runs from {start[at]}{unit} to {end[at]}{unit}", remedy
    )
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
    if not rows.cells.keys() >= {"start", "stop"} or rows.cells.keys().isdisjoint(("id", "wav")):
        return {}
    found = {"start": ("start", 1), "end": ("stop", 1)}
    start, stop = (_times(rows, each, is_needed=False) for each in found.values())
    are_whole = all(pc.all(pc.utf8_is_digit(rows.cells[x])).as_py() for x in ("start", "stop"))
    return found if are_whole and (stop - start > _FEWEST_SAMPLES).any() else {}


def _times(rows: Rows, column: tuple[str, int] | None, *, is_needed: bool = True) -> np.ndarray:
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
    rows.refuse(
        is_needed & np.isnan(numbers) & np.asarray(cells.is_valid()),
        lambda row: f"{name} is {cells[row].as_py()!r:.60}, which is not a number",
        "Write it like 12.5, with no unit and no thousands separator.",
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
