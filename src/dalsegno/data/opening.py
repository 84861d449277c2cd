"""From a run's keys to its splits: each corpus is listed and surveyed, and then all are divided."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dalsegno import stores
from dalsegno.config.data import DataConfig
from dalsegno.data import layouts, manifest_cache
from dalsegno.data.kind import Kind, Notes, Reading
from dalsegno.data.listing import list_items
from dalsegno.data.manifest import Manifest, with_columns
from dalsegno.data.manifest_cache import SplitRead
from dalsegno.data.naming import has_secrets, named_below, with_parts_named
from dalsegno.data.order.shards import in_pieces, is_packed
from dalsegno.data.sharing import shared, sharing_listings
from dalsegno.data.split_names import Split, SplitNames
from dalsegno.data.splits import Splits, divide, is_scorable
from dalsegno.data.survey import survey
from dalsegno.errors import InputError

_LISTED = ("name", "speaker", "digest", "start", "end", "channel", "frames", "member", "labels")


@dataclass(frozen=True)
class Request:
    places: tuple[tuple[str, str | None], ...]
    """Each corpus, and the root of the paths in its lists."""
    kind: Kind
    is_lazy: bool = False
    holdout: float = 0.0
    sets: tuple[str, ...] = ()
    layout: str | None = None
    columns: Mapping[Any, str | None] = field(default_factory=dict)
    splits: Mapping[Any, list[str]] = field(default_factory=dict)
    takes_unlisted: bool = False
    """Whether `all` also has the files that are in no split."""

    @classmethod
    def of(cls, data: DataConfig, kind: Kind, sets: Sequence[str] = ()) -> "Request":
        if data.layout not in (None, *(known := layouts.NAMES)):
            remedy = f"Choose one of {', '.join(known)}."
            raise InputError(f"data.layout is {data.layout!r}", remedy=remedy)
        roots = ((each.path, each.audio_root or data.audio_root) for each in data.corpora)
        places = tuple((str(path), str(root) if root else None) for path, root in roots)
        stated = data.layout, data.columns or {}, data.splits or {}
        return cls(places, kind, data.lazy, data.holdout, tuple(sets), *stated)

    @property
    def key(self) -> str:
        kind = self.kind
        told = kind.name, kind.settings, kind.class_columns, kind.scores_speakers, kind.unscored
        return json.dumps({**vars(self), "kind": told, "here": str(Path.cwd())})


def read_split(request: Request, split: Split) -> list[SplitRead]:
    """That split of each corpus."""
    keys = [[request.key, split, number] for number in range(len(request.places))]
    if len(cached := list(filter(None, map(manifest_cache.load, keys)))) == len(keys):
        return cached
    with sharing_listings():
        data = shared((request.key, split == "all"), lambda: _Data(request, split != "all"))
        found = [_finished(each) for each in data.split(split)]
    notes = [each.notes for each in data.corpora]
    is_large = sum(len(each.items) for each in data.corpora) >= manifest_cache.FEWEST_ROWS
    is_storable = is_large and all(each.is_storable for each in notes)
    if is_storable and not any(has_secrets(each.manifest) for each in found):
        stamps = {place: stamp for each in notes for place, stamp in each.stamps.items()}
        for number in reversed(range(len(keys))):  # the first vouches for all, so it comes last
            manifest_cache.store(keys[number], found[number], {} if number else stamps)
    return found


class _Listed:
    """One corpus, with the splits that it states. Each is surveyed when it is first needed."""

    def __init__(self, place: str, reading: Reading, request: Request) -> None:
        self.place, self.notes, self._reading = place, reading.notes, reading
        items = list_items(place, reading, request.sets)
        if items.has("passed_over") and not request.takes_unlisted:
            for reason in items.distinct("passed_over").to_pylist():
                self.notes.pass_over(reason, items.among("passed_over", [reason]).sum())
            items = items.where(items.among("passed_over", [None]))
        self.items = items
        self.splits = sorted(items.distinct("split").to_pylist())
        self._surveyed: dict[Split, SplitRead] = {}

    def stated(self, split: Split) -> SplitRead:
        if split not in self._surveyed:
            self._surveyed[split] = self._survey(split)
        return self._surveyed[split]

    def _survey(self, split: Split) -> SplitRead:
        items, kind = self.items, self._reading.kind
        own = Notes(stamps=self.notes.stamps, passed_over=Counter(self.notes.passed_over))
        if split != "all":
            items = items.where(items.among("split", [split, None if split == "train" else split]))
        elif self.splits and not (items.has("member") or kind.own_layout):
            items = named_below(items, self.place)
        if split in ("val", "test") and not (is_kept := is_scorable(items, kind)).all():
            own.pass_over(f"in {split}, but with {'='.join(kind.unscored or ())}", (~is_kept).sum())
            items = items.where(is_kept)
        is_remote = any(stores.is_url(item.blob.file) for item in items[:1])
        is_lazy = self._reading.is_lazy or is_remote or items.has("member")
        items = with_parts_named(items)
        items = items if is_lazy else survey(items, kind, own)
        for problem in self.notes.problems:
            own.problems.add(problem)
        items = items.without_problems(own.problems)
        notes = list(own.problems), dict(own.passed_over), self.notes.warnings + own.warnings
        return SplitRead(items, is_lazy, *notes, self.splits)


class _Data:
    """All the corpora of a run."""

    def __init__(self, request: Request, refuses_doubt: bool) -> None:
        self._request = request
        self._names = SplitNames(request.splits, refuses_doubt=refuses_doubt)
        reading = Reading(request.kind, Notes(), request.is_lazy, splits=self._names)
        reading = replace(reading, layout=request.layout, columns=request.columns)
        self.corpora = [
            _Listed(place, replace(reading, notes=Notes(), root=root), request)
            for place, root in request.places
        ]

    def split(self, split: Split) -> list[SplitRead]:
        """Scoring the test split needs no look at the training files."""
        if split == "train":
            self._require_keys_used()
        elif split != "val":
            return [each.stated(split) for each in self.corpora]
        found = []
        for corpus, divided in zip(self.corpora, self._divided, strict=True):
            read = corpus.stated("val" if split == "val" and "val" in corpus.splits else "train")
            items = divided.train if split == "train" else divided.val or Manifest()
            notes = dict(Counter(read.passed_over) + divided.left_out)
            warnings = read.warnings + divided.warnings
            found.append(replace(read, manifest=items, passed_over=notes, warnings=warnings))
        return found

    @cached_property
    def _divided(self) -> list[Splits]:
        corpora = [
            Splits(
                each.stated("train").manifest,
                each.stated("val").manifest if "val" in each.splits else None,
                each.stated("test").manifest,
            )
            for each in self.corpora
        ]
        divide(corpora, self._request.holdout, self._request.kind)
        return corpora

    def _require_keys_used(self) -> None:
        """A slip in one of them would otherwise train on what it was meant to hold out."""
        request, used = self._request, set().union(*(c.notes.keys_used for c in self.corpora))
        missing = [
            f"data.columns names the column {name!r}"
            for role, name in request.columns.items()
            if name and f"data.columns.{role}" not in used
        ]
        missing += [f"data.splits names {name!r}" for name in self._names.unfound()]
        if request.layout and f"data.layout.{request.layout}" not in used:
            missing.append(f"data.layout names {request.layout!r}")
        if missing:
            cause = f"{missing[0]}, which the data does not have"
            remedy = "Check its spelling. Name a folder or a list by its path in the data."
            raise InputError(cause, path=request.places[0][0], remedy=remedy)


def _finished(found: SplitRead) -> SplitRead:
    items = found.manifest
    if is_packed(items):
        members = in_pieces(items.table("file", "member"))["member"].chunks
        pairs = zip(items.batches, members, strict=True)
        items = Manifest(with_columns(batch, member=member) for batch, member in pairs)
    return replace(
        found, manifest=items, fingerprint=items.digest(*_LISTED) if found.is_lazy else ""
    )
