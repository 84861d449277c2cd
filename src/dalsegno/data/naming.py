"""Changes to whole manifests: names that do not depend on the data's place, splits, and joins."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.item import Item
from dalsegno.data.manifest import BATCH_ROWS, Manifest, RecordBatch, column, matching, with_columns
from dalsegno.media.text import composed, storable
from dalsegno.urls import redact

_JOINED = ("name", "split", "speaker", "listing", "line", "skip_reason")


def named_below(manifest: Manifest, folder: str | None = None) -> Manifest:
    """By the path below `folder`, or else below the folder that all files share."""
    public = manifest.map(_without_secrets) if has_secrets(manifest) else manifest
    usable = (x["file"].filter(column(x, "problem").is_null()) for x in public.iter_batches())
    ends = [end for files in usable for end in pc.min_max(files).as_py().values() if end]
    prefix = "".join(posixpath.commonprefix(ends).rpartition("/")[:2])
    if folder is not None and prefix.startswith(inside := storable(folder).rstrip("/") + "/"):
        prefix = inside

    def name(batch: RecordBatch) -> pa.Array:
        files = (batch if public is manifest else _without_secrets(batch))["file"]
        names = pc.utf8_slice_codeunits(files, len(prefix))
        if "member" in batch.schema.names:
            members = pc.struct_field(batch["member"], "name")
            names = pc.binary_join_element_wise(names, members, "/", null_handling="skip")
        if not pc.all(pc.string_is_ascii(names)).as_py():
            names = pa.array(map(composed, names.to_pylist()))
        return names

    return manifest.with_column("name", name)


def has_secrets(manifest: Manifest) -> bool:
    """The URLs in a list may, as each row may be signed."""
    files = (batch["file"] for batch in manifest.iter_batches())
    return any(matching(each, "^[^/]+://.*[@?]", "@", "?").any() for each in files)


def _without_secrets(batch: RecordBatch) -> RecordBatch:
    """A signature is renewed, so a query stays only where nothing else names the file."""
    uris = map(redact, batch["file"].to_pylist())
    return with_columns(batch, file=[re.sub(r"(\.\w+)\?hidden-\w+$", r"\1", x) for x in uris])


def parents_of(paths: pa.Array) -> pa.Array:
    """Each path up to its last slash, with it. A regular expression takes five times as long."""
    halves = pc.split_pattern(paths, "/", max_splits=1, reverse=True)
    parents = pc.binary_join_element_wise(pc.list_element(halves, 0), "", "/")
    return pc.if_else(pc.equal(pc.list_value_length(halves), 2), parents, "")


def with_parts_named(manifest: Manifest) -> Manifest:
    """Adds `@start-end`, and `#channel` where the items do not all take the first."""
    names_channels = manifest.has("channel") and not manifest.among("channel", [0, None]).all()
    if not names_channels and not manifest.has("start"):
        return manifest

    def name(batch: RecordBatch) -> RecordBatch:
        parts = (column(batch, each).to_pylist() for each in ("start", "end", "counts_frames"))
        pieces = [batch["name"], pa.array(map(_span_text, *parts), pa.string())]
        if names_channels:
            channels = column(batch, "channel").cast(pa.string())
            pieces.append(pc.binary_join_element_wise("#", channels, "").fill_null(""))
        names = pc.binary_join_element_wise(*pieces, "")
        is_whole = pc.equal(names, batch["name"])
        return with_columns(batch, name=names, part_of=pc.if_else(is_whole, None, batch["name"]))

    return manifest.map(name)


def _span_text(start: float | None, end: float | None, counts_frames: bool | None) -> str:
    if start is None:
        return ""
    form = ".0f" if counts_frames else ".3f"
    return f"@{start:{form}}-" if end is None else f"@{start:{form}}-{end:{form}}"


def with_split(manifest: Manifest, mask: np.ndarray, split: str | None) -> Manifest:
    placed = manifest.where(mask).map(lambda batch: with_columns(batch, split=split))
    return Manifest.joined([manifest.where(~mask), placed])


def in_split(rows: Manifest, split: str | None) -> Manifest:
    """A row of a training list stays held out if its own cell says so."""

    def place(batch: RecordBatch) -> RecordBatch:
        own = column(batch, "split")
        return with_columns(batch, split=own.fill_null(split) if split == "train" else split)

    return rows.map(place) if split else rows


def most_held_out(*statements: pa.Array) -> pa.Array | None:
    """Where statements of each row's split disagree, a held-out one counts."""
    splits = [each.cast(pa.string()) for each in statements]
    held = [pc.if_else(pc.equal(each, "train"), None, each) for each in splits]
    return pc.coalesce(*held, *splits) if splits else None


def join(
    items: Manifest, rows: Manifest, decides: np.ndarray | None = None, reason: str = ""
) -> Manifest:
    """The items, in their order and with their names, each replaced by the rows that name it.

    If the list `decides` on some of the items, those without a row are skipped for `reason`,
    and its other rows are items too. Otherwise it only adds to items.
    """
    if not rows:
        return items
    owners = items.rows_of(rows)
    listed, unlisted = np.flatnonzero(owners >= 0), np.setdiff1d(np.arange(len(items)), owners)
    pairs = np.hstack([[owners[listed], listed], [unlisted, np.full(len(unlisted), -1)]])
    pairs = pairs[:, np.argsort(pairs[0], kind="stable")]
    names_speakers = rows.has("speaker") and bool(rows.label_names())

    def merged(item_numbers: np.ndarray, row_numbers: np.ndarray) -> RecordBatch:
        item, row, has_row = items.take(item_numbers), rows.take(row_numbers), row_numbers >= 0
        names = dict.fromkeys([*item.schema.names, *row.schema.names])
        item, row = ({name: column(x, name) for name in (*names, *_JOINED)} for x in (item, row))
        new = {name: pc.coalesce(row[name], item[name]) for name in names if name != "member"}
        new |= {"name": item["name"], "split": most_held_out(row["split"], item["split"])}
        new["speaker"] = pc.if_else(has_row & names_speakers, row["speaker"], item["speaker"])
        if decides is None:
            new |= {"listing": item["listing"], "line": item["line"]}
        else:
            left = pc.coalesce(item["skip_reason"], pc.if_else(decides[item_numbers], reason, None))
            new["skip_reason"] = pc.if_else(has_row, None, left)
        return with_columns(None, **new)

    starts = range(0, pairs.shape[1], BATCH_ROWS)
    joined = Manifest.collect(merged(*pairs[:, at : at + BATCH_ROWS]) for at in starts)
    return joined if decides is None else Manifest.joined([joined, rows.where(owners < 0)])


def one_for_each_file(manifest: Manifest) -> Manifest:
    """Sorted by name. Where rows name one file, each label has a line from each of them."""

    def key(item: Item) -> tuple[str, str, str, bool]:
        return item.name, item.blob.file, item.split or "", item.problem is not None

    def merged(rows: Iterable[Item]) -> Iterable[Item]:
        first, *others = items = list(rows)
        if not others or first.problem:
            return items
        names = dict.fromkeys(name for item in items for name in item.labels)
        texts = {n: "\n".join(x.labels[n] for x in items if n in x.labels) for n in names}
        return [replace(first, labels=texts)]

    return Manifest.of(
        item for _, rows in groupby(sorted(manifest, key=key), key) for item in merged(rows)
    )
