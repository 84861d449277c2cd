"""The diarization error rate and the Jaccard error rate, in continuous time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Span, Turn

# Less than this is rounding, as where a collar ends just at a turn's end.
_INSTANT_SECONDS = 1e-6


class Errors(NamedTuple):
    """Speaker time, so that two people speaking for a second count as two seconds."""

    speech: float = 0.0
    missed: float = 0.0
    false_alarm: float = 0.0
    confusion: float = 0.0
    speakers: int = 0
    jaccard_errors: float = 0.0
    """The sum over the reference's speakers."""

    @classmethod
    def pooled(cls, parts: Iterable["Errors"]) -> "Errors":
        return cls(*(sum(column) for column in zip(*parts, strict=True)))

    @property
    def der(self) -> float:
        return self._rate(self.missed + self.false_alarm + self.confusion)

    @property
    def jer(self) -> float:
        return self.jaccard_errors / self.speakers if self.speakers else self.der

    def rates(self) -> dict[str, float]:
        parts = {name: self._rate(getattr(self, name)) for name in self._fields[1:4]}
        return {"der": self.der, **parts}

    def report(self) -> dict[str, float]:
        seconds = {f"{name}_seconds": round(getattr(self, name), 6) for name in self._fields[:4]}
        return {**self.rates(), "jer": self.jer, **seconds}

    def _rate(self, seconds: float) -> float:
        """With no reference speech, any error counts as 1."""
        return seconds / self.speech if self.speech else float(seconds > 0)


def count_errors(
    reference: Sequence[Turn],
    hypothesis: Sequence[Turn],
    regions: Sequence[Span] | None = None,
    *,
    ignored: Sequence[Span] = (),
    collar: float = 0.0,
    skip_overlap: bool = False,
    map_on_scored: bool = False,
) -> Errors:
    """Compare one recording's turns inside `regions`, by default wherever either has any.

    `collar` seconds on each side of every reference boundary are not scored, nor is `ignored`.
    Speakers are paired for the most shared time in the regions, as md-eval pairs them. With
    `map_on_scored`, only scored time counts towards that, as in pyannote.metrics.
    """
    speakers, guesses = (list(spans.by_label(each).values()) for each in (reference, hypothesis))
    regions = spans.covered([*reference, *hypothesis]) if regions is None else spans.union(regions)
    boundaries = (time for turn in reference for time in (turn.start, turn.end))
    collars = spans.union([*ignored, *((time - collar, time + collar) for time in boundaries)])
    every_set = [*speakers, *guesses, regions, collars]
    edges = np.unique([time for times in every_set for span in times for time in span])

    # Between two neighbouring edges nothing changes. Rows are speakers, columns such pieces.
    truth, found = _activity(speakers, edges), _activity(guesses, edges)
    in_regions, in_collars = _activity([regions, collars], edges)
    speaking, claimed = truth.sum(0), found.sum(0)
    lengths = np.diff(edges)
    lengths = lengths * (lengths > _INSTANT_SECONDS) * in_regions
    scored = lengths * ~in_collars * ~(skip_overlap & (speaking > 1))

    pairing_lengths = scored if map_on_scored else lengths
    shared = np.array([found[:, row] @ pairing_lengths[row] for row in truth])
    shared = shared.reshape(len(truth), len(found))
    # Ties go to the better Jaccard index, so that the result does not depend on the labels.
    unions = (truth @ pairing_lengths)[:, None] + found @ pairing_lengths - shared
    tie_break = _INSTANT_SECONDS * shared / np.maximum(unions, _INSTANT_SECONDS)
    rows, columns = linear_sum_assignment(shared + tie_break, maximize=True)
    paired = np.zeros_like(truth)
    paired[rows] = found[columns] & (shared[rows, columns] > 0)[:, None]

    is_present = truth @ scored > 0
    both, either = ((part @ scored)[is_present] for part in (truth & paired, truth | paired))
    return Errors(
        speech=float(speaking @ scored),
        missed=float(np.maximum(speaking - claimed, 0) @ scored),
        false_alarm=float(np.maximum(claimed - speaking, 0) @ scored),
        confusion=float((np.minimum(speaking, claimed) - (truth & paired).sum(0)) @ scored),
        speakers=int(is_present.sum()),
        jaccard_errors=float((1 - both / either).sum()),
    )


def _activity(sets: Sequence[Sequence[Span]], edges: np.ndarray) -> np.ndarray:
    active = np.zeros((len(sets), max(len(edges) - 1, 0)), bool)
    for row, times in zip(active, sets, strict=True):
        row[:] = np.searchsorted(np.ravel(times), edges[:-1], side="right") % 2
    return active
