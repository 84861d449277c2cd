"""Reads one split of one corpus: its layout, then the survey, then the holdout."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dalsegno.data import stores
from dalsegno.data.index import manifest_cache
from dalsegno.data.index.fingerprints import digest_listing
from dalsegno.data.index.manifest_cache import SplitRead
from dalsegno.data.index.survey import survey, without_problems
from dalsegno.data.kind import Kind, Notes, Reading
from dalsegno.data.manifest import Manifest, with_columns
from dalsegno.data.order.shards import in_pieces
from dalsegno.data.readers.naming import named_below, with_parts_named
from dalsegno.data.readers.place import read_place, read_sets
from dalsegno.data.splits import Split, shared


@dataclass(frozen=True)
class Request:
    place: str
    kind: Kind
    is_lazy: bool = False
    root: str | None = None
    holdout: float = 0.0
    sets: tuple[str, ...] = ()
    takes_unlisted: bool = False
    """Whether `all` also has the files that are in no split."""


def read_split(request: Request, split: Split) -> SplitRead:
    kind = request.kind
    key = [{**vars(request), "kind": [kind.name, kind.settings]}, split, str(Path.cwd())]
    if (cached := manifest_cache.load(key)) is not None:
        return cached
    layout, notes = shared((request, "layout"), lambda: _layout(request))
    splits = layout.distinct("split").to_pylist()
    is_held_out = split in ("train", "val") and "val" not in splits
    part = "train" if is_held_out else split
    found = shared((request, part), lambda: _read_part(request, layout, notes, part))
    if is_held_out:
        is_val = shared(
            (request, "holdout"), lambda: kind.hold_out(found.manifest, request.holdout)
        )
        found = replace(found, manifest=found.manifest.where(is_val == (split == "val")))
    if found.manifest.has("member"):
        found = replace(found, manifest=_in_pieces(found.manifest))
    fingerprint = digest_listing(found.manifest) if found.is_lazy else ""
    found = replace(found, splits=sorted(splits), fingerprint=fingerprint)
    if notes.is_storable and len(layout) >= manifest_cache.FEWEST_ROWS:
        manifest_cache.store(key, found, notes.stamps)
    return found


def _in_pieces(manifest: Manifest) -> Manifest:
    members = in_pieces(manifest.table("file", "member"))["member"].chunks
    pairs = zip(manifest.batches, members, strict=True)
    return Manifest(with_columns(batch, member=member) for batch, member in pairs)


def _layout(request: Request) -> tuple[Manifest, Notes]:
    reading = Reading(request.kind, notes := Notes(), request.is_lazy, request.root)
    with _without_collection():
        if request.sets:
            manifest = read_sets(request.place, request.sets, reading)
        else:
            manifest = read_place(request.place, reading)
    if manifest.has("passed_over") and not request.takes_unlisted:
        for reason in manifest.distinct("passed_over").to_pylist():
            notes.pass_over(reason, np.count_nonzero(manifest.among("passed_over", [reason])))
        manifest = manifest.where(manifest.among("passed_over", [None]))
    return manifest, notes


def _read_part(request: Request, layout: Manifest, notes: Notes, split: Split) -> SplitRead:
    if split != "all":
        manifest = layout.where(
            layout.among("split", [split, *([None] if split == "train" else [])])
        )
    elif layout.has("split") and not (layout.has("member") or request.kind.read):
        manifest = named_below(layout, request.place)
    else:
        manifest = layout
    first = manifest[0].blob if len(manifest) else None
    is_lazy = request.is_lazy or bool(first and (first.member or stores.is_url(first.file)))
    own = Notes(stamps=notes.stamps)
    with _without_collection():
        manifest = with_parts_named(manifest)
        if not is_lazy:
            manifest = survey(manifest, request.kind, own)
    for problem in notes.problems:
        own.problems.add(problem)
    manifest = without_problems(manifest, own.problems)
    warnings = [*notes.warnings, *own.warnings]
    return SplitRead(manifest, is_lazy, list(own.problems), dict(notes.passed_over), warnings)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Rows are made by the million and hold no cycles, so the collector would only cost time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
