"""95% intervals of scores and of paired changes, by a jackknife over speakers or recordings.

The jackknife draws nothing, so it is the same after a resume. With Student's t it also keeps its
level on a handful of unequal speakers, where a percentile bootstrap is too narrow.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dalsegno.engine.contract.source import ExampleInfo
from dalsegno.runs.comparison import Better, Change, Estimate, Unit

_FEWEST_SPEAKERS = 5
_MOST_GROUPS = 200
"""More units are dealt into this many groups, because every checkpoint holds their scores."""
_MOST_RECOMPUTED = 10
_FEWEST_IF_ALL_AGREE = 6
"""Five tosses of a coin fall alike more often than one time in twenty."""


def independent_units(examples: Sequence[ExampleInfo]) -> tuple[Unit, list[str]]:
    """The speaker of each example where there are enough of them, and otherwise its recording."""
    speakers = [each.speaker or "" for each in examples]
    if all(speakers) and len(set(speakers)) >= _FEWEST_SPEAKERS:
        return "speaker", speakers
    if all(each.recording for each in examples):
        return "recording", [each.recording or "" for each in examples]
    return "example", [each.name for each in examples]


def estimate(
    totals: ArrayLike,
    counts: ArrayLike,
    names: Sequence[str],
    *,
    unit: Unit = "recording",
    better: Better = "min",
) -> Estimate:
    """`sum(totals) / sum(counts)`, where `names` says whose each pair is.

    (rows, terms) arrays give the sum of the terms' ratios, as in a loss of several parts.
    """
    # By first appearance, because a path would sort differently once the data is moved.
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    groups = [numbers[name] % _MOST_GROUPS for name in names]

    def by_group(values: ArrayLike) -> np.ndarray:  # (groups, terms)
        columns = np.asarray(values, dtype=np.float64).reshape(len(names), -1).T
        return np.stack([np.bincount(groups, column) for column in columns], axis=1)

    totals, counts = by_group(totals), by_group(counts)
    is_spread = bool((np.count_nonzero(counts, axis=0) > 1).all())
    rest = (totals.sum(0) - totals) / (counts.sum(0) - counts) if is_spread else np.empty((0, 1))
    return Estimate(
        value=(totals.sum(0) / counts.sum(0)).sum(),
        without_each=rest.sum(1).tolist(),
        effective_groups=(counts.sum(0) ** 2 / np.square(counts).sum(0)).min(),
        better=better,
        unit=unit,
        units=len(numbers),
    )


def recomputed_estimate(
    score: Callable[[np.ndarray], float], names: Sequence[str], *, unit: Unit, better: Better
) -> Estimate | None:
    """For a score that is no ratio of sums. `score` is told which examples to keep."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    groups = np.array([numbers[name] % _MOST_RECOMPUTED for name in names])
    if not math.isfinite(value := score(np.ones(len(names), bool))):
        return None
    sizes = np.bincount(groups)
    rest = [score(groups != group) for group in range(len(sizes))] if len(sizes) > 1 else []
    return Estimate(
        value=value,
        without_each=rest if np.isfinite(rest).all() else [],
        effective_groups=sizes.sum() ** 2 / np.square(sizes).sum(),
        better=better,
        unit=unit,
        units=len(numbers),
    )


def interval(score: Estimate) -> tuple[float, float] | None:
    """A score that is nowhere negative, such as an error rate, has no negative bound."""
    bounds = _around(score.value, np.array(score.without_each), score.effective_groups)
    if bounds is not None and min(score.value, *score.without_each) >= 0:
        return max(bounds[0], 0.0), bounds[1]
    return bounds


def paired_change(before: Estimate, after: Estimate) -> Change:
    """Both are of the same examples in the same order.

    Where the interval holds zero, or there is none, there is no clear change.
    """
    bounds = None
    if len(before.without_each) == len(after.without_each):
        differences = np.subtract(after.without_each, before.without_each)
        bounds = _around(after.value - before.value, differences, after.effective_groups)
    is_clear = bounds is not None and (bounds[0] > 0 or bounds[1] < 0)
    is_gain = (after.value < before.value) == (after.better == "min")
    return Change(
        before=before.value,
        after=after.value,
        interval=bounds,
        verdict=("better" if is_gain else "worse") if is_clear else "no clear change",
        unit=after.unit,
        units=after.units,
    )


def paired_changes(
    before: Mapping[str, Estimate], after: Mapping[str, Estimate]
) -> dict[str, Change]:
    """Of every score that both have on the same units."""
    return {
        name: paired_change(before[name], score)
        for name, score in after.items()
        if name in before and before[name].units == score.units
    }


def _around(value: float, without_each: np.ndarray, effective: float) -> tuple[float, float] | None:
    from scipy.special import stdtrit

    if (groups := len(without_each)) < 2:
        return None
    error = math.sqrt((groups - 1) * without_each.var())
    if error <= 1e-9 * abs(value) and value and groups < _FEWEST_IF_ALL_AGREE:
        return None
    margin = float(stdtrit(max(effective - 1, 1), 0.975)) * error
    return value - margin, value + margin
