"""From what is on the screen to what is said: each word once, in cues that never overlap."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from dalsegno.errors import InputError
from dalsegno.media.transcripts.cleaning import MARKUP, Line
from dalsegno.media.transcripts.spacing import is_unspaced, join_words
from dalsegno.media.turns.subtitles import Cue

_SAME_SECONDS = 0.05
_NEAR_SECONDS = 0.5
_LONGEST_JOINED_SECONDS = 30
_REPEATS = "cues that repeat the one before"


class Screen(NamedTuple):
    """A cue as it was parsed, and its cleaned lines."""

    cue: Cue
    lines: list[Line]

    @property
    def texts(self) -> list[str]:
        return [line.text for line in self.lines if line.text]


def in_order(screens: Sequence[Screen], removed: Counter[str], path: str) -> list[Cue]:
    """Cues of one line each, with a length, that follow each other."""
    spoken = [each for each in screens if each.texts and each.cue.end > each.cue.start]
    removed += Counter({"cues with no speech": len(screens) - len(spoken)})
    _require_one_timeline(spoken, path)
    spoken.sort(key=lambda screen: screen.cue.start)
    once = _unrolled(list(_stacked(_without_redraws(spoken, removed))), removed)
    return _apart([_as_cue(screen) for screen in once], removed)


def _require_one_timeline(screens: Sequence[Screen], path: str) -> None:
    """Two films or two languages in one file would be shuffled together by sorting."""
    starts = [screen.cue.start for screen in screens]
    steps = enumerate(pairwise(starts), 1)
    turn = next((n for n, (before, after) in steps if after < before - _NEAR_SECONDS), None)
    if turn is None:
        return
    clashes = 0
    for later in screens[turn:]:
        middle = (later.cue.start + later.cue.end) / 2
        earlier = screens[max(bisect_right(starts, middle, hi=turn) - 1, 0)]
        clashes += earlier.cue.start <= middle < earlier.cue.end and earlier.texts != later.texts
    if clashes > 1 and 5 * clashes > len(screens):
        raise InputError(
            f"the times start again at {starts[turn]:g} s, with other text",
            path=path,
            line=screens[turn].cue.line,
            remedy="Give each recording a file of its own, in the language that is spoken.",
        )


def _without_redraws(screens: Sequence[Screen], removed: Counter[str]) -> list[Screen]:
    """A text is drawn again to move a highlight, as a shadow, or in a stream's next segment."""
    kept: list[Screen] = []
    latest: dict[str, tuple[int, list[str]]] = {}
    for screen in screens:
        cue, text = screen.cue, "\n".join(screen.texts)
        if text in latest:
            place, drawn = latest[text]
            first = kept[place].cue
            highlights = [each for each in drawn if _is_highlighted(each)]
            moves = cue.text not in highlights and (highlights or _is_highlighted(cue.text))
            if cue.start - first.end < (_NEAR_SECONDS if moves else -_SAME_SECONDS):
                kept[place] = kept[place]._replace(cue=first._replace(end=max(first.end, cue.end)))
                drawn.append(cue.text)
                removed[_REPEATS] += 1
                continue
        latest[text] = len(kept), [cue.text]
        kept.append(screen)
    return kept


def _is_highlighted(text: str) -> bool:
    """A part of it is styled, other than by the tags that time each word."""
    parts = sum(any(map(str.isalnum, part)) for part in MARKUP.split(text))
    return parts > 1 and "><c>" not in text


def _stacked(screens: Sequence[Screen]) -> Iterator[Screen]:
    """Cues with the same times are the lines of one screen."""
    for _, same in groupby(screens, key=lambda screen: screen.cue[:2]):
        first, *others = group = list(same)
        lines = [
            line._replace(speaker=line.speaker or screen.cue.speaker)
            for screen in group
            for line in screen.lines
        ]
        yield Screen(first.cue, lines) if others else first


def _unrolled(screens: Sequence[Screen], removed: Counter[str]) -> list[Screen]:
    """Live and automatic captions scroll, or grow by a word, so a screen begins as the last ends.

    People repeat themselves too. So it takes a run of such screens, or a file that has many.
    """
    carried = [0, *(_carried(before.texts, after.texts) for before, after in pairwise(screens))]
    gaps = [0.0, *(after.cue.start - before.cue.end for before, after in pairwise(screens))]
    rolling: set[int] = set()
    for carries, group in groupby(
        range(len(screens)), key=lambda n: carried[n] > 0 and gaps[n] < _NEAR_SECONDS
    ):
        run = list(group)
        adds = any(carried[n] < len("\n".join(screens[n].texts)) for n in run)
        if carries and adds and len(run) > 1:
            rolling.update(run)
    is_usual = 3 * len(rolling) >= len(screens)
    kept: list[Screen] = []
    for number, screen in enumerate(screens):
        if not carried[number] or not (is_usual or number in rolling):
            kept.append(screen)
            continue
        grown, *fresh = "\n".join(screen.texts)[carried[number] :].split("\n")
        removed["repeated lines"] += len(screen.texts) - len(fresh)
        if grown:
            cue, lines = kept[-1]
            longer = lines[-1]._replace(text=lines[-1].text + grown)
            kept[-1] = Screen(cue._replace(end=screen.cue.end), [*lines[:-1], longer])
        if fresh:
            lines = [line for line in screen.lines if line.text][-len(fresh) :]
            kept.append(Screen(screen.cue, lines))
    return kept


def _carried(before: list[str], after: list[str]) -> int:
    """How many characters at the start of `after` are the last lines of `before`."""
    text = "\n".join(after)
    for first in range(len(before)):
        old = "\n".join(before[first:])
        following = text[len(old) : len(old) + 1]
        if text.startswith(old) and (not following.isalnum() or is_unspaced(following)):
            return len(old)
    return 0


def _as_cue(screen: Screen) -> Cue:
    """It has a speaker only if one person says all of it."""
    speakers = {line.speaker for line in screen.lines if line.speaker}
    if screen.lines[0].speaker is None:
        speakers.add(screen.cue.speaker or "")
    speaker = speakers.pop() if len(speakers) == 1 else None
    return screen.cue._replace(text=join_words(screen.texts), speaker=speaker or None)


def _apart(cues: Sequence[Cue], removed: Counter[str]) -> list[Cue]:
    """A cue that lingers ends where the next starts. People who speak at once share a cue."""
    kept = list(cues[:1])
    for cue in cues[1:]:
        last = kept[-1]
        overlap, end = last.end - cue.start, max(last.end, cue.end)
        differ = bool(last.speaker and cue.speaker and last.speaker != cue.speaker)
        interrupts = cue.end < last.end - _NEAR_SECONDS or (differ and overlap > _NEAR_SECONDS)
        if overlap > 0 and (
            cue.start - last.start < _SAME_SECONDS
            or (interrupts and end - last.start <= _LONGEST_JOINED_SECONDS)
        ):
            speaker = last.speaker if last.speaker == cue.speaker else None
            text = join_words([last.text, cue.text])
            kept[-1] = last._replace(end=end, text=text, speaker=speaker)
            continue
        if overlap > 0:
            kept[-1] = last._replace(end=cue.start)
            removed["overlaps with the next cue"] += 1
        kept.append(cue)
    return kept
