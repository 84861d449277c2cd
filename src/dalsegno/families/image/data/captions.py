"""Where a picture's captions come from: a column, a text file, or the folder of its class."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from dalsegno import stores
from dalsegno.data.columns import CAPTION_COLUMNS
from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.item import Item
from dalsegno.data.kind import Notes, Sidecars
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.families.image.config.common import PictureData
from dalsegno.families.image.data.caption_files import with_caption_files
from dalsegno.families.image.data.pictures import PICTURES
from dalsegno.families.image.data.text import tidy_caption

_MOST_NAMED = 5
_SAMPLED_ROWS = 100
_UNCAPTIONED = "uncaptioned"  # the label of pictures whose corpus has no captions at all


def open_captioned(data: PictureData, split: Split) -> Corpus:
    column = data.caption_column
    kind = replace(PICTURES, settings=("captioned", column))
    if column is None:
        kind = replace(kind, sidecars=Sidecars((".txt",), with_caption_files))
    # The rows of a lazy list may be too many to visit, so each is judged when it is used.
    if not data.lazy or any(map(stores.is_folder, data.places)):
        kind = replace(kind, revise=partial(_with_captions, column))
    corpus = open_corpus(data, kind, split)
    for part in corpus.parts:  # skip_bad would replace every example of a corpus without captions
        sample = [corpus[row] for row in part.rows[:: len(part.rows) // _SAMPLED_ROWS + 1]]
        if sample and not any(captions_of(item, column) for item in sample):
            raise uncaptioned(sample[0], column)
    return corpus


def captions_of(item: Item, column: str | None) -> list[str]:
    """Its label has one on each line. In a corpus without any, each has the empty caption."""
    if _UNCAPTIONED in item.labels:
        return [""]
    label = item.label(column) if column else item.label(*CAPTION_COLUMNS)
    return [caption for line in label.split("\n") if (caption := tidy_caption(line))]


def uncaptioned(item: Item, column: str | None) -> InputError:
    if column is None and not item.labels and item.listing is None:
        stem = posixpath.splitext(posixpath.basename(item.name))[0]
        return item.error(
            "it has no caption file", f"Write its captions in {stem}.txt, one on each line."
        )
    wanted = column or " or ".join(CAPTION_COLUMNS)
    present = f" It has {', '.join(list(item.labels)[: 2 * _MOST_NAMED])}." if item.labels else ""
    return item.error(
        f"{item.name} has no caption under {wanted}",
        f"Write one, or name the captions' column with data.caption_column.{present}",
    )


def _with_captions(column: str | None, items: list[Item], notes: Notes) -> Iterator[Item]:
    if column is None and not any(item.labels or item.listing for item in items):
        items = _with_class_folders(items, notes)
    if column is None and items and not any(item.labels for item in items):
        notes.warn("There are no captions, so these pictures are learned without prompts.")
        items = [replace(item, labels={_UNCAPTIONED: "yes"}) for item in items]
    for item in items:
        is_settled = item.problem or item.skip_reason or captions_of(item, column)
        yield item if is_settled else replace(item, problem=uncaptioned(item, column))


def _with_class_folders(items: list[Item], notes: Notes) -> list[Item]:
    """`animals/sea_lion/1.png` gets `sea lion`, if `animals` is all that there is."""
    folders = [item.name.split("/")[:-1] for item in items]
    classes = [
        each for item, each in zip(items, folders, strict=True) if each and not item.skip_reason
    ]
    shared = len(posixpath.commonprefix(classes))
    captions = [_as_words(each[shared:]) for each in folders]
    names = sorted(set(filter(None, captions)))
    if len(names) < 2:
        return items
    listed = "; ".join(names[:_MOST_NAMED]) + ("; …" if len(names) > _MOST_NAMED else "")
    notes.warn(f"There are no captions, so the names of {len(names):,} folders serve: {listed}")
    return [
        replace(item, labels={"caption": caption}) if caption else item
        for item, caption in zip(items, captions, strict=True)
    ]


def _as_words(folders: Iterable[str]) -> str:
    return ", ".join(tidy_caption(folder.replace("_", " ")) for folder in folders)
