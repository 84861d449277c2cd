"""Who said what: a transcript's words, given to the speakers whose turns they fall in."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from dalsegno.data.driver import Task
from dalsegno.errors import InputError
from dalsegno.escaping import drop_controls
from dalsegno.media.turns.annotations import Turn
from dalsegno.media.turns.subtitles import Cue, format_srt
from dalsegno.media.turns.words import Said, read_words

_UNKNOWN = "UNKNOWN"
_CUE_CHARACTERS = 70
_CUE_SECONDS = 6.0


class Remark(NamedTuple):
    """What one speaker says until another takes over."""

    speaker: str
    words: list[Said]

    @property
    def text(self) -> str:
        return " ".join("".join(word.text for word in self.words).split())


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
    return "".join(drop_controls(f"{remark.speaker}: {remark.text}") + "\n" for remark in remarks)


def format_subtitles(remarks: Sequence[Remark]) -> str:
    parts = (part for remark in remarks for part in _readable_parts(remark))
    return format_srt(
        Cue(part.words[0].start, part.words[-1].end, f"{part.speaker}: {part.text}")
        for part in parts
    )


def find_words(folder: Path, task: Task, name: str) -> list[Said]:
    """A recording's transcript, as `speech transcribe`, Whisper or whisper.cpp names it."""
    stems = [task.stem, name]
    if "/" not in name:  # then no other recording has this file's name
        stems += [PurePosixPath(each).name for each in (task.stem, task.item.name)]
    for path in (folder / f"{stem}.json" for stem in stems):
        if path.is_file():
            return _within_part(read_words(path), task.item.start, task.item.end)
    raise InputError(
        "there is no such transcript",
        path=folder / f"{task.stem}.json",
        remedy="Give --words the folder that `dalsegno speech transcribe` or Whisper wrote.",
    )


def _within_part(words: list[Said], start: float | None, end: float | None) -> list[Said]:
    """A transcript's times count from the file's start, and turns from that of a listed part."""
    if start is None:
        return words
    inside = (word for word in words if start <= word.start and (end is None or word.start < end))
    return [Said(word.text, word.start - start, word.end - start) for word in inside]


def _readable_parts(remark: Remark) -> Iterator[Remark]:
    part: list[Said] = []
    for word in remark.words:
        is_full = sum(len(each.text) for each in (*part, word)) > _CUE_CHARACTERS
        if part and (is_full or word.end - part[0].start > _CUE_SECONDS):
            yield Remark(remark.speaker, part)
            part = []
        part.append(word)
    yield Remark(remark.speaker, part)
