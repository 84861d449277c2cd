"""One split of a run's data: the items of one corpus, or of several with their weights."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.config.data import DataConfig, MixedCorpus, as_place
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind
from dalsegno.data.manifest import ComputedSequence, Manifest, RecordBatch, column, label_column
from dalsegno.data.manifest_cache import SplitRead
from dalsegno.data.opening import Request, read_split
from dalsegno.data.recordings import Recordings
from dalsegno.data.sharing import warn_once
from dalsegno.data.split_names import Split
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json


class MixPart(NamedTuple):
    """One corpus of a mix."""

    name: str
    weight: float
    rows: range
    manifest: Manifest
    listing_digest: str | None
    """Only lazy data has one. It stands for the content, which has not been read."""


class Corpus(ComputedSequence[Item]):
    def __init__(
        self, kind: Kind, parts: list[MixPart], problems: Problems, skipped: dict[str, int]
    ) -> None:
        self.kind = kind
        self.parts = parts
        self.problems = problems
        self.skipped = skipped
        self.manifest = Manifest.joined(part.manifest for part in parts)
        self._opened_at = time.time_ns()

    def __len__(self) -> int:
        return len(self.manifest)

    def _at(self, row: int) -> Item:
        part = next(each for each in self.parts if row in each.rows)
        return self.manifest.item(row, self._lazy_since(part))

    def __iter__(self) -> Iterator[Item]:
        return (item for part in self.parts for item in part.manifest.items(self._lazy_since(part)))

    @property
    def is_lazy(self) -> bool:
        return any(part.listing_digest for part in self.parts)

    def where(self, mask: Sequence[bool] | np.ndarray, reason: str) -> "Corpus":
        """The items that `mask` keeps. The others are counted as skipped."""
        is_kept = np.asarray(mask, bool)
        if is_kept.all():
            return self
        parts, first = [], 0
        for part in self.parts:
            own = is_kept[part.rows.start : part.rows.stop]
            rows = range(first, first := first + int(own.sum()))
            digest = part.listing_digest and digest_json([part.listing_digest, reason, len(rows)])
            parts.append(MixPart(part.name, part.weight, rows, part.manifest.where(own), digest))
        left_out = Counter({reason: len(self) - first})
        return Corpus(self.kind, parts, self.problems, dict(Counter(self.skipped) + left_out))

    def seconds(self) -> np.ndarray:
        """Each item's length, or NaN where it is not known."""
        return self.manifest.compute(seconds_of, float)

    def label_column(self, *columns: str) -> pa.ChunkedArray:
        """What `Item.label` gives for each item."""
        chunks = [label_column(batch, columns) for batch in self.manifest.iter_batches()]
        return pa.chunked_array(chunks, pa.string())

    def label_values(self, *columns: str) -> list[str]:
        """The different ones that are not empty, sorted."""
        values = self.manifest.distinct(lambda batch: label_column(batch, columns))
        return sorted(filter(None, values.to_pylist()))

    def fingerprint(self, *columns: str) -> str:
        """A digest of the items' content, of these further columns, and of a mix's ratios."""

        def own(part: MixPart) -> str:
            content = ("digest", "start", "end", "channel")
            return part.listing_digest or part.manifest.digest(*content, *columns)

        if len(self.parts) == 1:
            return own(self.parts[0])
        total = sum(part.weight for part in self.parts)
        return digest_json([[own(part), round(part.weight / total, 12)] for part in self.parts])

    def _lazy_since(self, part: MixPart) -> int | None:
        return self._opened_at if part.listing_digest else None


def seconds_of(batch: RecordBatch) -> np.ndarray:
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
    corpus = _open(Request(data, kind, sets), split)
    corpus.problems.settle()
    if apart_from is None or split == "all":
        return corpus
    opposite: list[Split] = ["val", "test"] if split == "train" else ["train"]
    opposite += ["test"] if split == "val" else []
    first = Request(*apart_from)
    others = Manifest.joined(each.manifest for s in opposite for each in read_split(first, s))
    is_shared = Recordings([corpus.manifest, others]).shared(corpus.manifest, others, in_time=True)
    return corpus.where(~is_shared, f"also in the main data's {' or '.join(opposite)}")


def read_corpus(uri: str | PathLike[str], kind: Kind, *, lazy: bool = False) -> Corpus:
    """Everything under one path, whatever its split. There is at least one usable item."""
    data = DataConfig(path=as_place(uri), lazy=lazy)
    return _open(Request(data, kind, takes_unlisted=True), "all")


def _open(request: Request, split: Split) -> Corpus:
    parts: list[MixPart] = []
    data, splits = request.data, read_split(request, split)
    problems, skipped = Problems(skip_bad=data.skip_bad), Counter[str]()
    for corpus, name, found in zip(data.corpora, _names(data), splits, strict=True):
        for warning in found.warnings:
            warn_once(warning)
        for problem in found.problems:
            problems.add(problem)
        if not (count := len(found.manifest)) and split in ("train", "all"):
            nothing = _nothing_found(str(corpus.path), request.kind, found)
            raise problems.as_error() if found.problems else nothing
        rows = range(first := parts[-1].rows.stop if parts else 0, first + count)
        weight = corpus.weight * (count if data.mix_weights == "repeats" else 1)
        parts.append(MixPart(name, weight, rows, found.manifest, found.fingerprint or None))
        skipped.update(found.skipped)
    return Corpus(request.kind, parts, problems, dict(skipped))


def _nothing_found(uri: str, kind: Kind, found: SplitRead) -> InputError:
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in found.skipped.items())
    passed = f". Passed over: {reasons}" if reasons else ""
    if held := [split for split in found.splits if split != "train"]:
        return InputError(
            f"all of its {kind.noun} are held out, as {' and '.join(held)}{passed}",
            path=uri,
            remedy="Add training data. To train on a held-out folder, pass that folder itself.",
        )
    return InputError(
        f"it holds no {kind.noun}{passed}",
        path=uri,
        remedy=f"Name a folder, a list or shards of {', '.join(kind.suffixes[:10])} files.",
    )


def _names(data: DataConfig) -> list[str]:
    def name_of(corpus: MixedCorpus) -> str:
        stem = str(corpus.path).rpartition("/")[2].partition(".")[0]
        return corpus.name or re.sub(r"\W*[*?\[{].*", "", stem) or "shards"

    names = list(map(name_of, data.corpora))
    return [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names, 1)]
