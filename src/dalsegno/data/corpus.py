"""One split of a run's data: the items of one corpus, or of several with their weights."""

import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.config.data import DataConfig, MixedCorpus, as_place
from dalsegno.data.columns import column_name
from dalsegno.data.index.fingerprints import digest_columns
from dalsegno.data.index.manifest_cache import SplitRead
from dalsegno.data.index.splitting import Request, read_split
from dalsegno.data.kind import Kind
from dalsegno.data.manifest import Batch, Item, Manifest, column
from dalsegno.data.splits import Split, shared
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)


class Part(NamedTuple):
    """One corpus of a mix."""

    name: str
    weight: float
    rows: range
    manifest: Manifest
    listing_digest: str | None
    """Only lazy data has one. It stands for the content, which has not been read."""


class Corpus(Sequence[Item]):
    def __init__(self, parts: list[Part], problems: Problems, passed_over: dict[str, int]) -> None:
        self.parts = parts
        self.problems = problems
        self.passed_over = passed_over
        self.manifest = Manifest.joined(part.manifest for part in parts)
        self._opened_at = time.time_ns()

    def __len__(self) -> int:
        return len(self.manifest)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        row = range(len(self))[row]
        return self._marked(
            self.manifest[row], next(each for each in self.parts if row in each.rows)
        )

    def __iter__(self) -> Iterator[Item]:
        return (self._marked(item, part) for part in self.parts for item in part.manifest)

    @property
    def is_lazy(self) -> bool:
        return any(part.listing_digest for part in self.parts)

    def where(self, mask: Sequence[bool] | np.ndarray, reason: str) -> "Corpus":
        """The items that `mask` keeps. The others are counted as passed over."""
        is_kept = np.asarray(mask, bool)
        if is_kept.all():
            return self
        parts, first = [], 0
        for part in self.parts:
            own = is_kept[part.rows.start : part.rows.stop]
            rows = range(first, first := first + int(own.sum()))
            digest = part.listing_digest and digest_json([part.listing_digest, reason, len(rows)])
            parts.append(Part(part.name, part.weight, rows, part.manifest.where(own), digest))
        left_out = Counter({reason: len(self) - first})
        return Corpus(parts, self.problems, dict(Counter(self.passed_over) + left_out))

    def speakers(self) -> list[str]:
        return sorted(self.manifest.distinct("speaker").to_pylist())

    def seconds(self) -> np.ndarray:
        """Each item's length, or NaN where it is not known."""
        return self.manifest.compute(seconds_of, float)

    def label_column(self, *columns: str) -> pa.ChunkedArray:
        """What `Item.label` gives for each item."""
        return pa.chunked_array(
            [_labels(each, columns) for each in self.manifest.scan()], pa.string()
        )

    def label_values(self, *columns: str) -> list[str]:
        """The different ones that are not empty, sorted."""
        values = self.manifest.distinct(lambda batch: _labels(batch, columns))
        return sorted(filter(None, values.to_pylist()))

    def fingerprint(self, *columns: str, of: Callable[[Item], Any] | None = None) -> str:
        """A digest of these columns, or of what `of` gives for each item, and of a mix's shares."""

        def own(part: Part) -> str:
            if part.listing_digest:
                return part.listing_digest
            if of is not None:
                return digest_json([of(item) for item in part.manifest])
            return digest_columns(part.manifest, columns or ("digest",))

        if len(self.parts) == 1:
            return own(self.parts[0])
        total = sum(part.weight for part in self.parts)
        return digest_json([[own(part), round(part.weight / total, 12)] for part in self.parts])

    def _marked(self, item: Item, part: Part) -> Item:
        return replace(item, lazy_since=self._opened_at) if part.listing_digest else item


def _labels(batch: Batch, columns: Sequence[str]) -> pa.Array:
    labels = column(batch, "labels")
    return pc.coalesce(*(pc.map_lookup(labels, column_name(each), "last") for each in columns), "")


