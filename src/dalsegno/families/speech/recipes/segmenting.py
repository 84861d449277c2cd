"""Before the first step: cuts up long recordings by their texts, and puts subtitles in step."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from dalsegno.cache import Entry
from dalsegno.data.audio import Recording
from dalsegno.data.corpus import open_corpus
from dalsegno.data.item import Item
from dalsegno.data.manifest import RecordBatch, column, translated
from dalsegno.driver.progress import ItemProgress
from dalsegno.engine.contract.model import Model
from dalsegno.engine.environment import training_device
from dalsegno.errors import InputError
from dalsegno.families.speech.config.tuning import TranscriptConfig
from dalsegno.families.speech.data.corpora import label_bytes, transcribed_kind
from dalsegno.families.speech.data.segments import (
    Segment,
    by_recording,
    cue_of,
    recording_key,
    whole_file,
)
from dalsegno.families.speech.data.sidecars import is_cue, lines_of
from dalsegno.families.speech.models.alignment.cutting import cut_clips
from dalsegno.families.speech.models.alignment.decoding import RecordingDecoder
from dalsegno.families.speech.models.alignment.synchronizing import (
    is_in_step,
    spoken_spans,
    synchronized,
)
from dalsegno.families.speech.models.alignment.words import align
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.media.problems import Problems
from dalsegno.media.transcripts.reading import TRANSCRIPT_SUFFIXES
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

_VERSION = 2
_FEWEST_LONG_BYTES = 60
_LONGEST_CUT_SECONDS = 20
_SAMPLES, _SAMPLE_SECONDS = 3, 25
_FEWEST_FOREIGN_LETTERS = 200
"""So much speech without one cue found is no accident, where the model follows other files."""


class Finding(NamedTuple):
    segments: list[Segment] | None
    """None leaves the items as they are."""
    state: Literal["matches", "differs", "unknown"] = "matches"
    note: str | None = None


def find_segments(
    config: TranscriptConfig, origin: Model | None, columns: tuple[str, ...]
) -> dict[str, list[Segment]]:
    """With the starting model. Each recording's result is cached, so a killed survey continues."""
    if not isinstance(origin, Recognizer) or not config.data.align:
        return {}
    recordings = _candidates(config, columns)
    if not recordings:
        return {}
    longest = min(config.data.longest_seconds, _LONGEST_CUT_SECONDS)
    items = [item for own in recordings for item in own]
    decoder = cache(
        lambda: RecordingDecoder(origin.to(training_device(config.train.device)), items, columns)
    )
    settings = [_VERSION, origin.identity(), getattr(origin, "language", None), longest]
    logger.info("Checking the texts of %d recordings with the starting model.", len(recordings))
    findings = []
    with ItemProgress(len(recordings), "recordings") as progress:
        for own in recordings:
            key = digest_json(
                [
                    settings,
                    whole_file(own[0]).content_key(),
                    recording_key(own, columns),
                    [dict(e.labels) for e in own],
                ]
            )
            entry = Entry("segments", key)
            if (stored := entry.read()) is None:
                examine = _synchronize if is_cue(own[0]) else _cut
                stored = json.dumps(examine(decoder(), own, columns, longest)).encode()
                with suppress(OSError):
                    entry.write(lambda file, content=stored: file.write(content)).close()  # type: ignore[misc]
            findings.append(Finding(*json.loads(stored)))
            progress.advance(1)
    origin.cpu()
    _report(recordings, findings, skip_bad=config.data.skip_bad)
    return {
        recording_key(own, columns): found.segments or []
        for own, found in zip(recordings, findings, strict=True)
        if found.segments is not None or (found.state == "differs" and _any_match(findings))
    }


def _candidates(config: TranscriptConfig, columns: tuple[str, ...]) -> list[list[Item]]:
    """Subtitles of every split, and training items that are too long.

    A held-out recording with an untimed text is scored whole: cutting it would leave out what the
    starting model finds hard. The listing is lazy, as late subtitles run past the recording's end.
    """
    data = config.data
    corpus = open_corpus(
        data.model_copy(update={"lazy": True, "skip_bad": True}),
        transcribed_kind(data, columns),
        "all",
    )
    seconds, manifest = corpus.seconds(), corpus.manifest
    may_be_long = (
        np.isnan(seconds) & (label_bytes(corpus, columns) > _FEWEST_LONG_BYTES) & (not data.lazy)
    )
    is_suspect = (may_be_long | (seconds > data.longest_seconds)) & manifest.among(
        "split", ["train", None]
    )
    is_subtitled = manifest.compute(_has_transcript_file)
    found = []
    for own in by_recording(corpus.where(is_suspect | is_subtitled, "")):
        first = own[0]
        if first.blob.member is None and first.label(*columns) and not first.counts_frames:
            with suppress(InputError):  # reported when the data is opened
                length = Recording(whole_file(first) if is_cue(first) else first).info.seconds
                if is_cue(first) or (
                    length > data.longest_seconds and first.split in ("train", None)
                ):
                    found.append(own)
    return found


