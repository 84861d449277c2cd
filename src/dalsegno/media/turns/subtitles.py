"""A subtitle's cue, and SRT as it is written. `media.transcripts` reads subtitles."""

from collections.abc import Iterable
from typing import NamedTuple

from dalsegno.escaping import drop_controls


class Cue(NamedTuple):
    start: float
    end: float
    text: str
    line: int | None = None
    """Where its times stand in the file."""
    speaker: str | None = None


def format_srt(cues: Iterable[Cue]) -> str:
    return "".join(
        f"{number}\n{_clock(cue.start)} --> {_clock(cue.end)}\n{drop_controls(cue.text)}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return (
        f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
    )