def seconds_of(batch: Batch) -> np.ndarray:
    return np.asarray(pc.divide(column(batch, "frames"), column(batch, "rate")))


def open_corpus(data: DataConfig, kind: Kind, split: Split, *, sets: Sequence[str] = ()) -> Corpus:
    """One split of `data`. It is empty if the data has no such split.

    With `sets`, training takes those lists or subfolders of the data's folder.
    """
    problems, passed_over = Problems(skip_bad=data.skip_bad), Counter[str]()
    parts: list[Part] = []
    for name, corpus in zip(_names(data.corpora), data.corpora, strict=True):
        root = corpus.audio_root or data.audio_root
        place = str(corpus.path)
        request = Request(
            place, kind, data.lazy, str(root) if root else None, data.holdout, tuple(sets)
        )
        found = _read(request, split, problems)
        weight = corpus.weight * (len(found.manifest) if data.mix_weights == "repeats" else 1)
        parts.append(_part(name, weight, parts[-1].rows.stop if parts else 0, found))
        passed_over.update(found.passed_over)
    problems.settle()
    return Corpus(parts, problems, dict(passed_over))


def read_corpus(
    place: str | PathLike[str],
    kind: Kind,
    *,
    lazy: bool = False,
    root: str | PathLike[str] | None = None,
) -> Corpus:
    """Everything under one place, whatever its split. There is at least one usable item."""
    start = None if root is None else str(as_place(root))
    request = Request(str(as_place(place)), kind, lazy, start, takes_unlisted=True)
    found = _read(request, "all", problems := Problems())
    return Corpus([_part("all", 1, 0, found)], problems, found.passed_over)


def _read(request: Request, split: Split, problems: Problems) -> SplitRead:
    found = read_split(request, split)
    for warning in [*found.warnings, *_copies(request, split, found)]:
        shared(("warning", warning), partial(logger.warning, "%s", warning))
    for problem in found.problems:
        problems.add(problem)
    if not len(found.manifest) and split in ("train", "all"):
        raise problems.as_error() if found.problems else _nothing_found(request, found)
    return found


def _copies(request: Request, split: Split, found: SplitRead) -> Iterator[str]:
    """Warns of a stated split's files that the training split, opened before it, has too."""
    training = shared((request, "opened"), lambda: found if split == "train" else None)
    if training and split != "train" and split in found.splits and not found.is_lazy:
        is_copy = training.manifest.among("digest", found.manifest.distinct("digest"))
        if is_copy.any():
            first = training.manifest[int(is_copy.argmax())].blob
            count = f"{is_copy.sum():,} training items"
            yield f"The {split} split has copies of {count}, such as {first}."


def _part(name: str, weight: float, first: int, found: SplitRead) -> Part:
    rows = range(first, first + len(found.manifest))
    return Part(name, weight, rows, found.manifest, found.fingerprint or None)


def _nothing_found(request: Request, found: SplitRead) -> InputError:
    kind = request.kind
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in found.passed_over.items())
    passed = f". Passed over: {reasons}" if reasons else ""
    if held := [split for split in found.splits if split != "train"]:
        return InputError(
            f"all of its {kind.noun} are held out, as {' and '.join(held)}{passed}",
            path=request.place,
            remedy="Add training data. To train on a held-out folder, pass that folder itself.",
        )
    return InputError(
        f"it holds no {kind.noun}{passed}",
        path=request.place,
        remedy=f"Name a folder, a list or shards of {', '.join(kind.suffixes[:10])} files.",
    )


def _names(corpora: list[MixedCorpus]) -> list[str]:
    """Corpora that would have one name are numbered."""
    ends = [str(corpus.path).rpartition("/")[2].partition(".")[0] for corpus in corpora]
    names = [
        corpus.name or re.sub(r"\W*[*?\[{].*", "", end) or "shards"
        for corpus, end in zip(corpora, ends, strict=True)
    ]
    return [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names, 1)]
