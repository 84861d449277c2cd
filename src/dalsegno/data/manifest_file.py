"""What `check --manifest` writes: a table of items and their splits, which `--data` reads back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from dalsegno.data import columns
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind
from dalsegno.media.transcripts.languages import language_code
from dalsegno.outputs.spreadsheet import Cell, format_csv
from dalsegno.stores.blob import Blob

COLUMNS = (
    *("path", "start", "end", "channel", "split", "speaker"),
    *("transcript", "language", "label", "caption"),
)


def format_manifest(splits: Mapping[str, Iterable[Item]], further: Sequence[str] = ()) -> bytes:
    """The items' labels must have the names of `COLUMNS`. `further` and others add columns."""
    rows: list[dict[str, Cell]] = [
        {**item.labels, "path": str(item.blob), "start": item.start, "end": item.end}
        | {"channel": item.channel, "split": split, "speaker": item.speaker}
        for split, items in splits.items()
        for item in items
    ]
    header = list(dict.fromkeys([*COLUMNS, *further, *(name for row in rows for name in row)]))
    return format_csv(header, ([row.get(name) for name in header] for row in rows))


def as_read(items: Iterable[Item], kind: Kind) -> Iterable[Item]:
    """With times in seconds, and with only the labels of `COLUMNS`, under those names."""

    @cache
    def rate_of(blob: Blob) -> float:
        with blob.open() as file:
            return kind.inspect(file)["rate"]

    for item in items:
        if item.counts_frames and item.start is not None:  # in lazy data
            rate = rate_of(item.blob)
            item = replace(item, start=item.start / rate, end=item.end and item.end / rate)
        roles = ("transcript", "language", "label") if kind.is_timed else ("label", "caption")
        labels = {role: item.label(*columns.ALIASES[role]) for role in roles}
        if stated := labels.get("language"):
            labels["language"] = language_code(stated) or stated
        yield replace(item, labels=labels)
