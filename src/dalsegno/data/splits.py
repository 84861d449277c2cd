"""Divides all the corpora of a run into train, val and test, in one call.

Afterwards no training item shares a recording's content, or a stretch of its time, with a held-out
item of any corpus. `recordings.py` says what counts as one recording.
"""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.kind import Kind
from dalsegno.data.manifest import Batch, Manifest, column, label_column, translated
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


class _Holdout(NamedTuple):
    is_val: np.ndarray
    unit: str = "recording"
    """What is taken whole: a `speaker`, a `recording` or a `stretch`."""


def divide(corpora: Sequence[Splits], share: float, kind: Kind) -> None:
    """Gives each corpus its `val`, and leaves in its `train` only what may be trained on."""
    stated = {
        "val": Manifest.joined(each.val for each in corpora if each.val),
        "test": Manifest.joined(each.test for each in corpora),
    }
    recordings = Recordings([*stated.values(), *(each.train for each in corpora)])
    if (both := recordings.shared(stated["val"], stated["test"], in_time=True)).any():
        corpora[0].warnings.append(f"{_some(stated['val'], both)} in both val and test.")
    for corpus in corpora:
        for split, items in stated.items():
            is_shared = recordings.shared(corpus.train, items, in_time=True)
            if is_shared.any():
                corpus.warnings.append(
                    f"{_some(corpus.train, is_shared)} in both train and {split}, as the same "
                    "file or as a copy, and not trained on."
                )
            _leave_out(corpus, is_shared, f"in train, but also in {split}")
    for corpus in (each for each in corpora if each.val is None):
        is_val, unit = _hold_out(corpus.train, share, kind, recordings)
        val = corpus.train.where(is_val)
        in_time = unit == "stretch" or kind.scores_speakers
        masks = [recordings.shared(each.train, val, in_time=in_time) for each in corpora]
        if unit == "speaker" and not kind.scores_speakers and (len(corpora) > 1 or kind.unscored):
            speakers = val.where(val.among("group", [None])).distinct("speaker")
            for other, mask in zip(corpora, masks, strict=True):
                if not (is_theirs := other.train.among("speaker", speakers)).all():
                    mask |= is_theirs
        if len(val) and masks[corpora.index(corpus)].all():
            corpus.warnings.append("Nothing is held out: all items are of one recording.")
            corpus.val = Manifest()
            continue
        corpus.val = val
        if unit == "stretch":
            corpus.warnings.append(
                f"There are too few recordings to hold one out, so the end of {val[0].recording}, "
                "one continuous stretch, validates. Expect worse scores on new recordings."
            )
        for other, mask in zip(corpora, masks, strict=True):
            taken = len(val) if other is corpus else 0
            _leave_out(other, mask, "in train, but with the recording or speaker of val", taken)


def _leave_out(corpus: Splits, mask: np.ndarray, reason: str, moved: int = 0) -> None:
    corpus.left_out += Counter({reason: int(mask.sum()) - moved})
    corpus.train = corpus.train.where(~mask)


def _some(items: Manifest, mask: np.ndarray) -> str:
    first, more = items[int(mask.argmax())].blob, int(mask.sum()) - 1
    return f"{first} and {more:,} more are" if more else f"{first} is"


def is_scorable(items: Manifest, kind: Kind) -> np.ndarray:
    if kind.unscored is None:
        return np.ones(len(items), bool)
    name, value = kind.unscored
    return items.compute(lambda batch: pc.not_equal(label_column(batch, [name]), value))


def _hold_out(items: Manifest, share: float, kind: Kind, recordings: Recordings) -> _Holdout:
    is_val = is_scorable(items, kind)
    pool = items.where(is_val)
    # Conversations have several speakers each, so their turns are divided once they are cut.
    if not share or not len(pool) or (kind.scores_speakers and not pool.has("speaker")):
        return _Holdout(np.zeros(len(items), bool))
    chosen, unit = _choose(pool, share, kind, recordings)
    while kind.scores_speakers and share < 0.5 and len(pool.where(chosen).distinct("speaker")) < 2:
        chosen, unit = _choose(pool, share := share + 0.01, kind, recordings)
    if kind.class_columns:
        classes = pool.compute(lambda batch: label_column(batch, kind.class_columns), object)
        last = pool.where(chosen & ~np.isin(classes, list(set(classes[~chosen]))))
        chosen &= ~recordings.shared(pool, last, in_time=unit == "stretch")
    is_val[is_val.copy()] = chosen
    return _Holdout(is_val, unit if chosen.any() else "recording")


def _choose(pool: Manifest, share: float, kind: Kind, recordings: Recordings) -> _Holdout:
    """Whole speakers, or else whole recordings, or else one stretch."""
    by_speaker = (pool.has("speaker") or pool.has("group")) and len(
        pool.distinct(lambda batch: _names(batch, _SPEAKERS), _FEWEST_SPEAKERS)
    ) >= _FEWEST_SPEAKERS
    draws = _draws(pool, _SPEAKERS if by_speaker else _RECORDINGS)
    if not pool.has("part_of") or (by_speaker and kind.scores_speakers):
        return _Holdout(_chosen(draws, share), "speaker" if by_speaker else "recording")
    numbers = recordings.of(pool)
    if by_speaker:
        circles = connected(draws, numbers)  # speakers who are recorded together go together
        sizes = np.unique(circles, return_counts=True)[1]
        if len(sizes) >= _FEWEST_RECORDINGS and sizes.max() <= len(pool) / 2:
            return _Holdout(_chosen(draws[circles], share), "speaker")
        chosen = _chosen(draws, share)
        if np.isin(numbers[~chosen], numbers[chosen]).mean() <= _MOST_LOST:
            return _Holdout(chosen, "speaker")
        draws = _draws(pool, _RECORDINGS)
    firsts, sizes = np.unique(recording := connected(numbers), return_counts=True)
    if len(firsts) >= _FEWEST_RECORDINGS or not pool.has("start"):
        return _Holdout(_chosen(draws[recording], share))
    is_longest = recording == firsts[sizes.argmax()]
    starts = pool.compute(lambda batch: column(batch, "start").fill_null(0), float)
    count = min(math.ceil(share * len(pool)), math.ceil(sizes.max() / 2))
    first = np.sort(starts[is_longest])[-count]
    if first == starts[is_longest].min():  # it is in one piece
        return _Holdout(_chosen(draws[recording], share))
    return _Holdout(is_longest & (starts >= first), "stretch")


def _names(batch: Batch, columns: Sequence[str]) -> pa.Array:
    return pc.coalesce(*(batch[name] for name in columns if name in batch.schema.names))


def _draws(items: Manifest, columns: Sequence[str]) -> np.ndarray:
    """A hash of each item's speaker or recording, so that more data moves few across the line."""

    def draw(name: str) -> int:
        return int.from_bytes(hashlib.sha256(json.dumps(name).encode()).digest()[:4])

    return items.compute(lambda batch: translated(_names(batch, columns), draw), np.uint32)


def _chosen(draws: np.ndarray, share: float) -> np.ndarray:
    """The lowest draws: at least one, and none whose items would outweigh those that are left."""
    most = min(max(0.5, 2 * share) * len(draws), len(draws) - 1)
    is_open = np.ones(len(draws), bool)
    while is_open.any():
        lowest = draws.min(where=is_open, initial=2**32 - 1)
        chosen = is_open & (draws <= max(np.uint32(share * 2**32), lowest))
        if chosen.sum() <= most:
            return chosen
        values, counts = np.unique(draws[chosen], return_counts=True)
        is_open &= draws != values[counts.argmax()]
    return is_open
