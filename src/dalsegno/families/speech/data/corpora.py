"""Opens the items that have a transcript, or a label."""

import glob
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dalsegno.data.audio import AUDIO
from dalsegno.data.columns import LABEL_COLUMNS, SPEAKER_COLUMNS, TRANSCRIPT_COLUMNS, column_name
from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.item import Item
from dalsegno.data.kind import Cleaner, Kind, Notes
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.families.speech.config.tuning import ClassDataConfig, TranscriptDataConfig
from dalsegno.families.speech.data.segments import Segments, with_segments
from dalsegno.families.speech.data.sidecars import TRANSCRIBED
from dalsegno.media.transcripts.normalization import without_invisible
from dalsegno.media.transcripts.reading import MAYBE_UNCLEAN, clean_transcript

logger = logging.getLogger(__name__)


def text_columns(data: TranscriptDataConfig) -> tuple[str, ...]:
    return (data.text_column,) if data.text_column else TRANSCRIPT_COLUMNS


def label_columns(data: ClassDataConfig) -> tuple[str, ...]:
    return (data.label_column,) if data.label_column else LABEL_COLUMNS


def transcribed_kind(
    data: TranscriptDataConfig, columns: Sequence[str], segments: Segments | None = None
) -> Kind:
    cleaner = Cleaner(tuple(columns), MAYBE_UNCLEAN, clean_transcript) if data.clean_text else None
    settings = (*TRANSCRIBED.settings, cleaner and cleaner.columns)
    return with_segments(
        replace(TRANSCRIBED, cleaner=cleaner, settings=settings), segments, columns
    )


def open_transcribed(
    data: TranscriptDataConfig,
    split: Split,
    columns: Sequence[str],
    segments: Segments | None = None,
) -> Corpus:
    remedy = (
        "Name the column in data.text_column, or put NAME.txt, NAME.srt or NAME.vtt beside each "
        "recording."
    )
    corpus = open_corpus(data, transcribed_kind(data, columns, segments), split)
    return _labelled(corpus, columns, "transcript", split, remedy)


def open_classified(data: ClassDataConfig, split: Split, known: Collection[str] = ()) -> Corpus:
    """Held-out labels that are not `known` are kept, with a warning."""
    columns = label_columns(data)
    revise = partial(_with_classes, data.label_column)
    kind = replace(AUDIO, revise=revise, settings=(data.label_column, 2), class_columns=columns)
    remedy = "Name the column in data.label_column, or put each class in a subfolder."
    corpus = _labelled(open_corpus(data, kind, split), columns, "label", split, remedy)
    if known and split != "train":
        unknown = sorted(set(corpus.label_values(*columns)) - set(known))
        if unknown:
            logger.warning(
                "The model has no class for %d of the %s labels, such as %r. They count as errors.",
                *(len(unknown), split, unknown[0]),
            )
    return corpus


def label_bytes(corpus: Corpus, columns: Sequence[str]) -> np.ndarray:
    """The length of each item's label in UTF-8, which is 0 where it has none."""
    return np.asarray(pc.fill_null(pc.binary_length(corpus.label_column(*columns)), 0))


def _labelled(
    corpus: Corpus, columns: Sequence[str], noun: str, split: Split, remedy: str
) -> Corpus:
    kept = corpus.where(label_bytes(corpus, columns) > 0, f"in {split}, with no {noun}")
    if len(corpus) and not len(kept) and split != "val":
        first = corpus[0]
        found = f"; its columns are {', '.join(first.labels)}" if first.labels else ""
        if noun == "transcript" and (unread := _file_beside(first)):
            found += f"; {unread} lies beside {first.name}, and was not read as one"
        raise InputError(
            f"none of the {len(corpus):,} {split} recordings has a {columns[0]}{found}",
            path=first.listing or str(first.blob),
            remedy=remedy,
        )
    return kept


def _file_beside(item: Item) -> str | None:
    path = Path(item.blob.file)
    alike = sorted(path.parent.glob(f"{glob.escape(path.stem)}*")) if path.is_file() else []
    return next((each.name for each in alike if each.suffix.lower() not in AUDIO.suffixes), None)


def _with_classes(column: str | None, items: list[Item], notes: Notes) -> Iterator[Item]:
    """Labels that differ only in case or in unseen characters take their commonest spelling."""

    def plain(label: str) -> str:
        return " ".join(without_invisible(label).split())

    def folded(label: str) -> str:
        return label if len(label) == 1 else label.casefold()  # as classes, letters have a case

    columns = (column,) if column else LABEL_COLUMNS
    items = list(_with_implied_labels(column, items))
    usual: dict[str, str] = {}
    for label, _ in Counter(plain(item.label(*columns)) for item in items).most_common():
        if (chosen := usual.setdefault(folded(label), label)) != label:
            notes.warn(
                f"The labels {label!r} and {chosen!r} differ only in case, and are one class."
            )
    for item in items:
        label = usual[folded(plain(stated := item.label(*columns)))]
        labels = {**item.labels, column_name(columns[0]): label}
        yield item if label == stated else replace(item, labels=labels)


def _with_implied_labels(column: str | None, items: list[Item]) -> Iterator[Item]:
    """Classes may be the speakers, or the subfolders. Then no class may be held out whole."""
    has_columns = any(item.labels or item.listing or item.blob.member for item in items)
    is_by_speaker = column_name(column) in SPEAKER_COLUMNS if column else not has_columns
    key = column_name(column or LABEL_COLUMNS[0])
    for item in items:
        if is_by_speaker and item.speaker:
            labels = {**item.labels, key: item.speaker}
            yield replace(item, labels=labels, speaker=None)
        else:
            yield item
