"""Transcripts that lie beside their recordings: subtitles, annotations or plain text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from dalsegno.data.audio import AUDIO
from dalsegno.data.blob import Blob
from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.data.kind import Notes
from dalsegno.data.manifest import Item
from dalsegno.errors import InputError
from dalsegno.media.transcripts.formats import TIMED_SUFFIXES
from dalsegno.media.transcripts.languages import language_in_name
from dalsegno.media.transcripts.reading import TRANSCRIPT_SUFFIXES, read_transcript

_TEXT_TAGS = ("transcript", "transcription", "trans", "normalized")
"""Any subtitles are a transcript, but `talk.notes.txt` is not."""


class _Sidecar(NamedTuple):
    blob: Blob
    tags: list[str]
    """As in `talk.en.forced.vtt`."""
    suffix: str

    @property
    def rank(self) -> tuple[bool, bool, int]:
        is_untimed = self.suffix not in TIMED_SUFFIXES
        return is_untimed, bool(self.tags), TRANSCRIPT_SUFFIXES.index(self.suffix)


def _with_transcripts(items: list[Item], files: dict[str, Blob], notes: Notes) -> Iterator[Item]:
    by_stem = _by_stem(files.values(), {stem for item in items for stem in _stems(item)})
    for item in items:
        is_whole = item.start is None and item.end is None
        found = [each for stem in _stems(item) for each in by_stem.get(stem, [])]
        if not found or not is_whole or item.problem or item.label(*TRANSCRIPT_COLUMNS):
            yield item
            continue
        try:
            yield from _transcribed(item, _chosen(item, found), notes)
        except InputError as problem:
            yield replace(item, problem=problem)


def _stems(item: Item) -> tuple[str, str]:
    return item.blob.file, item.blob.file.rpartition(".")[0]


def _by_stem(blobs: Iterable[Blob], stems: set[str]) -> dict[str, list[_Sidecar]]:
    """A file belongs to the recording with the longest name that its own begins with."""
    found = defaultdict(list)
    for blob in blobs:
        stem, _, suffix = blob.file.rpartition(".")
        tags: list[str] = []
        while stem not in stems and "." in stem.rpartition("/")[2]:
            stem, _, tag = stem.rpartition(".")
            tags.insert(0, tag)
        sidecar = _Sidecar(blob, tags, f".{suffix.lower()}")
        names_text = (tag.lower() in _TEXT_TAGS or language_in_name([tag]) for tag in tags)
        if stem in stems and (sidecar.suffix in TIMED_SUFFIXES or all(names_text)):
            found[stem].append(sidecar)
    return found


def _chosen(item: Item, found: list[_Sidecar]) -> _Sidecar:
    """The same subtitles may come in several formats. Those in other languages are translations."""
    best, *others = sorted(found, key=lambda each: each.rank)
    for other in others:
        if other.rank == best.rank or (other.rank[:2] == best.rank[:2] and other.tags != best.tags):
            names = " and ".join(each.blob.file.rpartition("/")[2] for each in (best, other))
            raise item.error(f"both {names} could be its transcript", "Keep one of them.")
    return best


def _transcribed(item: Item, sidecar: _Sidecar, notes: Notes) -> Iterator[Item]:
    path = str(sidecar.blob)
    transcript = read_transcript(sidecar.blob.read_bytes(), path)
    for kind, count in transcript.removed.items():
        notes.pass_over(kind, count)
    language = transcript.language or language_in_name(sidecar.tags)

    def saying(text: str) -> Item:
        stated = {"language": language} if language else {}
        return replace(item, labels={**stated, **item.labels, TRANSCRIPT_COLUMNS[0]: text})

    if not transcript.cues:
        yield saying(transcript.text) if transcript.lines else item
    for start, end, text, line, speaker in transcript.cues:
        part = replace(saying(text), start=start, end=end, listing=path, line=line)
        yield replace(part, speaker=speaker or item.speaker)


TRANSCRIBED = replace(
    AUDIO,
    name=f"{AUDIO.name}-transcribed-2",
    companions=TRANSCRIPT_SUFFIXES,
    pair=_with_transcripts,
)
