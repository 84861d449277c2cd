"""A corpus's tokens as parquet, written in parts so that a job that was killed continues."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dalsegno.data.blob import Blob
from dalsegno.data.driver import Task
from dalsegno.errors import InputError
from dalsegno.families.codec.models.codes import Codes
from dalsegno.storage import digest_json, replacing, write_atomically

TABLE_SUFFIX = ".parquet"

_FORMAT_VERSION = 1
_METADATA_KEY = b"dalsegno"
# A kill loses at most this much work.
_PART_SECONDS = 60
_PART_CODES = 1 << 24
_OWN_COLUMNS = {
    "name": pa.string(),
    "codes": pa.list_(pa.list_(pa.int32())),
    "original_samples": pa.int64(),
    "original_rate": pa.int64(),
    "audio_digest": pa.string(),
}
_FRESH_REMEDY = "Choose another --out, or delete this one to start again."


class TokenTable:
    """A folder of parts. If `out` ends in .parquet, they are joined into that file at the end."""

    def __init__(self, out: Path, settings: dict[str, Any], columns: Sequence[str]) -> None:
        """`settings` is what decides the tokens, and `columns` are the list's."""
        self._joined = out if out.suffix.lower() == TABLE_SUFFIX and not out.is_dir() else None
        self._folder = out.with_name(f".{out.name}.parts") if self._joined else out
        own = {**_OWN_COLUMNS, **({"timbre": pa.list_(pa.float32())} if settings["timbre"] else {})}
        self._columns = {each: f"list_{each}" if each in own else each for each in columns}
        described = json.dumps({"format_version": _FORMAT_VERSION, **settings})
        fields = {**own, **dict.fromkeys(self._columns.values(), pa.string())}
        self._schema = pa.schema(fields, metadata={_METADATA_KEY: described})
        self._rows: dict[int, dict[str, Any]] = {}
        self._held_codes, self._saved_at = 0, time.monotonic()
        self._digests: dict[Blob, str] = {}
        self._done: dict[str, str] = {}
        for path in self._parts():
            table = self._read_own(path, ["name", "audio_digest"])
            self._done.update(zip(*table.to_pydict().values(), strict=True))
        self.written: list[Path] = []

    def holds(self, task: Task, *, compare_audio: bool) -> bool:
        digest = self._done.get(task.name)
        if digest is not None and compare_audio and digest != self._digest(task):
            raise InputError(
                f"it holds the tokens of other audio under the name {task.name}",
                path=self._joined or self._folder,
                remedy=_FRESH_REMEDY,
            )
        return digest is not None

    def row(self, task: Task, codes: Codes, tokens: np.ndarray) -> dict[str, Any]:
        assert codes.original is not None
        cells = task.columns()
        return {
            **{column: cells.get(name) for name, column in self._columns.items()},
            "name": task.name,
            "codes": list(tokens),
            "original_samples": codes.original.frames,
            "original_rate": codes.original.rate,
            "audio_digest": self._digest(task),
            **({} if codes.timbre is None else {"timbre": codes.timbre}),
        }

    def add(self, task: Task, row: dict[str, Any]) -> None:
        self._rows[task.number] = row
        self._held_codes += len(row["codes"]) * len(row["codes"][0])
        if self._held_codes >= _PART_CODES or time.monotonic() - self._saved_at >= _PART_SECONDS:
            self.save_part()

    def save_part(self) -> None:
        if not self._rows:
            return
        rows = [self._rows[number] for number in sorted(self._rows)]
        content = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, self._schema), content, compression="zstd")
        # The digest keeps it from replacing a part that another list of files began alike.
        name = f"part-{min(self._rows):09d}-{digest_json([row['name'] for row in rows])[:8]}"
        self._folder.mkdir(parents=True, exist_ok=True)
        self.written.append(self._folder / f"{name}{TABLE_SUFFIX}")
        write_atomically(self.written[-1], content.getvalue().to_pybytes())
        self._rows, self._held_codes, self._saved_at = {}, 0, time.monotonic()

    def join_parts(self) -> None:
        if self._joined is None or not self._folder.is_dir():
            return
        seen: set[str] = set()
        with replacing(self._joined) as partial:
            with pq.ParquetWriter(partial, self._schema, compression="zstd") as writer:
                for path in self._parts():
                    with pq.ParquetFile(path) as part:
                        for group in map(part.read_row_group, range(part.num_row_groups)):
                            # A kill right after joining leaves the same rows in the parts too.
                            names = group["name"].to_pylist()
                            writer.write_table(group.filter([name not in seen for name in names]))
                            seen.update(names)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        shutil.rmtree(self._folder)
        self.written = [self._joined]

    def _parts(self) -> list[Path]:
        joined = [self._joined] if self._joined and self._joined.exists() else []
        return [*joined, *sorted(self._folder.glob(f"*{TABLE_SUFFIX}"))]

    def _read_own(self, path: Path, columns: list[str]) -> pa.Table:
        try:
            with pq.ParquetFile(path) as file:
                schema = file.schema_arrow
                described = (schema.metadata or {}).get(_METADATA_KEY)
                if (described, schema.names) == (
                    self._schema.metadata[_METADATA_KEY],
                    self._schema.names,
                ):
                    return file.read(columns)
        except pa.ArrowException as error:
            raise InputError(f"it is damaged: {error}", path=path, remedy="Delete it.") from error
        raise InputError(
            "it was not written with this model, these options and this list's columns",
            path=path,
            remedy=_FRESH_REMEDY,
        )

    def _digest(self, task: Task) -> str:
        """Of the whole file, as the name says which part. Segments of one file read it once."""
        item = task.item
        if item.blob not in self._digests:
            with item.open() as file:
                digest = hashlib.file_digest(cast(Any, file), "sha256").hexdigest()[:16]
            if item.start is None:
                return digest
            self._digests[item.blob] = digest
        return self._digests[item.blob]
