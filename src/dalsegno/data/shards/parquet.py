"""Hugging Face's layout: parquet files in which a column holds the audio or the pictures."""

import json
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.shards.expansion import require_modest_text
from dalsegno.data.shards.items import ShardItems, digests, inner_name
from dalsegno.errors import InputError
from dalsegno.stores.blob import Blob, Member
from dalsegno.stores.shard_files import open_parquet, read_cells

# What names a column of each of Hugging Face's types, in a file that does not state the type.
_WORDS = {
    "Audio": {"audio", "flac", "mp3", "ogg", "opus", "sound", "speech", "wav"},
    "Image": {"image", "img", "jpeg", "jpg", "photo", "picture", "png", "webp"},
}
_NEUTRAL_NAMES = ("bytes", "content", "data")


def media_columns(schema: pa.Schema) -> dict[str, str | None]:
    """The columns that hold files, each with its type where that can be told."""
    features = _features(schema)
    columns: dict[str, str | None] = {}
    for column in schema:
        parts = {part.name for part in column.type} if pa.types.is_struct(column.type) else set()
        words = set(re.findall(r"[a-z0-9]+", column.name.lower()))
        named = next((kind for kind, known in _WORDS.items() if words & known), None)
        kind = features.get(column.name, {}).get("_type")
        if {"array", "sampling_rate"} <= parts:
            columns[column.name] = "Audio"
        elif "bytes" in parts:
            columns[column.name] = kind or named
        elif _is_binary(column.type) and (named or column.name.lower() in _NEUTRAL_NAMES):
            columns[column.name] = named
    return columns


def read_parquet(shard: Blob, suffixes: Collection[str]) -> pa.Table:
    """One row for each of the file's, from the column that suits `suffixes`."""
    items = ShardItems(shard)
    with open_parquet(shard.file, shard.etag) as file:
        schema = file.schema_arrow
        items.require_few_fields(len(schema))
        column = _choose_column(schema, "Audio" if ".wav" in suffixes else "Image", items)
        if column is None:
            return items.table({})
        described = [each.name for each in schema if _is_label(each.type)]
        require_modest_text(shard.file, file.metadata, [*described, f"{column}.path"])
        kept = _add_cells(items, file, column, _names(file, column))
        labels = file.read(described, False).take(pa.array(kept, pa.int64()))
    features = _features(schema)
    return items.table({x: _as_text(labels[x], features.get(x, {})) for x in labels.column_names})


def _choose_column(schema: pa.Schema, wanted: str, items: ShardItems) -> str | None:
    columns = media_columns(schema)
    fitting = [name for name, kind in columns.items() if kind == wanted]
    fitting = fitting or [name for name, kind in columns.items() if kind is None]
    if not fitting:
        items.skipped[f"a parquet file with no {wanted.lower()} column"] += 1
        return None
    chosen = next((name for name in fitting if name.lower() == wanted.lower()), fitting[0])
    if len(fitting) > 1 and chosen.lower() != wanted.lower():
        raise InputError(
            f"it has several {wanted.lower()} columns: {', '.join(fitting)}",
            path=items.shard.file,
            remedy=f"Name the one to use `{wanted.lower()}`.",
        )
    items.skipped.update(f"the column `{x}` of a shard" for x in fitting if x != chosen)
    return chosen


def _add_cells(items: ShardItems, file: Any, column: str, names: list[str]) -> list[int]:
    """Returns the rows that hold something."""
    kept, row = [], 0
    for group in range(file.num_row_groups):
        found, offset = [], 0
        for content in read_cells(file, group, column):
            if content:
                found.append((names[row], offset, len(content), *digests(content)))
                offset += len(content)
                kept.append(row)
            else:
                cause = f"row {row} has no bytes in its `{column}` column"
                remedy = "Save the data set with its files embedded, as push_to_hub does."
                items.problems.append(InputError(cause, path=items.shard.file, remedy=remedy))
            row += 1
        for name, start, size, checksum, digest in found:
            items.add(Member(name, column, group, offset, start, size, checksum), digest)
    return kept


def _names(file: Any, column: str) -> list[str]:
    """The files' own names where each has one of its own, and else the rows' numbers."""
    kind = file.schema_arrow.field(column).type
    if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
        cells = file.read([f"{column}.path"], use_threads=False).flatten().column(0).to_pylist()
        names = [posixpath.basename(inner_name(cell or "")) for cell in cells]
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{row:06d}" for row in range(file.metadata.num_rows)]


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: each for name, each in features.items() if isinstance(each, dict)}
    return {}


def _is_binary(kind: pa.DataType) -> bool:
    return bool(kind in (pa.binary(), pa.large_binary(), pa.binary_view()))


def _is_label(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return bool(kind.value_type in (pa.string(), pa.large_string()))
    is_opaque = pa.types.is_fixed_size_binary(kind) or isinstance(kind, pa.BaseExtensionType)
    return not (pa.types.is_nested(kind) or _is_binary(kind) or is_opaque)


def _as_text(cells: pa.ChunkedArray, feature: dict[str, Any]) -> pa.ChunkedArray:
    """A line break separates the texts of a list, so none may stay inside one."""
    if pa.types.is_nested(cells.type):
        marked = pc.binary_join(cells.cast(pa.list_(pa.string())), "\0")
        return pc.replace_substring(_on_one_line(marked), "\0", "\n")
    if feature.get("_type") == "ClassLabel" and pa.types.is_integer(cells.type):
        classes = dict(enumerate(map(str, feature.get("names", ()))))  # -1 means no label
        return pa.chunked_array([[classes.get(each) for each in cells.to_pylist()]], pa.string())
    return _on_one_line(cells.cast(pa.string()))


def _on_one_line(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(texts, r"\r\n|[\r\n]", " ")
