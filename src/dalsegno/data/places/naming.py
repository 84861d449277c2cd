"""Names for items that stay the same wherever the data is moved."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.manifest import Batch, Item, Manifest, column, with_columns
from dalsegno.media.text import composed, storable
from dalsegno.urls import redact


def shared_prefix(manifest: Manifest) -> str:
    """The folder that holds the files of all usable items, with its final slash."""
    ends: list[str] = []
    for batch in manifest.scan():
        files = batch["file"]
        if "problem" in batch.schema.names:
            files = files.filter(batch["problem"].is_null())
        ends += filter(None, pc.min_max(files).as_py().values())
    shared = posixpath.commonprefix(ends)
    return shared[: shared.rfind("/") + 1]


def named_below(manifest: Manifest, folder: str | None = None) -> Manifest:
    """By the path below `folder`, or else below the folder that all files share."""
    public = manifest.map(_without_secrets) if has_secrets(manifest) else manifest
    prefix = shared_prefix(public)
    if folder is not None and prefix.startswith(inside := storable(folder).rstrip("/") + "/"):
        prefix = inside

    def name(batch: Batch) -> Batch:
        files = (batch if public is manifest else _without_secrets(batch))["file"]
        names = pc.utf8_slice_codeunits(files, len(prefix))
        if "member" in batch.schema.names:
            members = pc.struct_field(batch["member"], "name")
            names = pc.binary_join_element_wise(names, members, "/", null_handling="skip")
        if not pc.all(pc.string_is_ascii(names)).as_py():
            names = [composed(each) for each in names.to_pylist()]
        return with_columns(batch, name=names)

    return manifest.map(name)


def has_secrets(manifest: Manifest) -> bool:
    """The URLs in a list may, as each row may be signed."""
    files = (batch["file"] for batch in manifest.scan())
    return any(pc.match_substring_regex(each, "^[^/]+://.*[@?]").true_count for each in files)


def _without_secrets(batch: Batch) -> Batch:
    """A signature is renewed, so a query stays only where nothing else names the file."""
    places = map(redact, batch["file"].to_pylist())
    return with_columns(batch, file=[re.sub(r"(\.\w+)\?hidden-\w+$", r"\1", x) for x in places])


def parents_of(paths: pa.Array) -> pa.Array:
    """Each path up to its last slash, with it. A regular expression takes five times as long."""
    halves = pc.split_pattern(paths, "/", max_splits=1, reverse=True)
    parents = pc.binary_join_element_wise(pc.list_element(halves, 0), "", "/")
    return pc.if_else(pc.equal(pc.list_value_length(halves), 2), parents, "")


def first_folders(names: pa.Array) -> pa.Array:
    found = pc.extract_regex(names, "^(?P<folder>[^/]+)/")
    return pc.struct_field(found, "folder")


def with_parts_named(manifest: Manifest) -> Manifest:
    """Adds `@start-end`, and `#channel` where the items do not all take the first."""
    names_channels = manifest.has("channel") and not manifest.among("channel", [0, None]).all()
    if not names_channels and not manifest.has("start"):
        return manifest

    def name(batch: Batch) -> Batch:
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
    if end is None:
        return f"@{start:.0f}-" if counts_frames else f"@{start:.3f}-"
    return f"@{start:.0f}-{end:.0f}" if counts_frames else f"@{start:.3f}-{end:.3f}"


def with_split(manifest: Manifest, mask: np.ndarray, split: str | None) -> Manifest:
    placed = manifest.where(mask).map(lambda batch: with_columns(batch, split=split))
    return Manifest.joined([manifest.where(~mask), placed])


def one_for_each_file(manifest: Manifest) -> Manifest:
    """Sorted by name. Where rows name one file, each label has a line from each of them."""

    def key(item: Item) -> tuple[str, str, str, bool]:
        return item.name, item.blob.file, item.split or "", item.problem is not None

    def merged(rows: Iterable[Item]) -> Iterable[Item]:
        first, *others = items = list(rows)
        if not others or first.problem:
            return items
        names = dict.fromkeys(name for item in items for name in item.labels)
        texts = {
            name: [item.labels[name] for item in items if name in item.labels] for name in names
        }
        return [replace(first, labels={name: "\n".join(texts[name]) for name in names})]

    return Manifest.of(
        item for _, rows in groupby(sorted(manifest, key=key), key) for item in merged(rows)
    )
