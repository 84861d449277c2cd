"""What the tar and parquet readers share: the table of one shard's items."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dalsegno.data.kind import Notes
from dalsegno.data.manifest import problem_of, problem_text
from dalsegno.errors import InputError
from dalsegno.media.text import composed
from dalsegno.stores.blob import BLOB_SCHEMA, Blob, Member, blob_table

MOST_FIELDS = 1000
OWN_COLUMNS = ("name", "shard", "digest", *BLOB_SCHEMA.names)


class ShardItems:
    """Collects a shard's items, and accounts for whatever else it holds."""

    def __init__(self, shard: Blob) -> None:
        self.shard = shard
        self.skipped: Counter[str] = Counter()
        self.problems: list[InputError] = []
        self._members: list[Member] = []
        self._digests: list[str] = []

    def add(self, member: Member, digest: str) -> None:
        self._members.append(member)
        self._digests.append(digest)

    def table(self, fields: Mapping[str, Any]) -> pa.Table:
        """The items beside their `fields`, which are columns of text. The accounts are metadata."""
        blobs = [Blob(self.shard.file, self.shard.etag, each) for each in self._members]
        columns = dict(zip(BLOB_SCHEMA.names, blob_table(blobs).columns, strict=True))
        columns["name"] = pa.array([each.name for each in self._members], pa.string())
        columns["digest"] = pa.array(self._digests, pa.string())
        for name, cells in fields.items():
            columns[f"original_{name}" if name in OWN_COLUMNS else name] = cells
        accounts = [self.skipped, list(map(problem_text, self.problems))]
        return pa.table(columns, metadata={"accounts": json.dumps(accounts)})

    def require_few_fields(self, count: int) -> None:
        if count > MOST_FIELDS:
            raise InputError(
                f"its items have more than {MOST_FIELDS:,} different fields",
                path=self.shard.file,
                remedy="Keep only the fields that training needs.",
            )


def take_notes(table: pa.Table, notes: Notes) -> None:
    """Of what a shard's table skipped, and of its problems."""
    counts, problems = json.loads(table.schema.metadata[b"accounts"])
    notes.skipped.update(counts)
    for text in problems:
        notes.problems.add(problem_of(text))


def digests(content: bytes) -> tuple[int, str]:
    """The quick checksum that guards each read, and the digest that identifies the item."""
    return zlib.crc32(content), hashlib.sha256(content).hexdigest()


def inner_name(text: str) -> str:
    """A name from inside a shard. Outputs are named by it, so it never leads out of a folder."""
    parts = composed(text.encode(errors="backslashreplace").decode()).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))
