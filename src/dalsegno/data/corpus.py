"""One split of a run's data: the items of one corpus, or of several with their weights."""

import logging
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import NamedTuple, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.config.data import DataConfig, as_place
from dalsegno.data.kind import Kind
from dalsegno.data.manifest import Batch, Item, Manifest, column, label_column
from dalsegno.data.manifest_cache import SplitRead
from dalsegno.data.opening import Request, read_split
from dalsegno.data.recordings import Recordings
from dalsegno.data.sharing import shared
from dalsegno.data.split_names import Split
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
    def __init__(
        self, kind: Kind, parts: list[Part], problems: Problems, passed_over: dict[str, int]
    ) -> None:
        self.kind = kind
        self.parts = parts
        self.problems = problems
        self.passed_over = passed_over
        self.manifest = Manifest.joined(part.manifest for part in parts)
        self._opened_at = time.time_ns()

    def __len__(self) -> int:
        return len(self.manifest)

    @overload
    def __getitem__(self, row: int) -> Item: ...
    @overload
    def __getitem__(self, row: slice) -> list[Item]: ...
    def __getitem__(self, row: int | slice) -> Item | list[Item]:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        at = range(len(self))[row]
        return self._marked(self.manifest[at], next(p for p in self.parts if at in p.rows))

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
        return Corpus(self.kind, parts, self.problems, dict(Counter(self.passed_over) + left_out))

    def speakers(self) -> list[str]:
        return sorted(self.manifest.distinct("speaker").to_pylist())

    def seconds(self) -> np.ndarray:
        """Each item's length, or NaN where it is not known."""
        return self.manifest.compute(seconds_of, float)

    def label_column(self, *columns: str) -> pa.ChunkedArray:
        """What `Item.label` gives for each item."""
        return pa.chunked_array(
            [label_column(each, columns) for each in self.manifest.scan()], pa.string()
        )

    def label_values(self, *columns: str) -> list[str]:
        """The different ones that are not empty, sorted."""
        values = self.manifest.distinct(lambda batch: label_column(batch, columns))
        return sorted(filter(None, values.to_pylist()))

    def recording_count(self) -> int:
        """The parts of one file count once."""
        manifests = (part.manifest for part in self.parts)
        return sum(
            len(each.distinct("file"))
            if each.has("part_of") and not each.has("member")
            else len(each)
            for each in manifests
        )

    def fingerprint(self, *columns: str) -> str:
        """A digest of the items' content, of these further columns, and of a mix's shares."""

        def own(part: Part) -> str:
            content = ("digest", "start", "end", "channel")
            return part.listing_digest or part.manifest.digest(*content, *columns)

        if len(self.parts) == 1:
            return own(self.parts[0])
        total = sum(part.weight for part in self.parts)
        return digest_json([[own(part), round(part.weight / total, 12)] for part in self.parts])

    def _marked(self, item: Item, part: Part) -> Item:
        return replace(item, lazy_since=self._opened_at) if part.listing_digest else item


def seconds_of(batch: Batch) -> np.ndarray:
    return np.asarray(pc.divide(column(batch, "frames"), column(batch, "rate")))


def open_corpus(
    data: DataConfig,
    kind: Kind,
    split: Split,
    *,
    sets: Sequence[str] = (),
    apart_from: tuple[DataConfig, Kind] | None = None,
) -> Corpus:
    """One split of `data`. It is empty if the data has no such split.

    With `sets`, training takes those lists or subfolders of the data's folder. With `apart_from`,
    `data` is a run's second data: it trains on nothing that the first holds out, and holds out
    nothing that the first trains on, and validates on nothing that the first tests on.
    """
    request = Request.of(data, kind, sets)
    corpus = _open(request, split, Problems(skip_bad=data.skip_bad), _weights(data))
    corpus.problems.settle()
    if apart_from is None or split == "all":
        return corpus
    opposite: list[Split] = [each for each in ("train", "val", "test") if each != split]
    opposite = opposite[:1] if split == "test" else opposite
    first = Request.of(*apart_from)
    others = Manifest.joined(each.manifest for s in opposite for each in read_split(first, s))
    is_shared = Recordings([corpus.manifest, others]).shared(corpus.manifest, others, in_time=True)
    return corpus.where(~is_shared, f"also in the main data's {' or '.join(opposite)}")


def read_corpus(
    place: str | PathLike[str],
    kind: Kind,
    *,
    lazy: bool = False,
    root: str | PathLike[str] | None = None,
) -> Corpus:
    """Everything under one place, whatever its split. There is at least one usable item."""
    start = None if root is None else str(as_place(root))
    request = Request(((str(as_place(place)), start),), kind, lazy, takes_unlisted=True)
    return _open(request, "all", Problems(), [("all", 1, False)])


def _open(
    request: Request, split: Split, problems: Problems, weights: list[tuple[str, float, bool]]
) -> Corpus:
    parts: list[Part] = []
    passed_over = Counter[str]()
    corpora = zip(request.places, weights, read_split(request, split), strict=True)
    for (place, _), (name, weight, is_per_item), found in corpora:
        for warning in found.warnings:
            shared(("warning", warning), partial(logger.warning, "%s", warning))
        for problem in found.problems:
            problems.add(problem)
        if not (count := len(found.manifest)) and split in ("train", "all"):
            raise problems.as_error() if found.problems else _nothing_found(place, request, found)
        rows = range(first := parts[-1].rows.stop if parts else 0, first + count)
        share = weight * count if is_per_item else weight
        parts.append(Part(name, share, rows, found.manifest, found.fingerprint or None))
        passed_over.update(found.passed_over)
    return Corpus(request.kind, parts, problems, dict(passed_over))


def _nothing_found(place: str, request: Request, found: SplitRead) -> InputError:
    kind = request.kind
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in found.passed_over.items())
    passed = f". Passed over: {reasons}" if reasons else ""
    if held := [split for split in found.splits if split != "train"]:
        return InputError(
            f"all of its {kind.noun} are held out, as {' and '.join(held)}{passed}",
            path=place,
            remedy="Add training data. To train on a held-out folder, pass that folder itself.",
        )
    return InputError(
        f"it holds no {kind.noun}{passed}",
        path=place,
        remedy=f"Name a folder, a list or shards of {', '.join(kind.suffixes[:10])} files.",
    )


def _weights(data: DataConfig) -> list[tuple[str, float, bool]]:
    """Each corpus's name, its weight, and whether that is for each of its items."""
    corpora = data.corpora
    ends = [str(corpus.path).rpartition("/")[2].partition(".")[0] for corpus in corpora]
    names = [
        corpus.name or re.sub(r"\W*[*?\[{].*", "", end) or "shards"
        for corpus, end in zip(corpora, ends, strict=True)
    ]
    names = [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names, 1)]
    is_per_item = data.mix_weights == "repeats"
    return [(name, each.weight, is_per_item) for name, each in zip(names, corpora, strict=True)]