def _has_transcript_file(batch: RecordBatch) -> pa.Array:
    listings = column(batch, "listing").cast(pa.string()).fill_null("")
    return translated(listings, lambda name: name.lower().endswith(TRANSCRIPT_SUFFIXES))


def _cut(
    decoder: RecordingDecoder, items: Sequence[Item], columns: tuple[str, ...], longest: float
) -> Finding:
    (item,) = items
    decoded, text, origin = decoder.decode(item), item.label(*columns), item.start or 0
    alignment = align(decoded.emissions, lines_of(item, columns), decoded.powers)
    spans, end = [], 0
    for word in alignment.words:
        start = text.index(word.word, end)
        spans.append((start, end := start + len(word.word)))
    cuts = cut_clips(alignment, decoded.powers, longest)
    if (
        4 * sum(cut.last - cut.first for cut in cuts) < len(spans)
        and 4 * sum(cut.end - cut.start for cut in cuts) < decoded.duration
    ):
        return Finding(None, "differs")
    segments = [
        (0, round(origin + start, 3), round(origin + end, 3), spans[first][0], spans[last - 1][1])
        for start, end, first, last in cuts
    ]
    return Finding(segments)


def _synchronize(
    decoder: RecordingDecoder, items: Sequence[Item], columns: tuple[str, ...], _longest: float
) -> Finding:
    """A few stretches are enough to show that a file is in step. Otherwise all of it is aligned."""
    cues, file = [cue_of(item, columns) for item in items], whole_file(items[0])
    lines, duration = [cue.text for cue in cues], Recording(file).info.seconds
    if duration > 2 * _SAMPLES * _SAMPLE_SECONDS:
        samples, transcribed = [], 0
        for place in np.linspace(0, len(cues) - 1, _SAMPLES).round().astype(int):
            start = float(np.clip(cues[place].start - 2, 0, duration - _SAMPLE_SECONDS))
            emissions = decoder.decode(
                replace(file, start=start, end=start + _SAMPLE_SECONDS)
            ).emissions
            spans = spoken_spans(align(emissions, lines).words)
            samples.append({line: (start + a, start + b) for line, (a, b) in spans.items()})
            transcribed += len(emissions.best_letters()[0])
        if not any(samples):
            return Finding(None, "differs" if transcribed >= _FEWEST_FOREIGN_LETTERS else "unknown")
        together = {line: span for each in samples for line, span in each.items()}
        if all(is_in_step(cues, each) for each in (*samples, together)):
            return Finding(None)
    decoded = decoder.decode(file)
    if not (spans := spoken_spans(align(decoded.emissions, lines, decoded.powers).words)):
        is_foreign = len(decoded.emissions.best_letters()[0]) >= _FEWEST_FOREIGN_LETTERS
        return Finding(None, "differs" if is_foreign else "unknown")
    moved, correction = synchronized(cues, spans, duration)
    if correction is None:
        return Finding(None)
    segments = [(n, cue.start, cue.end, 0, len(cue.text)) for n, cue in enumerate(moved) if cue]
    return Finding(segments, note=correction)


def _any_match(findings: Sequence[Finding]) -> bool:
    return any(each.state == "matches" for each in findings)


def _report(
    recordings: Sequence[Sequence[Item]], findings: Sequence[Finding], *, skip_bad: bool
) -> None:
    """A text that matches nothing is refused only if the model has shown that it knows others."""
    problems, unchecked = Problems(skip_bad=skip_bad), []
    for (item, *_), found in zip(recordings, findings, strict=True):
        place = item.listing or str(item.blob)
        if found.note:
            logger.warning(
                "%s is out of step with its audio, and was corrected: %s.", place, found.note
            )
        if found.state == "differs" and _any_match(findings):
            cause = f"the starting model finds none of its text in {item.recording}"
            remedy = (
                "Check that it is that recording's and no translation, or set data.align=false."
            )
            problems.add(InputError(cause, path=place, remedy=remedy))
        elif found.state != "matches":
            unchecked.append(place)
    problems.settle()
    for problem in problems:
        logger.warning("Left out: %s", problem.summary)
    if unchecked:
        logger.warning(
            "The starting model recognises nothing of the text of %s%s, so its times are not known "
            "to be right. Check that the text belongs to the audio.",
            *(unchecked[0], f" and {len(unchecked) - 1} more" * (len(unchecked) > 1)),
        )
