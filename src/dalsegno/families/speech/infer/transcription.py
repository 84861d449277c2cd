"""Transcribes files, and writes each as text, as subtitles and as timed words."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from dalsegno.data.audio import AUDIO, Recording
from dalsegno.data.driver import Driver, Task
from dalsegno.data.outputs import require_folder
from dalsegno.errors import InputError
from dalsegno.families.speech.models.extraction import evaluating, run_in_batches
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.transcript import Transcript, Word, text_of
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.turns.subtitles import Cue, format_srt
from dalsegno.storage import versioned_json, write_atomically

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
    skip_existing: bool,
    shard: str | None,
) -> dict[str, Any]:
    def work(tasks: Sequence[Task]) -> list[float]:
        transcripts = _transcripts(model, [Recording(task.item) for task in tasks])
        for task, transcript in zip(tasks, transcripts, strict=True):
            _write(task, transcript)
        return [transcript.duration for transcript in transcripts]

    require_folder(out)
    driver = Driver(
        places,
        AUDIO,
        lambda stem: [out / f"{stem}{suffix}" for suffix in _SUFFIXES],
        skip_existing=skip_existing,
        shard=shard,
    )
    for task in driver.tasks():
        _protect_references(task)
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


def _protect_references(task: Task) -> None:
    """A transcript beside its recording is the user's own, unless our words lie there too."""
    *transcripts, words_file = task.outputs
    for path in filter(Path.exists, transcripts):
        is_beside = path.parent.resolve() == Path(task.item.blob.file).parent.resolve()
        if is_beside and not words_file.exists():
            raise InputError(
                "it would be replaced, and this command did not write it",
                path=path,
                remedy="Choose another --out.",
            )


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
    # The words come first, as they mark the other two as ours.
    write_atomically(words_file, versioned_json(content, _FORMAT_VERSION))
    write_atomically(text_file, f"{transcript.text}\n".encode())
    write_atomically(subtitle_file, format_srt(cues_of(words)).encode())
