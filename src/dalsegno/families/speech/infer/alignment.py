"""Times the words of the texts beside recordings, and writes them as subtitles and as JSON."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from dalsegno.driver import Driver, Task
from dalsegno.families.speech.data.sidecars import WITH_TEXT, lines_of
from dalsegno.families.speech.models.alignment.decoding import RecordingDecoder
from dalsegno.families.speech.models.alignment.words import AlignedWord, align
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.models.transcribing.transcriber import Precision
from dalsegno.families.speech.models.transcript import Word, text_of
from dalsegno.media.turns.subtitles import cues_of, format_srt
from dalsegno.media.turns.words import Remark, Said
from dalsegno.outputs import JobOptions
from dalsegno.storage import versioned_json

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1


def align_files(
    model: Recognizer,
    places: Sequence[str | os.PathLike[str]],
    out: Path,
    *,
    options: Mapping[str, Any],
    precision: Precision | None,
    job: JobOptions,
) -> dict[str, Any]:
    """`options` is what the caller has set on the model, for the record."""

    def work(task: Task) -> tuple[int, int]:
        item = task.item
        if not (lines := lines_of(item)):
            raise item.error(
                f"{item.name} has no text to align",
                "Put NAME.txt beside it, or list it with a transcript column.",
            )
        decoded = decoder.decode(item)
        words = align(decoded.emissions, lines, decoded.powers).words
        _write(task, words, decoded.duration)
        unspoken = sum(word.start is None for word in words)
        if 2 * unspoken > len(words):
            logger.warning(
                "Only %d of the %d words for %s were found. Is it the right text, and does the "
                "model know its language?",
                *(len(words) - unspoken, len(words), item.name),
            )
        return len(words), unspoken

    settings = {"model": model.identity(), "precision": precision, **options}
    outputs = job.outputs("speech align", settings, model.location)
    driver = Driver(
        places,
        WITH_TEXT,
        lambda stem: [out / f"{stem}.srt", out / f"{stem}.json"],
        outputs,
        shard=job.shard,
    )
    decoder = RecordingDecoder(model, [task.item for task in driver.tasks()], precision=precision)
    counts = driver.run(work)
    driver.finish()
    return {
        "files": driver.written,
        "skipped": driver.skipped,
        "words": sum(words for words, _ in counts),
        "unspoken": sum(unspoken for _, unspoken in counts),
    }


def _write(task: Task, words: Sequence[AlignedWord], duration: float) -> None:
    """Times count from the start of the file, also for a part of one."""

    def timed(word: AlignedWord) -> Word | None:
        if word.start is None or word.end is None:
            return None
        start, end = (round((task.item.start or 0) + each, 3) for each in (word.start, word.end))
        return Word(word.word, start, end, word.follows_space)

    spoken = list(map(timed, words))
    entries = [
        {"word": word.word, "start": at and at.start, "end": at and at.end}
        | {"score": round(word.score, 3), "spoken": at is not None}
        for word, at in zip(words, spoken, strict=True)
    ]
    text = text_of(Word(word.word, 0, 0, word.follows_space) for word in words)
    content = {"audio": task.item.name, "duration": duration, "text": text, "words": entries}
    lines = groupby(zip(words, spoken, strict=True), key=lambda pair: pair[0].line)
    said = (
        [Said(" " * at.follows_space + at.word, *at[1:3]) for _, at in line if at]
        for _, line in lines
    )
    cues = cues_of(Remark(None, each) for each in said if each)
    subtitle_file, words_file = task.outputs
    subtitle_file.write_bytes(format_srt(cues).encode())
    words_file.write_bytes(versioned_json(content, _FORMAT_VERSION))
