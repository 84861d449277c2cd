"""Reads timed words from the JSON of `speech transcribe`, or of Whisper and its ports."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.errors import InputError
from dalsegno.media.text import read_text
from dalsegno.media.transcripts.spacing import needs_space

_REMEDY = "Give the JSON that `dalsegno speech transcribe` or Whisper writes, with its times."
# From the finest to the coarsest: ours and OpenAI's API; Whisper's; transformers'; whisper.cpp's.
_LISTS = ("words", "segments", "chunks", "transcription")


class Said(NamedTuple):
    """A word, or a whole segment where the file times nothing finer."""

    text: str
    """With the space before it, as some languages have none."""
    start: float
    end: float


def read_words(path: Path) -> list[Said]:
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
        said, latest = [], 0.0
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
