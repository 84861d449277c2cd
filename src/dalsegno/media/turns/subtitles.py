"""Subtitles: SRT and WebVTT in, SRT out."""

import html
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from dalsegno.errors import InputError

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_TIME = r"(?:(\d{1,4}):)?([0-5]?\d):([0-5]?\d)(?:[,.](\d{1,6}))?"
_TIMING = re.compile(rf"{_TIME}\s*[-–—]{{1,3}}>\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"-?\d[\d:,. ]{0,20}-->|\d+:\d+:\d[\d:,.]{0,9}\W{1,9}\d+:\d")
_WORD_TIME = r"<\d[\d:.]{4,14}>"
_MARKUP = re.compile(
    rf"</?(?:[biucv]|font|lang|ruby|rt)(?:[ .][^<>]*)?>|{_WORD_TIME}|\{{\\[^{{}}]*\}}", re.I
)
_VTT_COMMENT = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_REMEDY = "Write a cue's times as in 00:01:02,500 --> 00:01:04,000."


class Cue(NamedTuple):
    start: float
    end: float
    text: str
    line: int | None = None
    """Where its times stand in the file."""


def parse_cues(text: str, path: str) -> list[Cue]:
    """Each cue's text on one line, without markup. It may be empty."""
    lines = [line.strip() for line in text.splitlines()]
    is_vtt = next(filter(None, lines), "").upper().startswith("WEBVTT")
    if is_vtt:
        lines = _without_comments(lines)
    places = [place for place, line in enumerate(lines) if _is_timing(line, path, place + 1)]
    if not places:
        if any(lines) and not is_vtt:
            raise InputError("it holds no cues", path=path, remedy=_REMEDY)
        return []
    is_numbered = next(filter(None, reversed(lines[: places[0]])), "").isdecimal()
    # Automatic captions time each word, and scroll: a cue repeats the last line of the one before.
    scrolls = re.search(f"{_WORD_TIME}<c>", text) is not None
    cues, last_shown = [], None
    for place, following in pairwise([*places, len(lines)]):
        body = lines[place + 1 : following]
        if following < len(lines):
            body = _without_identifier(body, is_numbered=is_numbered, is_vtt=is_vtt)
        shown = list(filter(None, map(_plain, body)))
        spoken = shown[1:] if scrolls and shown[:1] == [last_shown] else shown
        last_shown = shown[-1] if shown else None
        start, end = _times(lines[place])
        if end < start:
            raise InputError(
                "the cue ends before it starts", path=path, line=place + 1, remedy=_REMEDY
            )
        cues.append(Cue(start, end, " ".join(spoken), place + 1))
    return cues


def format_srt(cues: Iterable[Cue]) -> str:
    return "".join(
        f"{number}\n{_clock(cue.start)} --> {_clock(cue.end)}\n{' '.join(cue.text.split())}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def _is_timing(line: str, path: str, number: int) -> bool:
    if _TIMING.fullmatch(line):
        return True
    if _MEANT_AS_TIMING.match(line) and ":" in line:
        raise InputError(f"{line[:60]!r} is not two times", path=path, line=number, remedy=_REMEDY)
    return False


def _times(line: str) -> tuple[float, float]:
    (groups,) = _TIMING.findall(line)
    start, end = (
        3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
        for hours, minutes, seconds, fraction in (groups[:4], groups[4:])
    )
    return start, end


def _without_comments(lines: Sequence[str]) -> list[str]:
    """Blanked, so that the other lines keep their numbers."""
    kept, is_comment = [], False
    for before, line in pairwise(["", *lines]):
        is_comment = is_comment if before else _VTT_COMMENT.match(line) is not None
        kept.append("" if is_comment else line)
    return kept


def _without_identifier(body: list[str], *, is_numbered: bool, is_vtt: bool) -> list[str]:
    """The lines between two timings, less the number or name of the second cue."""
    filled = [place for place, line in enumerate(body) if line]
    if not filled:
        return body
    last = filled[-1]
    is_number = is_numbered and body[last].isdecimal()
    is_name = is_vtt and 0 < last == len(body) - 1 and not body[last - 1]
    return body[:last] if is_number or is_name else body


def _plain(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", line)).split())


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return (
        f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
    )
