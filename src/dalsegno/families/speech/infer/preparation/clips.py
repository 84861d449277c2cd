"""Makes clips of one recording, from whatever text it has."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import numpy as np

from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.data.item import Item
from dalsegno.families.speech.data.segments import cue_of, whole_file
from dalsegno.families.speech.data.sidecars import is_cue, lines_of
from dalsegno.families.speech.models.alignment import judging
from dalsegno.families.speech.models.alignment.cutting import cut_clips
from dalsegno.families.speech.models.alignment.decoding import Decoded, RecordingDecoder
from dalsegno.families.speech.models.alignment.judging import Evidence
from dalsegno.families.speech.models.alignment.synchronizing import spoken_spans, synchronized
from dalsegno.families.speech.models.alignment.words import AlignedWord, Alignment, align
from dalsegno.families.speech.models.transcript import Word, text_of

OUTSIDE = "subtitles that could not be placed"

_DECOYS = 2
_FEWEST_UNWRITTEN_SECONDS = 1.0

Source = Literal["given", "aligned", "model"]


class Clip(NamedTuple):
    item: int
    """Which of the recording's items it comes from."""
    start: float | None
    end: float | None
    """Seconds into the file."""
    text: str
    source: Source
    recognized: str = ""
    """What the model wrote there."""
    score: float | None = None
    evidence: Evidence | None = None
    fault: str | None = None


class Prepared(NamedTuple):
    clips: list[Clip]
    correction: str | None = None
    """What was done to its subtitles."""


def prepare_recording(
    decoder: RecordingDecoder, items: Sequence[Item], decoys: Sequence[str], longest: float
) -> Prepared:
    """`items` are one subtitle file's cues, or else one item. `decoys` are other items' texts."""
    item = items[0]
    if is_cue(item):
        return _of_cues(decoder.decode(whole_file(item)), items, decoys, longest)
    if not (lines := lines_of(item)):
        return Prepared(_of_speech(decoder.transcribe(item), item, longest))
    decoded, text = decoder.decode(item), item.label(*TRANSCRIPT_COLUMNS)
    if decoded.duration > longest:
        return Prepared([_later(each, item) for each in _of_text(decoded, lines, longest)])
    (clip,) = _weighed(decoded, [Clip(0, 0, np.inf, text, "given")], decoys)
    return Prepared([clip._replace(start=item.start, end=item.end)])


def _of_cues(
    decoded: Decoded, items: Sequence[Item], decoys: Sequence[str], longest: float
) -> Prepared:
    cues = list(map(cue_of, items))
    alignment = align(decoded.emissions, [cue.text for cue in cues], decoded.powers)
    moved, correction = synchronized(cues, spoken_spans(alignment.words), decoded.duration)
    clips = [
        Clip(number, new.start, new.end, new.text, "given" if new.start == old.start else "aligned")
        if new
        else Clip(number, old.start, old.end, old.text, "given", fault=OUTSIDE)
        for number, (old, new) in enumerate(zip(cues, moved, strict=True))
    ]
    return Prepared(_weighed(decoded, clips, decoys), correction)


def _of_text(decoded: Decoded, lines: Sequence[str], longest: float) -> list[Clip]:
    alignment = align(decoded.emissions, lines, decoded.powers)
    words, cuts = alignment.words, cut_clips(alignment, decoded.powers, longest)
    clips = [Clip(0, *cut[:2], _text(words[cut.first : cut.last]), "aligned") for cut in cuts]
    is_used = np.zeros(len(words), bool)
    for cut in cuts:
        is_used[cut.first : cut.last] = True
    for used, run in groupby(zip(is_used, words, strict=True), key=lambda pair: pair[0]):
        if not used:
            text = _text([word for _, word in run])
            clips.append(Clip(0, None, None, text, "given", fault=judging.UNSPOKEN))
    edges = [(0, 0), *(cut[:2] for cut in cuts), (decoded.duration, 0)]
    for (_, start), (end, _) in pairwise(edges):
        inside = _words_between(decoded, start, end)
        if len(inside) > 1 and inside[-1].end - inside[0].start >= _FEWEST_UNWRITTEN_SECONDS:
            clips.append(Clip(0, start, end, "", "given", fault=judging.UNWRITTEN))
    return _weighed(decoded, clips, ())


def _of_speech(decoded: Decoded, item: Item, longest: float) -> list[Clip]:
    def labelled(start: float | None, end: float | None, words: Sequence[Word]) -> Clip:
        score = round(float(np.mean([word.score for word in words])), 4)
        return Clip(0, start, end, text_of(words), "model", text_of(words), score)

    if not (words := decoded.words):
        return [Clip(0, item.start, item.end, "", "model", fault=judging.SILENT)]
    if decoded.duration <= longest:
        return [labelled(item.start, item.end, words)]
    cuts = cut_clips(Alignment.of_transcript(words), decoded.powers, longest)
    return [_later(labelled(*cut[:2], words[cut.first : cut.last]), item) for cut in cuts]


def _weighed(decoded: Decoded, clips: Sequence[Clip], decoys: Sequence[str]) -> list[Clip]:
    """With what the model wrote, and the evidence. A recording's clips are each other's decoys."""
    texts = [clip.text for clip in clips if clip.fault is None]
    weighed = []
    for number, clip in enumerate(clips):
        if clip.start is not None and clip.end is not None:
            clip = clip._replace(recognized=text_of(_words_between(decoded, clip.start, clip.end)))
        if clip.fault is None and clip.start is not None and clip.end is not None:
            others = [texts[(number + 2 + 5 * each) % len(texts)] for each in range(_DECOYS)]
            emissions = decoded.emissions.between(clip.start, clip.end)
            evidence = judging.weigh(emissions, clip.text, others if len(texts) > 2 else decoys)
            clip = clip._replace(score=evidence.score, evidence=evidence)
        weighed.append(clip)
    return weighed


def _words_between(decoded: Decoded, start: float, end: float) -> list[Word]:
    first, last = (
        bisect_left(decoded.words, 2 * each, key=lambda w: w.start + w.end) for each in (start, end)
    )
    return decoded.words[first:last]


def _text(words: Sequence[AlignedWord]) -> str:
    return text_of(Word(word.word, 0, 0, word.follows_space) for word in words)


def _later(clip: Clip, item: Item) -> Clip:
    if clip.start is None or clip.end is None or not item.start:
        return clip
    return clip._replace(
        start=round(clip.start + item.start, 3), end=round(clip.end + item.start, 3)
    )
