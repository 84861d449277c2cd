"""Divides all the corpora of a run into train, val and test, in one call.

Afterwards no training item shares a recording's content, or a stretch of its time, with a held-out
item of any corpus, and no validation item shares one with a test item: validation picks the model.
`recordings.py` says what counts as one recording.
"""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.kind import Kind
from dalsegno.data.manifest import Manifest, RecordBatch, column, label_column, translated
from dalsegno.data.recordings import Recordings, connected
from dalsegno.data.split_names import Split

__all__ = ["Split", "Splits", "divide"]

_FEWEST_SPEAKERS = 5
_FEWEST_RECORDINGS = 3
_MOST_LOST = 0.25  # of the training items, for sharing a recording with a held-out speaker
_SPEAKERS = ("group", "speaker", "part_of", "name")
_RECORDINGS = ("part_of", "name")


@dataclass(eq=False)
class Splits:
    """One corpus."""

    train: Manifest
    val: Manifest | None = None
    """None where the data states none, so that the holdout must give it."""
    test: Manifest = field(default_factory=Manifest)
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)


_Unit = Literal["speaker", "recording", "stretch", "turn"]
"""What the holdout takes whole. Other speakers' turns in a conversation may be trained on."""


class _Holdout(NamedTuple):
    is_val: np.ndarray
    unit: _Unit = "recording"


def divide(corpora: Sequence[Splits], ratio: float, kind: Kind) -> None:
    """Gives each corpus its `val`, and leaves in its `train` only what may be trained on."""
    test = Manifest.joined(each.test for each in corpora)
    recordings = Recordings([test, *(x for each in corpora for x in (each.train, each.val) if x)])

    def without(held_out: Manifest, corpus: Splits, items: Manifest, *names: str) -> Manifest:
        is_shared = recordings.shared(items, held_out, in_time=True)
        if count := int(is_shared.sum()):
            corpus.left_out["in {}, but also in {}".format(*names)] += count
            more = f"and {count - 1:,} more are" if count > 1 else "is"
            corpus.warnings.append(
                f"{items[int(is_shared.argmax())].blob} {more} in both {' and '.join(names)}, as "
                f"the same file or as a copy, and left out of {names[0]}."
            )
        return items.where(~is_shared)

    for corpus in corpora:
        if corpus.val and corpus.train:  # without training items, val picks no model
            corpus.val = without(test, corpus, corpus.val, "val", "test") or None
    val = Manifest.joined(each.val for each in corpora if each.val)
    for corpus in corpora:
        corpus.train = without(val, corpus, corpus.train, "train", "val")
        corpus.train = without(test, corpus, corpus.train, "train", "test")
    for corpus in corpora:
        if corpus.val is None:
            holdout = _hold_out(corpus.train, ratio, kind, recordings)
            _validate_on(holdout, corpus, corpora, recordings)


def _validate_on(
    holdout: _Holdout, corpus: Splits, corpora: Sequence[Splits], recordings: Recordings
) -> None:
    """What shares a unit of the holdout leaves training too, in every corpus."""
    val = corpus.train.where(holdout.is_val)
    masks = {each: _sharing(each.train, val, holdout.unit, recordings) for each in corpora}
    if val and masks[corpus].all():
        corpus.warnings.append("Nothing is held out: all items are of one recording.")
        corpus.val = Manifest()
        return
    if val and holdout.unit == "stretch":
        corpus.warnings.append(
            f"There are too few recordings to hold one out, so the end of {val[0].recording}, "
            "one continuous stretch, validates. Expect worse scores on new recordings."
        )
    corpus.val = val
    for each, mask in masks.items():
        lost = int(mask.sum()) - (len(val) if each is corpus else 0)
        each.left_out += Counter({"in train, but with the recording or speaker of val": lost})
        each.train = each.train.where(~mask)


def _sharing(items: Manifest, val: Manifest, unit: _Unit, recordings: Recordings) -> np.ndarray:
    is_shared = recordings.shared(items, val, in_time=unit in ("stretch", "turn"))
    if unit == "speaker":
        speakers = val.where(val.among("group", [None])).distinct("speaker")
        is_theirs = items.among("speaker", speakers)
        return is_shared if is_theirs.all() else is_shared | is_theirs
    return is_shared


def is_scorable(items: Manifest, kind: Kind) -> np.ndarray:
    if kind.unscored is None:
        return np.ones(len(items), bool)
    name, value = kind.unscored
    return items.compute(lambda batch: pc.not_equal(label_column(batch, [name]), value))


def _hold_out(items: Manifest, ratio: float, kind: Kind, recordings: Recordings) -> _Holdout:
    is_val = is_scorable(items, kind)
    pool = items.where(is_val)
    # Conversations have several speakers each, so their turns are divided once they are cut.
    if not ratio or not pool or (kind.scores_speakers and not pool.has("speaker")):
        return _Holdout(np.zeros(len(items), bool))
    if kind.scores_speakers:
        chosen, unit = _two_voices(pool, ratio, recordings)
    else:
        for holdout in filter(None, (x(pool, ratio, recordings) for x in (_speakers, _recordings))):
            chosen, unit = _sparing_classes(holdout, pool, kind, recordings)
            if chosen.any():
                break
    is_val[is_val.copy()] = chosen
    return _Holdout(is_val, unit)


