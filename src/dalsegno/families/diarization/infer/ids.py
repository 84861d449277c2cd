"""The ids under which `run` writes recordings. References name them without their folders."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import read_corpus
from dalsegno.driver.stems import unique_stems
from dalsegno.errors import InputError
from dalsegno.media.turns.annotations import recording_id


def recording_ids(places: Sequence[Path | str]) -> dict[str, str]:
    """By the file driver's stem: the file's name, with as many folders as tell it apart."""
    corpora = []
    for place in places:
        with suppress(InputError):  # the driver reports it
            corpora.append(read_corpus(place, AUDIO, lazy=True))
    namesakes: dict[str, dict[str, list[str]]] = {}
    for stem in filter(None, unique_stems(corpora)):
        parts = [part if part.strip(".") else "_" for part in _plain_id(stem).split("/")]
        namesakes.setdefault(parts[-1].casefold(), {})[stem] = parts
    ids: dict[str, str] = {}
    for group in namesakes.values():
        ids.update(zip(group, _distinct(list(group.values())), strict=True))
    return ids


def _plain_id(stem: str) -> str:
    """One that reads back as itself, which `a.wav`, from `a.wav.flac`, would not."""
    while (shorter := recording_id(stem)) != stem:
        stem = shorter
    return stem


def _distinct(paths: Sequence[list[str]]) -> list[str]:
    for depth in range(1, max(map(len, paths)) + 1):
        ids = ["/".join(parts[-depth:]) for parts in paths]
        if len({each.casefold() for each in ids}) == len(ids):
            return ids
    return [f"{parts[-1]}-{number}" for number, parts in enumerate(paths, 1)]
