"""Transcripts that lie beside their recordings: subtitles, annotations or plain text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from dalsegno.data.audio import AUDIO
from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.data.item import Item
from dalsegno.data.kind import Cleaner, Notes
from dalsegno.data.sidecars import Sidecar, beside_each
from dalsegno.media.transcripts.formats import TIMED_SUFFIXES
from dalsegno.media.transcripts.languages import language_in_name
from dalsegno.media.transcripts.reading import (
    MAYBE_UNCLEAN,
    TRANSCRIPT_SUFFIXES,
    clean_transcript,
    read_transcript,
)

_TEXT_TAGS = ("transcript", "transcription", "trans", "normalized")
"""Any subtitles are a transcript, but `talk.notes.txt` is not."""


LINE_LENGTHS = "line_lengths"


def lines_of(item: Item, columns: Sequence[str] = TRANSCRIPT_COLUMNS) -> list[str]:
    """The transcript, in the lines that its file had. Alignment takes them for sentences."""
    rest, lines = item.label(*columns), []
    for length in filter(str.isdecimal, item.label(LINE_LENGTHS).split()):
        lines.append(rest[: int(length)])
        rest = rest[int(length) :].lstrip()
    return list(filter(None, [*lines, rest]))


def is_cue(item: Item) -> bool:
    return item.start is not None and (item.listing or "").lower().endswith(TRANSCRIPT_SUFFIXES)


def _with_transcript(
    item: Item, sidecars: list[Sidecar], notes: Notes, *, as_text: bool = False
) -> Iterable[Item]:
    """`as_text` keeps the recording whole: it prefers an untimed file, and ignores any times."""
    found = list(filter(_is_transcript, sidecars))
    is_whole = item.start is None and item.end is None
    if not found or not is_whole or item.label(*TRANSCRIPT_COLUMNS):
        return [item]
    untimed = [each for each in found if as_text and each.suffix not in TIMED_SUFFIXES]
    return _transcribed(item, _chosen(item, untimed or found), notes, as_text)


def _is_transcript(sidecar: Sidecar) -> bool:
    names_text = (tag.lower() in _TEXT_TAGS or language_in_name([tag]) for tag in sidecar.tags)
    return sidecar.suffix in TIMED_SUFFIXES or all(names_text)


def _rank(sidecar: Sidecar) -> tuple[bool, bool, int]:
    is_untimed = sidecar.suffix not in TIMED_SUFFIXES
    return is_untimed, bool(sidecar.tags), TRANSCRIPT_SUFFIXES.index(sidecar.suffix)


def _chosen(item: Item, found: list[Sidecar]) -> Sidecar:
    """The same subtitles may come in several formats. Those in other languages are translations."""
    best, *others = sorted(found, key=_rank)
    for other in others:
        if _rank(other) == _rank(best) or (
            _rank(other)[:2] == _rank(best)[:2] and other.tags != best.tags
        ):
            names = " and ".join(each.blob.file.rpartition("/")[2] for each in (best, other))
            raise item.error(f"both {names} could be its transcript", "Keep one of them.")
    return best


def _transcribed(item: Item, sidecar: Sidecar, notes: Notes, as_text: bool) -> Iterator[Item]:
    path = str(sidecar.blob)
    transcript = read_transcript(sidecar.blob.read_bytes(), path)
    for kind, count in transcript.removed.items():
        notes.skip(kind, count)
    language = transcript.language or language_in_name(sidecar.tags)

    def saying(text: str, lines: Sequence[str] = ()) -> Item:
        stated = {"language": language} if language else {}
        if len(lines) > 1:
            stated[LINE_LENGTHS] = " ".join(str(len(line)) for line in lines)
        return replace(item, labels={**stated, **item.labels, TRANSCRIPT_COLUMNS[0]: text})

    if as_text:  # so that `speech align` knows the file for an input
        item = replace(item, listing=path, line=None)
    if as_text or not transcript.cues:
        yield saying(transcript.text, transcript.lines) if transcript.lines else item
        return
    for start, end, text, line, speaker in transcript.cues:
        part = replace(saying(text), start=start, end=end, listing=path, line=line)
        # A cue's speaker is a name within one recording, so the holdout must not go by it.
        yield replace(part, speaker=speaker, group=item.speaker or item.name) if speaker else part


TRANSCRIBED = replace(
    AUDIO,
    settings=("transcribed", 4),
    sidecars=beside_each(TRANSCRIPT_SUFFIXES, _with_transcript),
    cleaner=Cleaner(TRANSCRIPT_COLUMNS, MAYBE_UNCLEAN, clean_transcript),
    unscored=("source", "model"),
)
WITH_TEXT = replace(
    TRANSCRIBED,
    settings=(*TRANSCRIBED.settings, "as text"),
    sidecars=beside_each(TRANSCRIPT_SUFFIXES, partial(_with_transcript, as_text=True)),
)
