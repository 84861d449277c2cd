"""Cleans the texts in some columns of a manifest, without making an item of each row."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.columns import column_name
from dalsegno.data.manifest import Batch, Manifest, with_columns


class Cleaner(NamedTuple):
    columns: tuple[str, ...]
    suspect: str
    """A regular expression that every text which `clean` would change has a match of."""
    clean: Callable[[str, Counter[str]], str]
    """It counts what it removes."""


def with_clean_labels(items: Manifest, cleaner: Cleaner, removed: Counter[str]) -> Manifest:
    names = pa.array(map(column_name, cleaner.columns), pa.string())

    def cleaned(batch: Batch) -> Batch:
        if "labels" not in batch.schema.names:
            return batch
        labels = batch["labels"]
        is_named = pc.is_in(labels.keys, names)
        is_suspect = pc.and_(is_named, pc.match_substring_regex(labels.items, cleaner.suspect))
        if not pc.any(is_suspect).as_py():
            return batch
        texts = [
            cleaner.clean(each, removed) for each in labels.items.filter(is_suspect).to_pylist()
        ]
        values = pc.replace_with_mask(labels.items, is_suspect, pa.array(texts, pa.string()))
        values = pc.if_else(pc.equal(values, ""), None, values)
        return with_columns(
            batch, labels=pa.MapArray.from_arrays(labels.offsets, labels.keys, values)
        )

    return items.map(cleaned) if items.has("labels") else items
