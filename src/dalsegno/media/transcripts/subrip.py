"""SRT and WebVTT.

pysubs2 is not used for these two. It takes a mistyped time, a NOTE and a cue's name for the
previous cue's text, and reads `01,1000` as 1.1 s, all without a word.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from dalsegno.errors import InputError
from dalsegno.media.turns.subtitles import Cue

_TIME = r"(?:(\d{1,4}):)?([0-5]?\d):([0-5]?\d|60)(?:[,.](\d{1,6}))?"
_TIMING = re.compile(rf"{_TIME}\s*[-–—]{{1,3}}>\s*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMING = re.compile(r"-?\d[\d:,. ]{0,20}-->|\d+:\d+:\d[\d:,.]{0,9}\W{1,9}\d+:\d")
_VTT_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_STREAM_TICKS = 90_000
_REMEDY = "Write a cue's times as in 00:01:02,500 --> 00:01:04,000."


def parse_subrip(text: str, path: str) -> list[Cue]:
    # Files that were joined keep their byte-order marks.
    lines = [line.strip().lstrip("\ufeff") for line in text.split("\n")]
    is_vtt = next(filter(None, lines), "").upper().startswith("WEBVTT")
    offsets = list(_segment_offsets(lines))
    if is_vtt:
        lines = _without_blocks(lines)
    places = [place for place, line in enumerate(lines) if _is_timing(line, path, place + 1)]
    if not places:
        if any(lines) and not is_vtt:
            raise InputError("it holds no cues", path=path, remedy=_REMEDY)
        return []
    is_numbered = next(filter(None, reversed(lines[: places[0]])), "").isdecimal()
    timings = [_TIMING.findall(lines[place])[0] for place in places]
    # Tools that round 999.6 ms up write `,1000` among times of three digits.
    counts_milliseconds = any(len(each[3]) == 3 or len(each[7]) == 3 for each in timings)
    cues = []
    for (place, following), timing in zip(pairwise([*places, len(lines)]), timings, strict=True):
        body = lines[place + 1 : following]
        if following < len(lines):
            body = _without_identifier(body, is_numbered=is_numbered, is_vtt=is_vtt)
        start, end = (
            round(offsets[place] + _seconds(each, counts_milliseconds), 6)
            for each in (timing[:4], timing[4:])
        )
        cues.append(Cue(start, end, "\n".join(filter(None, body)), place + 1))
    return cues


def _is_timing(line: str, path: str, number: int) -> bool:
    if _TIMING.fullmatch(line):
        return True
    if _MEANT_AS_TIMING.match(line) and ":" in line:
        raise InputError(f"{line[:60]!r} is not two times", path=path, line=number, remedy=_REMEDY)
    return False


def _seconds(parts: Sequence[str], counts_milliseconds: bool = False) -> float:
    hours, minutes, seconds, fraction = parts
    rest = 1 if counts_milliseconds and fraction == "1000" else float(f"0.{fraction}")
    return 3600 * int(hours or 0) + 60 * int(minutes) + int(seconds) + rest


def _segment_offsets(lines: Sequence[str]) -> Iterator[float]:
    """For each line. An HLS segment's header ties its times to the stream's clock."""
    first, offset = None, 0.0
    for line in lines:
        if line.startswith("X-TIMESTAMP-MAP"):
            ticks, local = re.search(r"MPEGTS:(\d+)", line), re.search(f"LOCAL:{_TIME}", line)
            if ticks and local:
                origin = int(ticks[1]) / _STREAM_TICKS - _seconds(local.groups(""))
                first = origin if first is None else first
                offset = origin - first
        yield offset


def _without_blocks(lines: Sequence[str]) -> list[str]:
    """Headers and comments are blanked, so that the other lines keep their numbers."""
    kept, is_block = [], False
    for before, line in pairwise(["", *lines]):
        opens = line.startswith("WEBVTT") or (not before and _VTT_BLOCK.match(line) is not None)
        is_block = opens or (is_block and bool(line) and not _TIMING.fullmatch(line))
        kept.append("" if is_block else line)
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
