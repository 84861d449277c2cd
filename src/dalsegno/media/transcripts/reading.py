"""Reads the file that says what is spoken in a recording, whatever its format."""

import ast
import json
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from dalsegno.errors import InputError
from dalsegno.media.text import decode_text
from dalsegno.media.transcripts.cleaning import clean_lines
from dalsegno.media.transcripts.formats import TIMED_SUFFIXES, parse_timed
from dalsegno.media.transcripts.languages import language_code
from dalsegno.media.transcripts.ordering import Screen, in_order
from dalsegno.media.transcripts.spacing import join_words
from dalsegno.media.turns.subtitles import Cue

TRANSCRIPT_SUFFIXES = (*TIMED_SUFFIXES, ".txt", ".lab")
"""Where a recording has several, the earliest counts."""
MAYBE_UNCLEAN = r"[\[<{&\\>*(:\p{Cc}（［【：＞≫♩-♬\p{Cf}\x{a0}\x{3000}]|  "
"""`clean_transcript` changes no text without a match of this, in RE2's syntax."""

_LIST_OF_TEXTS = re.compile(r"""\[["'].*["']\]""", re.S)
_LARGEST_BYTES = 64 << 20
_STATED_LANGUAGE = re.compile(
    r"^Language: *(\S+)$|<(?:\w+:)?tt\b[^<>]*xml:lang=[\"']([\w-]+)", re.M
)
_CLOCK = r"(?:\d{1,2}:)?\d{1,2}:\d\d(?:[.,]\d{1,3})?"
_NUMBER = r"\d+(?:[.,]\d+)?"
_SPAN = re.compile(
    rf"\[?(?P<start>{_CLOCK}|{_NUMBER})s?(?:\s*(?:-{{1,2}}>|[-–,])\s*|\s+)"
    rf"(?P<end>{_CLOCK}|{_NUMBER})s?(?:\]\s*|\s+|$)"
)
_TIMESTAMP = re.compile(rf"^[\[(]?{_CLOCK}[\])]?(?:\s+[-–]\s|\s|$)")
_FEWEST_SAMPLES = 4000
"""A quarter of a second at 16 kHz. `0 15 30` is a text, and `0 16000 a` is not."""


class TranscriptFile(NamedTuple):
    cues: list[Cue]
    """In order and apart. Empty if the file has no times, or no speech."""
    lines: list[str]
    """What is said: the cues' texts, or the lines of an untimed file."""
    language: str | None
    """If the file states it."""
    removed: Counter[str]
    """How much was not speech, by its kind."""

    @property
    def text(self) -> str:
        return join_words(self.lines)


def read_transcript(content: bytes, path: str) -> TranscriptFile:
    """The suffix of `path` tells the format. Any that is not a timed one means plain text."""
    if len(content) > _LARGEST_BYTES:
        cause = f"it is larger than {_LARGEST_BYTES >> 20} MB, which no transcript is"
        raise InputError(cause, path=path, remedy="Move it away from the recording.")
    text, removed = decode_text(content, path), Counter[str]()
    if (suffix := f".{path.rpartition('.')[2].lower()}") in TIMED_SUFFIXES:
        parsed = parse_timed(text, path, suffix)
    elif re.search(r"^[\d:.,]{5,}\s*-->\s*[\d:.,]{5,}.*\n.", text, re.M):
        parsed = parse_timed(text, path, ".srt")
    else:
        parsed, text = _timed_lines(text, removed)
        if not parsed:
            (lines,) = clean_lines([text], removed)
            return TranscriptFile([], [line.text for line in lines if line.text], None, removed)
    cleaned = clean_lines([cue.text for cue in parsed], removed, are_captions=True)
    cues = in_order(list(map(Screen, parsed, cleaned)), removed, path)
    stated = _STATED_LANGUAGE.search(text[:2000].partition("-->")[0])
    language = language_code(stated[1] or stated[2]) if stated else None
    return TranscriptFile(cues, [cue.text for cue in cues], language, removed)


def clean_transcript(text: str, removed: Counter[str]) -> str:
    """What is said in a text from anywhere else, such as a list's cell, on one line."""
    if _LIST_OF_TEXTS.fullmatch(text):  # as Label Studio and pandas write one into a CSV
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            text = "\n".join(json.loads(text) if text[1] == '"' else ast.literal_eval(text))
    (lines,) = clean_lines([text], removed)
    return join_words(line.text for line in lines)


def _timed_lines(text: str, removed: Counter[str]) -> tuple[list[Cue], str]:
    """Cues where every line starts with two times in seconds, or else the text without times.

    Audacity's labels and Whisper's console have seconds. TIMIT and HTK count in units that the
    file does not state, and a copied web page has only starts.
    """
    lines = {n: line.strip() for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    spans = {n: found for n, line in lines.items() if (found := _SPAN.match(line))}
    times = [(_seconds(each["start"]), _seconds(each["end"])) for each in spans.values()]
    if spans and len(spans) == len(lines) and all(start <= end for start, end in times):
        texts = [each.string[each.end() :] for each in spans.values()]
        are_seconds = any(re.search(r"\d[.,:]\d", each[0]) for each in spans.values())
        follow = len(times) > 1 and times == sorted(times)
        if are_seconds and (follow or "\t" in text or text.lstrip().startswith("[")):
            rows = zip(times, texts, spans, strict=True)
            return [Cue(start, end, said, line) for (start, end), said, line in rows], text
        are_times = are_seconds or times[-1][1] >= _FEWEST_SAMPLES
        if are_times and (times[0][0] == 0 or follow) and any(texts):
            removed["time stamps"] += len(texts)
            return [], "\n".join(texts)
    timed = sum(_TIMESTAMP.match(line) is not None for line in lines.values())
    if timed > 1 and 4 * timed >= len(lines):
        removed["time stamps"] += timed
        return [], "\n".join(_TIMESTAMP.sub("", line) for line in lines.values())
    return [], text


def _seconds(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return sum(float(part) * 60**place for place, part in enumerate(parts))
