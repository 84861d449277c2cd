"""Timed words and who said them."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dalsegno.errors import InputError
from dalsegno.escaping import drop_controls
from dalsegno.media.text import read_text
from dalsegno.media.transcripts.spacing import needs_space
from dalsegno.media.turns.annotations import Turn

_UNKNOWN = "UNKNOWN"
_REMEDY = "Give the JSON that `dalsegno speech transcribe` or Whisper writes, with its times."
# From the finest to the coarsest: ours and OpenAI's API; Whisper's; transformers'; whisper.cpp's.
_LISTS = ("words", "segments", "chunks", "transcription")


class Said(NamedTuple):
    """A word, or a whole segment where the file times nothing finer."""

    text: str
    """With the space before it, as some languages have none."""
    start: float
    end: float


class Remark(NamedTuple):
    """What one speaker says until another takes over."""

    speaker: str | None
    words: list[Said]


def text_of(words: Sequence[Said]) -> str:
    return drop_controls("".join(word.text for word in words))


def attribute(words: Sequence[Said], turns: Sequence[Turn]) -> list[Remark]:
    """Each word goes to the speaker who shares the most time with it, or else is nearest to it.

    Where several speak throughout a word, the one who said the word before keeps it.
    """
    labels = sorted({turn.label for turn in turns})
    if not labels:
        return [Remark(_UNKNOWN, list(words))] if words else []
    starts, ends = np.array([(turn.start, turn.end) for turn in turns]).T
    owners = np.array([labels.index(turn.label) for turn in turns])
    speakers: list[int] = []
    for word in words:
        shared = np.minimum(ends, word.end) - np.maximum(starts, word.start)  # or minus the gap
        totals = np.bincount(owners, shared.clip(min=0))
        best = totals.argmax() if totals.any() else owners[shared.argmax()]
        goes_on = speakers and totals.any() and np.isclose(totals[speakers[-1]], totals[best])
        speakers.append(speakers[-1] if goes_on else int(best))
    runs = groupby(zip(speakers, words, strict=True), key=lambda pair: pair[0])
    return [Remark(labels[speaker], [word for _, word in run]) for speaker, run in runs]


def format_text(remarks: Sequence[Remark]) -> str:
    return "".join(
        (f"{drop_controls(speaker)}: " if speaker else "") + f"{text_of(words)}\n"
        for speaker, words in remarks
    )


def read_words(path: Path) -> list[Said]:
    """From the JSON of `speech transcribe`, or of Whisper and its ports."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        cause = f"it is not JSON: {error.msg}"
        raise InputError(cause, path=path, line=error.lineno, remedy=_REMEDY) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"it is not JSON: {error}", path=path, remedy=_REMEDY) from error
    try:
        entries = list(_entries(content))
        texts = [entry["word"] if "word" in entry else entry["text"] for entry in entries]
        whole = content.get("text", "") if isinstance(content, dict) else ""
        is_spaced = any(text.startswith(" ") for text in texts) or "".join(texts) == whole
        times = [_times(entry) for entry in entries]
        if entries and all(start is None for start, _ in times):
            raise ValueError("none has a time")
        said: list[Said] = []
        latest = 0.0
        for text, (start, end) in zip(texts, times, strict=True):
            # WhisperX gives numbers no times, and transformers gives the last chunk no end.
            start = latest if start is None else float(start)
            latest = start if end is None else max(float(end), start)
            if not 0 <= start <= latest < math.inf:
                raise ValueError(f"{text[:30]!r} is at {start} s")
            if text.strip():
                lacks_space = not is_spaced and needs_space(said[-1].text if said else "", text)
                said.append(Said(" " * lacks_space + text, start, latest))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it holds no timed words that can be read ({error})"
        raise InputError(cause, path=path, remedy=_REMEDY) from error
    return said


def _entries(content: Any) -> Iterator[dict[str, Any]]:
    if isinstance(content, dict):
        lists = [content[key] for key in _LISTS if isinstance(content.get(key), list)]
        if not lists:
            raise ValueError(f"it has no list of {' or '.join(_LISTS)}")
        content = next(filter(None, lists), [])
    for entry in content:
        # `speech align` lists the words of a text that nobody says.
        yield from (each for each in entry.get("words") or [entry] if each.get("spoken", True))


def _times(entry: dict[str, Any]) -> tuple[Any, Any]:
    if "offsets" in entry:
        return entry["offsets"]["from"] / 1000, entry["offsets"]["to"] / 1000
    start, end = entry.get("timestamp") or (entry.get("start"), entry.get("end"))
    return start, end
