"""Finds a recording's transcript, for its words to be given to the speakers."""

from pathlib import Path, PurePosixPath

from dalsegno.driver import Task
from dalsegno.errors import InputError
from dalsegno.media.turns.words import Said, read_words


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
