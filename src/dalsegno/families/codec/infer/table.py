"""A corpus's tokens as parquet, in one file or in a folder of parts: the format, and reading it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dalsegno.data.item import Item
from dalsegno.errors import InputError
from dalsegno.families.codec.models.codes import HIGHEST_RATE, Codes
from dalsegno.media.audio.files import AudioInfo
from dalsegno.storage import parse_versioned_json
from dalsegno.stores.blob import Blob

TABLE_SUFFIX = ".parquet"
PART_PATTERN = f"part-*{TABLE_SUFFIX}"
OWN_COLUMNS = {
    "name": pa.string(),
    "codes": pa.list_(pa.list_(pa.int32())),
    "original_samples": pa.int64(),
    "original_rate": pa.int64(),
    "audio_digest": pa.string(),
}

_FORMAT_VERSION = 1
_METADATA_KEY = b"dalsegno"


class RowAddress(NamedTuple):
    path: Path
    group: int
    offset: int


def table_schema(settings: dict[str, Any], fields: dict[str, pa.DataType]) -> pa.Schema:
    described = json.dumps({"format_version": _FORMAT_VERSION, **settings})
    return pa.schema(fields, metadata={_METADATA_KEY: described})


@contextmanager
def opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except pa.ArrowException as error:
        cause = f"it is damaged, or no parquet file: {error}"
        raise InputError(cause, path=path, remedy="Delete it, and encode again.") from error


def describe(path: Path) -> tuple[dict[str, Any] | None, list[str]]:
    """The settings that decided its tokens, or None if it is no token table; and its columns."""
    with opened(path) as file:
        schema = file.schema_arrow
    text = (schema.metadata or {}).get(_METADATA_KEY)
    if text is None or not set(OWN_COLUMNS) <= set(schema.names):
        return None, schema.names
    settings = parse_versioned_json(text, path, _FORMAT_VERSION)
    del settings["format_version"]
    return settings, schema.names


def scan(path: Path, columns: Sequence[str]) -> Iterator[tuple[RowAddress, dict[str, Any]]]:
    with opened(path) as file:
        for group in range(file.num_row_groups):
            for offset, row in enumerate(file.read_row_group(group, columns).to_pylist()):
                yield RowAddress(path, group, offset), row


def read_group(path: Path, group: int) -> pa.Table:
    with opened(path) as file:
        return file.read_row_group(group)


class TableReader:
    """The rows of a table, as items for the driver."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._settings: dict[Path, dict[str, Any]] = {}
        self._addresses: list[RowAddress] = []
        self._read_group = lru_cache(1)(read_group)
        self.items: list[Item] = []
        for path in files:
            if (settings := describe(path)[0]) is None:
                remedy = "Name a table that `codec encode` wrote."
                raise InputError("it is not a token table", path=path, remedy=remedy)
            self._settings[path] = settings
            for address, row in scan(path, ["name", "audio_digest"]):
                self._addresses.append(address)
                # With a start, a name's `@start-end` is not taken for an extension.
                digest = f"{settings.get('stages')} {row['audio_digest']}"
                self.items.append(Item(Blob(str(path)), str(row["name"]), start=0, digest=digest))
        if not self.items:
            raise InputError("it has no rows", path=files[0], remedy="Encode the audio again.")

    @classmethod
    def at(cls, place: Path) -> "TableReader | None":
        """None unless `place` is a parquet file, or a folder of parts."""
        if place.is_file() and place.suffix.lower() == TABLE_SUFFIX:
            return cls([place])
        return cls(parts) if (parts := sorted(place.glob(PART_PATTERN))) else None

    def codes(self, number: int) -> Codes:
        path, group, offset = self._addresses[number]
        (row,) = self._read_group(path, group).slice(offset, 1).to_pylist()
        settings, name = self._settings[path], Path(f"{path}#{row['name']}")
        try:
            tokens = np.array(row["codes"], np.int64)
            timbre = np.array(row["timbre"], np.float32) if row.get("timbre") else None
            original = AudioInfo(int(row["original_samples"]), int(row["original_rate"]))
            if not 0 < original.rate <= HIGHEST_RATE:
                raise ValueError(f"the rate is {original.rate}")
        except (TypeError, ValueError) as error:
            remedy = "Encode the audio again."
            raise InputError(f"it is damaged ({error})", path=name, remedy=remedy) from error
        timed = None if settings.get("collapsed") else original
        return Codes(tokens, timbre, timed, settings.get("model"), path=name)