def _speakers(pool: Manifest, ratio: float, recordings: Recordings) -> _Holdout | None:
    """None if there are too few, or they cannot be parted from the others' recordings."""
    if not _has_speakers(pool):
        return None
    draws = _draws(pool, _SPEAKERS)
    if not pool.has("part_of"):
        return _Holdout(_chosen(draws, ratio), "speaker")
    numbers = recordings.of(pool)
    circles = connected(draws, numbers)  # speakers who are recorded together go together
    sizes = np.unique(circles, return_counts=True)[1]
    if len(sizes) >= _FEWEST_RECORDINGS and sizes.max() <= len(pool) / 2:
        return _Holdout(_chosen(draws[circles], ratio), "speaker")
    chosen = _chosen(draws, ratio)
    lost = np.isin(numbers[~chosen], numbers[chosen]).mean()
    return _Holdout(chosen, "speaker") if lost <= _MOST_LOST else None


def _recordings(pool: Manifest, ratio: float, recordings: Recordings) -> _Holdout:
    """Whole ones or, of too few that are cut into clips, the last clips of the longest."""
    draws = _draws(pool, _RECORDINGS)
    if not pool.has("part_of"):
        return _Holdout(_chosen(draws, ratio))
    firsts, sizes = np.unique(recording := connected(recordings.of(pool)), return_counts=True)
    if len(firsts) < _FEWEST_RECORDINGS:
        is_longest = recording == firsts[sizes.argmax()]
        starts = pool.compute(lambda batch: column(batch, "start").fill_null(0), float)
        count = math.ceil(min(ratio * len(pool), sizes.max() / 2))
        if (first := np.sort(starts[is_longest])[-count]) > starts[is_longest].min():
            return _Holdout(is_longest & (starts >= first), "stretch")
    return _Holdout(_chosen(draws[recording], ratio))


def _two_voices(pool: Manifest, ratio: float, recordings: Recordings) -> _Holdout:
    """An error rate needs pairs of different speakers, so small data gives up more."""
    draws = _draws(pool, _SPEAKERS) if _has_speakers(pool) else None
    while True:
        if draws is None:
            holdout = _recordings(pool, ratio, recordings)
        else:
            holdout = _Holdout(_chosen(draws, ratio), "turn")
        if ratio >= 0.5 or len(pool.where(holdout.is_val).distinct("speaker")) > 1:
            return holdout
        ratio += 0.01


def _sparing_classes(
    holdout: _Holdout, pool: Manifest, kind: Kind, recordings: Recordings
) -> _Holdout:
    """Without the classes that it would leave nothing to train on."""
    if not kind.class_columns:
        return holdout
    chosen, unit = holdout
    classes = pool.compute(lambda batch: label_column(batch, kind.class_columns), object)
    left = set(classes[~chosen])
    last = pool.where(chosen & [each not in left for each in classes])
    spared = recordings.shared(pool, last, in_time=unit == "stretch")
    # A speaker who gives an item back is no longer held out whole.
    return _Holdout(chosen & ~spared, "recording" if last and unit == "speaker" else unit)


def _has_speakers(pool: Manifest) -> bool:
    names = partial(_names, columns=_SPEAKERS)
    found = pool.distinct(names, _FEWEST_SPEAKERS) if pool.has("speaker", "group") else ()
    return len(found) >= _FEWEST_SPEAKERS


def _names(batch: RecordBatch, columns: Sequence[str]) -> pa.Array:
    return pc.coalesce(*(batch[name] for name in columns if name in batch.schema.names))


def _draws(items: Manifest, columns: Sequence[str]) -> np.ndarray:
    """A hash of each item's speaker or recording, so that more data moves few across the line."""

    def draw(name: str) -> int:
        return int.from_bytes(hashlib.sha256(json.dumps(name).encode()).digest()[:4])

    return items.compute(lambda batch: translated(_names(batch, columns), draw), np.uint32)


def _chosen(draws: np.ndarray, ratio: float) -> np.ndarray:
    """The lowest draws: at least one, and none whose items would outweigh those that are left."""
    most = min(max(0.5, 2 * ratio) * len(draws), len(draws) - 1)
    is_open = np.ones(len(draws), bool)
    while is_open.any():
        lowest = draws.min(where=is_open, initial=2**32 - 1)
        chosen = draws <= max(np.uint32(ratio * 2**32), lowest)
        chosen &= is_open
        if chosen.sum() <= most:
            return chosen
        values, counts = np.unique(draws[chosen], return_counts=True)
        is_open &= draws != values[counts.argmax()]
    return is_open
