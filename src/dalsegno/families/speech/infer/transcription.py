"""Transcribes files, and writes each as text, as subtitles and as timed words."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from dalsegno.data.audio import AUDIO, Recording
from dalsegno.data.driver import Driver, Task
from dalsegno.families.speech.models.extraction import evaluating, run_in_batches
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.transcript import Transcript, Word, text_of
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.turns.subtitles import Cue, format_srt
from dalsegno.outputs import Outputs
from dalsegno.storage import versioned_json

_FORMAT_VERSION = 1
_SUFFIXES = (".txt", ".srt", ".json")
_LONGEST_CUE_SECONDS = 7
_LONGEST_CUE_CHARACTERS = 84
_PAUSE_SECONDS = 0.8
_SENTENCE_ENDS = tuple(".?!。？！")


def transcribe_files(
    model: Recognizer,
    places: Sequence[str | os.PathLike[str]],
    out: Path,
    *,
    options: Mapping[str, Any],
    overwrite: bool,
    skip_existing: bool,
    shard: str | None,
) -> dict[str, Any]:
    """`options` is what the caller has set on the model, for the record."""

    def work(tasks: Sequence[Task]) -> list[float]:
        transcripts = _transcripts(model, [Recording(task.item) for task in tasks])
        for task, transcript in zip(tasks, transcripts, strict=True):
            _write(task, transcript)
        return [transcript.duration for transcript in transcripts]

    outputs = Outputs(
        "speech transcribe",
        {"model": model.identity(), **options},
        overwrite=overwrite,
        skip_existing=skip_existing,
        inputs=[model.location],
    )
    driver = Driver(
        places,
        AUDIO,
        lambda stem: [out / (stem + each) for each in _SUFFIXES],
        outputs,
        shard=shard,
    )
    seconds = run_in_batches(driver, model, work)
    driver.finish()
    return {"files": driver.written, "skipped": driver.skipped, "seconds": sum(seconds)}


def cues_of(words: Sequence[Word]) -> Iterator[Cue]:
    """A cue ends with a sentence, at a pause, or before it grows too long to read."""
    shown: list[Word] = []
    for word in words:
        if shown and (
            shown[-1].word.endswith(_SENTENCE_ENDS)
            or word.start - shown[-1].end > _PAUSE_SECONDS
            or word.end - shown[0].start > _LONGEST_CUE_SECONDS
            or len(text_of([*shown, word])) > _LONGEST_CUE_CHARACTERS
        ):
            yield Cue(shown[0].start, shown[-1].end, text_of(shown))
            shown = []
        shown.append(word)
    if shown:
        yield Cue(shown[0].start, shown[-1].end, text_of(shown))


def _transcripts(model: Recognizer, recordings: Sequence[Recording]) -> list[Transcript]:
    if len(recordings) == 1:
        return [model.transcribe_stream(recordings[0].stream(SAMPLE_RATE))]
    clips = [torch.from_numpy(recording.read(SAMPLE_RATE)) for recording in recordings]
    if max(map(len, clips)) > model.longest_clip:
        return [model.transcribe(clip) for clip in clips]
    with evaluating(model), torch.no_grad():
        heard = zip(model.words_in_clips(clips), clips, strict=True)
    return [Transcript.of_words(words, len(clip) / SAMPLE_RATE) for words, clip in heard]


def _write(task: Task, transcript: Transcript) -> None:
    """Times count from the start of the file, also for a part of one."""
    offset = task.item.start or 0
    words = [
        word._replace(start=round(word.start + offset, 3), end=round(word.end + offset, 3))
        for word in transcript.words
    ]
    content = {
        "audio": task.item.name,
        "duration": transcript.duration,
        "text": transcript.text,
        "words": [{"word": each.word, "start": each.start, "end": each.end} for each in words],
    }
    text_file, subtitle_file, words_file = task.outputs
    words_file.write_bytes(versioned_json(content, _FORMAT_VERSION))
    text_file.write_bytes(f"{transcript.text}\n".encode())
    subtitle_file.write_bytes(format_srt(cues_of(words)).encode())
