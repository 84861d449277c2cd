"""From a run's keys to its splits: each corpus is listed and scanned, and then all are divided."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dalsegno import stores
from dalsegno.config.data import DataConfig, MixedCorpus
from dalsegno.data import manifest_cache
from dalsegno.data.kind import Kind, Notes, Reading
from dalsegno.data.listing import list_items
from dalsegno.data.manifest import LABEL, Manifest, with_columns
from dalsegno.data.manifest_cache import SplitRead
from dalsegno.data.naming import has_secrets, named_below, with_parts_named
from dalsegno.data.order.shards import in_pieces, is_packed
from dalsegno.data.scanning import scan
from dalsegno.data.sharing import shared, sharing_listings
from dalsegno.data.split_names import Split, SplitNames
from dalsegno.data.splits import Splits, divide, is_scorable
from dalsegno.errors import InputError

_LISTED = ("name", "speaker", "digest", "start", "end", "channel", "frames", "member")
_KEYS = ("corpora", "lazy", "audio_root", "layout", "columns", "splits", "holdout")


class Request(NamedTuple):
    data: DataConfig
    kind: Kind
    sets: Sequence[str] = ()
    takes_unlisted: bool = False
    """Whether `all` also has the files that are in no split."""

    @property
    def key(self) -> str:
        kind, keys = self.kind, [getattr(self.data, name) for name in _KEYS]
        told = kind.name, kind.settings, kind.class_columns, kind.scores_speakers, kind.unscored
        return json.dumps([keys, told, self.sets, self.takes_unlisted, Path.cwd()], default=str)


def read_split(request: Request, split: Split) -> list[SplitRead]:
    """That split of each corpus."""
    keys = [[request.key, split, number] for number in range(len(request.data.corpora))]
    if len(cached := list(filter(None, map(manifest_cache.load, keys)))) == len(keys):
        return cached
    with sharing_listings():
        data = shared((request.key, split == "all"), lambda: _Data(request, split != "all"))
        found = [_finished(each) for each in data.split(split)]
    notes = [each.notes for each in data.corpora]
    is_large = sum(len(each.items) for each in data.corpora) >= manifest_cache.FEWEST_ROWS
    is_storable = is_large and all(each.is_storable for each in notes)
    if is_storable and not any(has_secrets(each.manifest) for each in found):
        etags = {uri: etag for each in notes for uri, etag in each.etags.items()}
        for number in reversed(range(len(keys))):  # the first vouches for all, so it comes last
            manifest_cache.store(keys[number], found[number], {} if number else etags)
    return found


class _Listed:
    """One corpus, with the splits that it states. Each is scanned when it is first needed."""

    def __init__(self, corpus: MixedCorpus, request: Request, names: SplitNames) -> None:
        self.uri, self.notes, self._request = str(corpus.path), Notes(), request
        root = corpus.audio_root or request.data.audio_root
        reading = Reading(request.kind, self.notes, request.data, str(root or ""), names)
        items = list_items(self.uri, reading, request.sets)
        if items.has("skip_reason") and not request.takes_unlisted:
            for reason in items.distinct("skip_reason").to_pylist():
                self.notes.skip(reason, items.among("skip_reason", [reason]).sum())
            items = items.where(items.among("skip_reason", [None]))
        self.items = items
        self.splits = sorted(items.distinct("split").to_pylist())
        self._scanned: dict[Split, SplitRead] = {}

    def stated(self, split: Split) -> SplitRead:
        if split in self._scanned:
            return self._scanned[split]
        items, kind = self.items, self._request.kind
        own = Notes(etags=self.notes.etags, skipped=Counter(self.notes.skipped))
        if split != "all":
            items = items.where(items.among("split", [split, None if split == "train" else split]))
        elif self.splits and not (items.has("member") or kind.own_layout):
            items = named_below(items, self.uri)
        if split in ("val", "test") and not (is_kept := is_scorable(items, kind)).all():
            own.skip(f"in {split}, but with {'='.join(kind.unscored or ())}", (~is_kept).sum())
            items = items.where(is_kept)
        is_remote = any(stores.is_url(item.blob.file) for item in items[:1])
        is_lazy = self._request.data.lazy or is_remote or items.has("member")
        items = with_parts_named(items)
        items = items if is_lazy else scan(items, kind, own)
        for problem in self.notes.problems:
            own.problems.add(problem)
        items = items.without_problems(own.problems)
        warnings = list(dict.fromkeys(self.notes.warnings + own.warnings))
        problems, skipped = list(own.problems), dict(own.skipped)
        read = SplitRead(items, is_lazy, problems, skipped, warnings, self.splits)
        return self._scanned.setdefault(split, read)


class _Data:
    """All the corpora of a run."""

    def __init__(self, request: Request, refuses_doubt: bool) -> None:
        self._request = request
        self._names = SplitNames(request.data.splits, refuses_doubt=refuses_doubt)
        self.corpora = [_Listed(each, request, self._names) for each in request.data.corpora]

    def split(self, split: Split) -> list[SplitRead]:
        """Scoring the test split needs no scan of the training files."""
        if split == "train":
            self._require_keys_used()
        elif split != "val":
            return [each.stated(split) for each in self.corpora]
        found = []
        for corpus, divided in zip(self.corpora, self._divided, strict=True):
            read = corpus.stated("val" if split == "val" and "val" in corpus.splits else "train")
            items = divided.train if split == "train" else divided.val or Manifest()
            notes = dict(Counter(read.skipped) + divided.left_out)
            warnings = read.warnings + divided.warnings
            found.append(replace(read, manifest=items, skipped=notes, warnings=warnings))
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
        divide(corpora, self._request.data.holdout, self._request.kind)
        return corpora

    def _require_keys_used(self) -> None:
        """A slip in one of them would otherwise train on what it was meant to hold out."""
        data, used = self._request.data, set().union(*(x.notes.keys_used for x in self.corpora))
        missing = [
            f"data.columns names the column {name!r}"
            for role, name in (data.columns or {}).items()
            if name and f"data.columns.{role}" not in used
        ]
        missing += [f"data.splits names {name!r}" for name in self._names.unfound()]
        if data.layout and f"data.layout.{data.layout}" not in used:
            missing.append(f"data.layout names {data.layout!r}")
        if missing:
            cause = f"{missing[0]}, which the data does not have"
            remedy = "Check its spelling. Name a folder or a list by its path in the data."
            raise InputError(cause, path=data.places[0], remedy=remedy)


def _finished(found: SplitRead) -> SplitRead:
    items = found.manifest
    if is_packed(items):
        members = in_pieces(items.table("file", "member"))["member"].chunks
        pairs = zip(items.batches, members, strict=True)
        items = Manifest(with_columns(batch, member=member) for batch, member in pairs)
    columns = (*_LISTED, *(LABEL + name for name in items.label_names()))
    fingerprint = items.digest(*columns) if found.is_lazy else ""
    return replace(found, manifest=items, fingerprint=fingerprint)
