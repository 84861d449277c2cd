"""Applies what a starting model found: where long texts are spoken, and where subtitles belong."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import PurePath

from dalsegno import stores
from dalsegno.data.columns import TRANSCRIPT_COLUMNS, column_name
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind, Notes
from dalsegno.families.speech.data.sidecars import LINE_LENGTHS, is_cue
from dalsegno.media.turns.subtitles import Cue
from dalsegno.storage import digest_json

Segment = tuple[int, float, float, int, int]
"""The item that it comes from, its start and end in the file, and its span of that item's text."""
Segments = Mapping[str, Sequence[Segment]]
"""By `recording_key`. A run stores them, and its models with it, so they hold no text or name."""


def by_recording(items: Iterable[Item]) -> Iterator[list[Item]]:
    """The cues of each subtitle file together, and every other item alone."""
    for cued, group in groupby(items, lambda e: is_cue(e) and (e.blob, e.listing, e.channel)):
        own = list(group)
        yield from [own] if cued else ([each] for each in own)


def recording_key(items: Sequence[Item], columns: Sequence[str]) -> str:
    """The same wherever the data is moved."""
    file, texts = (
        items[0].blob.file,
        [[e.start, e.end, e.channel, e.label(*columns)] for e in items],
    )
    status = None if items[0].problem else stores.status(file)
    return digest_json([PurePath(file).name, status and status.size, texts])[:20]


def whole_file(item: Item) -> Item:
    return replace(item, start=None, end=None, counts_frames=None, frames=None, rate=None)


def cue_of(item: Item, columns: Sequence[str] = TRANSCRIPT_COLUMNS) -> Cue:
    return Cue(item.start or 0, item.end or float("inf"), item.label(*columns))


def with_segments(kind: Kind, segments: Segments | None, columns: Sequence[str]) -> Kind:
    if not segments:
        return kind
    settings = (*kind.settings, digest_json([segments, columns]))
    return replace(kind, revise=partial(_segmented, segments, columns), settings=settings)


def _segmented(
    segments: Segments, columns: Sequence[str], items: list[Item], notes: Notes
) -> Iterator[Item]:
    for own in by_recording(items):
        if (found := segments.get(recording_key(own, columns))) is None:
            yield from own
            continue
        unused = sum(len(item.label(*columns).split()) for item in own)
        for number, start, end, first, last in found:
            item = own[number]
            text = item.label(*columns)[first:last]
            labels = {**item.labels, LINE_LENGTHS: "", column_name(columns[0]): text}
            unused -= len(text.split())
            yield replace(whole_file(item), start=start, end=end, labels=labels)
        notes.skip("words that were not found in their recordings", max(unused, 0))
