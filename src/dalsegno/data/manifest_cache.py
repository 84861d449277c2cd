"""Keeps the manifest of a large split, so that a resumed run need not read its lists again."""

import json
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from dalsegno.cache import Entry
from dalsegno.data import mapped
from dalsegno.data.kind import etag_of
from dalsegno.data.manifest import BATCH_ROWS, Manifest, problem_of, problem_text
from dalsegno.data.sharing import writing_if_possible
from dalsegno.errors import InputError
from dalsegno.media.text import storable
from dalsegno.storage import digest_json

FEWEST_ROWS = 10_000
"""Smaller data is read about as fast as it would be looked up."""

_FORMAT_VERSION = 5


@dataclass
class SplitRead:
    """One split of one corpus."""

    manifest: Manifest
    is_lazy: bool
    problems: list[InputError] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    """All that the corpus states."""
    fingerprint: str = ""
    """Of what lazy data says about its items."""


def load(key: Any) -> SplitRead | None:
    """What was stored under `key`, if every file that it was made from is still the same."""
    try:
        with _entry(key).open() as file:
            head, *batches = mapped.map_batches(file)
    except (OSError, ValueError, pa.ArrowException):
        return None
    details = json.loads(head["details"][0].as_py())
    count = details.pop("etag_batches")
    for batch in batches[:count]:
        if list(map(etag_of, batch["uri"].to_pylist())) != batch["etag"].to_pylist():
            return None
        mapped.release_pages()
    details["problems"] = list(map(problem_of, details["problems"]))
    return SplitRead(Manifest(batches[count:]), **details)


def store(key: Any, split: SplitRead, etags: dict[str, int | None]) -> None:
    details = {name: value for name, value in vars(split).items() if name != "manifest"}
    details["problems"] = list(map(problem_text, split.problems))
    watched = {"uri": list(map(storable, etags)), "etag": list(etags.values())}
    details["etag_batches"] = len(etag_batches := pa.table(watched).to_batches(BATCH_ROWS))
    head = pa.record_batch({"details": pa.array([json.dumps(details)], pa.large_string())})
    batches = chain([head], etag_batches, split.manifest.iter_batches())
    with writing_if_possible():
        _entry(key).write(lambda file: mapped.write_batches(file, batches)).close()


def _entry(key: Any) -> Entry:
    return Entry("manifests", digest_json([_FORMAT_VERSION, key]))
