"""Timed words as subtitles, in SRT and WebVTT. `media.transcripts` reads subtitles."""

import html
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dalsegno.escaping import drop_controls
from dalsegno.media.turns.words import Remark, Said, text_of

LINE_CHARACTERS = 42

_LONGEST_SECONDS = 7.0
_SHORTEST_SECONDS = 0.5
_PAUSE_SECONDS = 0.8
_SENTENCE_END = re.compile(r"[.?!。？！؟।]['\"”’»」)]*$")
_ABBREVIATION = re.compile(r"(?:[A-HJ-Z]|Mr|Mrs|Ms|Dr|St|Prof|vs|e\.g|i\.e)\.")
_CLAUSE_END = re.compile(r"[,;:—…，、；：،]['\"”’»」)]*$")
_OPENS_PHRASE = re.compile(
    "and|but|or|so|because|that|which|who|when|where|while|if|as|in|on|at|to|for|with|from|by"
)


class Cue(NamedTuple):
    start: float
    end: float
    text: str
    line: int | None = None
    """Where its times stand in the file."""
    speaker: str | None = None


def cues_of(remarks: Iterable[Remark]) -> list[Cue]:
    """Cues of one or two lines, none empty and none overlapping. A line has room for its label."""
    cues = [cue for remark in remarks for cue in _remark_cues(remark)]
    timed: list[Cue] = []
    for place, cue in enumerate(cues):
        start = max(round(cue.start, 3), timed[-1].end if timed else 0.0)
        following = cues[place + 1].start if place + 1 < len(cues) else math.inf
        end = min(max(cue.end, start + _SHORTEST_SECONDS), following)
        timed.append(cue._replace(start=start, end=round(max(end, start + 0.01), 3)))
    return timed


def format_srt(cues: Iterable[Cue]) -> str:
    return "".join(
        f"{number}\n{_timing(cue, ',')}\n{_lines(_label(cue.speaker) + cue.text)}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def format_vtt(cues: Iterable[Cue]) -> str:
    blocks = ["WEBVTT"]
    for cue in cues:
        voice = f"<v {html.escape(drop_controls(cue.speaker), False)}>" if cue.speaker else ""
        blocks.append(f"{_timing(cue, '.')}\n{voice}{html.escape(_lines(cue.text), False)}")
    return "\n\n".join(blocks) + "\n"


def _remark_cues(remark: Remark) -> Iterator[Cue]:
    room = max(LINE_CHARACTERS - len(_label(remark.speaker)), LINE_CHARACTERS // 3)
    words = [part for word in remark.words for part in _fitting(word, room)]
    first = 0
    for end in range(1, len(words) + 1):
        if end == len(words) or not _break_cost(words[end - 1], words[end]):
            for shown, text in _best_cues(words[first:end], room):
                yield Cue(shown[0].start, shown[-1].end, text, speaker=remark.speaker)
            first = end


def _best_cues(words: Sequence[Said], room: int) -> list[tuple[Sequence[Said], str]]:
    """The division of a sentence that has the fewest cues and the most natural breaks."""
    best = [(0.0, 0, "")]  # for each end: the least cost, where its last cue begins, and its text
    for end in range(1, len(words) + 1):
        offers = []
        for first in reversed(range(end)):
            shown = words[first:end]
            is_slow = len(shown) > 1 and shown[-1].end - shown[0].start > _LONGEST_SECONDS
            if is_slow or (layout := _best_lines(shown, room)) is None:
                break
            cost, text = layout
            cost += _break_cost(words[first - 1], words[first]) if first else 0
            offers.append((best[first][0] + 1 + cost + 6 / len(text), first, text))
        best.append(min(offers))
    cues, end = [], len(words)
    while end:
        _, first, text = best[end]
        cues.append((words[first:end], text))
        end = first
    return cues[::-1]


def _best_lines(words: Sequence[Said], room: int) -> tuple[float, str] | None:
    if len(whole := text_of(words)) <= room:
        return 0.0, whole
    offers = []
    for end in range(1, len(words)):
        upper, lower = text_of(words[:end]), text_of(words[end:])
        if len(upper) <= room and len(lower) <= LINE_CHARACTERS:
            imbalance = abs(len(upper) - len(lower)) / LINE_CHARACTERS
            cost = _break_cost(words[end - 1], words[end]) + imbalance
            offers.append((cost / 2, f"{upper}\n{lower}"))
    return min(offers, default=None)


def _break_cost(before: Said, after: Said) -> float:
    """0 where a cue must end. Most after a short word, which tends to belong to the next."""
    last, pause = before.text.strip(), max(after.start - before.end, 0)
    is_abbreviation = _ABBREVIATION.fullmatch(last) is not None
    if pause > _PAUSE_SECONDS or (_SENTENCE_END.search(last) and not is_abbreviation):
        return 0.0
    if _CLAUSE_END.search(last):
        return 0.1
    leans_forward = is_abbreviation or len(last) <= 3 or _OPENS_PHRASE.fullmatch(last.lower())
    opens_phrase = _OPENS_PHRASE.fullmatch(after.text.strip().lower())
    return 2 - pause + bool(leans_forward) - bool(opens_phrase)


def _fitting(said: Said, room: int) -> Iterator[Said]:
    """A whole segment, or a word longer than a line, in parts that share its time by length."""
    text = drop_controls(said.text)
    pace = (said.end - said.start) / max(len(text), 1)
    for part in re.finditer(rf" ?\S{{1,{room}}}", text):
        space = " " * (not part.start() and said.text[:1].isspace())
        start, end = (said.start + pace * place for place in part.span())
        yield Said(space + part[0], start, end)


def _label(speaker: str | None) -> str:
    return f"{drop_controls(speaker)}: " if speaker else ""


def _lines(text: str) -> str:
    return "\n".join(filter(None, map(drop_controls, text.split("\n"))))


def _timing(cue: Cue, decimal_mark: str) -> str:
    return f"{_clock(cue.start)} --> {_clock(cue.end)}".replace(",", decimal_mark)


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return (
        f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
    )
