"""Transcripts that lie beside their recordings: subtitles, or plain text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dalsegno.data.audio import AUDIO
from dalsegno.data.blob import Blob
from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.data.kind import Notes
from dalsegno.data.manifest import Item
from dalsegno.errors import InputError
from dalsegno.families.speech.data.vocabulary import tidy
from dalsegno.media.text import decode_text
from dalsegno.media.turns.subtitles import SUBTITLE_SUFFIXES, parse_cues

_SUFFIXES = (*SUBTITLE_SUFFIXES, ".txt")
"""The first that a recording has is used."""
_LANGUAGE_TAG = re.compile(r"\.[a-z]{2,3}([-_]\w{2,8})?$", re.I)
_NOT_SPOKEN = re.compile(r"\[[^\[\]]*\]|^\([^()]*\)$|[♪♫]")


def _with_transcripts(items: list[Item], files: dict[str, Blob], notes: Notes) -> Iterator[Item]:
    exact: dict[tuple[str, str], list[Blob]] = defaultdict(list)
    tagged: dict[tuple[str, str], list[Blob]] = defaultdict(list)
    for blob in files.values():
        stem, _, suffix = blob.file.rpartition(".")
        exact[stem, f".{suffix.lower()}"].append(blob)
        if blob.file.lower().endswith(SUBTITLE_SUFFIXES):  # as in talk.en.vtt
            tagged[_LANGUAGE_TAG.sub("", stem), f".{suffix.lower()}"].append(blob)
    for item in items:
        is_whole = item.start is None and item.end is None
        found = _companions_of(item, exact, tagged)
        if not found or not is_whole or item.problem or item.label(*TRANSCRIPT_COLUMNS):
            yield item
        elif len(found) > 1:
            names = " and ".join(blob.file.rpartition("/")[2] for blob in found)
            yield item.refused(f"both {names} could be its transcript", "Keep one of them.")
        else:
            try:
                yield from _transcribed(item, found[0], notes)
            except InputError as problem:
                yield replace(item, problem=problem)


def _companions_of(item: Item, *indexes: Mapping[tuple[str, str], list[Blob]]) -> list[Blob]:
    stems = (item.blob.file, item.blob.file.rpartition(".")[0])
    keys = [(stem, suffix) for suffix in _SUFFIXES for stem in stems]
    return next((index[key] for key in keys for index in indexes if key in index), [])


def _transcribed(item: Item, blob: Blob, notes: Notes) -> Iterator[Item]:
    def saying(text: str) -> dict[str, str]:
        return {**item.labels, TRANSCRIPT_COLUMNS[0]: text}

    text = decode_text(blob.read_bytes(), str(blob))
    if not blob.file.lower().endswith(SUBTITLE_SUFFIXES):
        yield replace(item, labels=saying(tidy(text))) if tidy(text) else item
        return
    cues = parse_cues(text, str(blob))
    if not cues:
        yield item
    for cue in cues:
        spoken = tidy(_NOT_SPOKEN.sub(" ", cue.text))
        if cue.end == cue.start or not any(map(str.isalnum, spoken)):
            notes.pass_over("cues with no speech")
        else:
            segment = replace(item, start=cue.start, end=cue.end, labels=saying(spoken))
            yield replace(segment, listing=str(blob), line=cue.line)


TRANSCRIBED = replace(
    AUDIO, name=f"{AUDIO.name}-transcribed-1", companions=_SUFFIXES, pair=_with_transcripts
)
