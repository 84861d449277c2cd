"""Transcribes files, and writes each as text, as subtitles and as timed words."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.data.audio import AUDIO, Recording
from dalsegno.driver import Driver, Task
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.transcribing.transcriber import Transcriber
from dalsegno.families.speech.models.transcript import Transcript
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.turns.annotations import Turn
from dalsegno.media.turns.subtitles import cues_of, format_srt, format_vtt
from dalsegno.media.turns.words import Remark, Said, attribute, format_text
from dalsegno.outputs import JobOptions
from dalsegno.storage import versioned_json

_FORMAT_VERSION = 1
_SUFFIXES = (".txt", ".srt", ".vtt", ".json")
_BATCH_SAMPLES = 240 * SAMPLE_RATE
"""Of the files that are under way together, so that short ones can share a batch."""


class Diarizer(NamedTuple):
    """Another family's model, as the command hands it over."""

    turns: Callable[[Recording], Sequence[Turn]]
    location: str | None


def transcribe_files(
    model: Recognizer,
    transcriber: Transcriber,
    places: Sequence[str | os.PathLike[str]],
    out: Path,
    *,
    diarizer: Diarizer | None,
    options: Mapping[str, Any],
    inputs: Sequence[Path | None],
    job: JobOptions,
) -> dict[str, Any]:
    """`options` and `inputs` are the settings and the files that `transcriber` was made with."""

    def work(tasks: Sequence[Task]) -> list[float]:
        recordings = [Recording(task.item) for task in tasks]
        streams = [recording.stream(SAMPLE_RATE) for recording in recordings]
        transcripts = transcriber.transcribe_streams(streams)
        for task, recording, transcript in zip(tasks, recordings, transcripts, strict=True):
            turns = diarizer.turns(recording) if diarizer and transcript.words else None
            _write(task, transcript, turns)
        return [transcript.duration for transcript in transcripts]

    outputs = job.outputs(
        "speech transcribe",
        {"model": model.identity(), **options},
        model.location,
        diarizer.location if diarizer else None,
        *inputs,
    )
    driver = Driver(
        places,
        AUDIO,
        lambda stem: [out / (stem + each) for each in _SUFFIXES],
        outputs,
        shard=job.shard,
    )
    seconds = driver.run_in_batches(
        work,
        length=lambda task: max(Recording(task.item).info.length(SAMPLE_RATE), 15 * SAMPLE_RATE),
        budget=_BATCH_SAMPLES,
    )
    driver.finish()
    return {"files": driver.written, "skipped": driver.skipped, "seconds": sum(seconds)}


def _write(task: Task, transcript: Transcript, turns: Sequence[Turn] | None) -> None:
    """Times count from the start of the file, also for a part of one."""
    offset = task.item.start or 0
    said = [
        Said(" " * each.follows_space + each.word, each.start + offset, each.end + offset)
        for each in transcript.words
    ]
    if turns is None:
        remarks = [Remark(None, said)]
    else:
        moved = [Turn(turn.start + offset, turn.end + offset, turn.label) for turn in turns]
        remarks = attribute(said, moved)
    speakers = (remark.speaker for remark in remarks for _ in remark.words)
    words = [
        {"word": word.word, "start": round(start, 3), "end": round(end, 3), "score": word.score}
        | ({"speaker": speaker} if speaker else {})
        for word, (_, start, end), speaker in zip(transcript.words, said, speakers, strict=True)
    ]
    content = {
        "audio": task.item.name,
        "duration": transcript.duration,
        "language": transcript.language,
        "text": transcript.text,
        "words": words,
    }
    cues = cues_of(remarks)
    text_file, srt_file, vtt_file, words_file = task.outputs
    words_file.write_bytes(versioned_json(content, _FORMAT_VERSION))
    text_file.write_bytes(format_text(remarks).encode())
    srt_file.write_bytes(format_srt(cues).encode())
    vtt_file.write_bytes(format_vtt(cues).encode())
