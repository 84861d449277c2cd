"""The result of one validation: its metrics, and which example gave what."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dalsegno.engine.contract.loss import Tally
from dalsegno.engine.contract.source import ExampleInfo, Source
from dalsegno.engine.validate.intervals import estimate, independent_units, recomputed_estimate
from dalsegno.errors import DalsegnoError
from dalsegno.runs.comparison import Estimate
from dalsegno.runs.record import Metrics, Monitor


class ScoredBatch(NamedTuple):
    indices: Sequence[int]
    tally: Tally


def merge_tallies(batches: Iterable[ScoredBatch]) -> Tally:
    merged = Tally()
    for batch in batches:
        merged.merge(batch.tally)
    return merged


@dataclass
class Scored:
    metrics: Metrics
    source: Source
    batches: Sequence[ScoredBatch]
    monitor: Monitor | None
    monitor_on: Callable[[Tally, np.ndarray], float]

    @cached_property
    def examples(self) -> list[ExampleInfo]:
        return [self.source.identify(index) for batch in self.batches for index in batch.indices]

    @cached_property
    def tally(self) -> Tally:
        merged = merge_tallies(self.batches)
        lengths = {name: len(scores.totals) for name, scores in merged.scores.items()}
        lengths |= {name: len(cells) for name, cells in merged.columns.items()}
        for name, length in lengths.items():
            if length != len(self.examples):
                raise DalsegnoError(
                    f"validation gave {length} values of {name} for {len(self.examples)} examples",
                    remedy="Give add_scores and add_column one for each example of every batch.",
                )
        return merged

    def estimates(self) -> dict[str, Estimate]:
        """Of the scores that each example has, and of the monitor."""
        unit, names = independent_units(self.examples)
        estimates = {
            name: estimate(scores.totals, scores.counts, names, unit=unit, better=scores.better)
            for name, scores in self.tally.scores.items()
            if self.metrics.get(name) is not None
        }
        monitor = self.monitor
        if monitor is None or monitor.metric in estimates:
            return estimates
        terms, value = self.tally.terms(monitor.metric), self.metrics.get(monitor.metric)
        if terms and value is not None:
            own = [batch.tally.terms(monitor.metric) for batch in self.batches]
            sums = np.array([[each.get(term, (0, 0)) for term in terms] for each in own])
            totals, counts = sums.transpose(2, 0, 1)  # (batches, terms) each
            groups = self._joined_batches(names)
            found = estimate(totals, counts, groups, unit=unit, better=monitor.direction)
            if math.isclose(found.value, value):  # `summarize` may have made something else of it
                estimates[monitor.metric] = found.model_copy(update={"units": len(set(names))})
        elif value is not None:
            score = partial(self.monitor_on, self.tally)
            if again := recomputed_estimate(score, names, unit=unit, better=monitor.direction):
                estimates[monitor.metric] = again
        return estimates

    def _joined_batches(self, units: Sequence[str]) -> list[str]:
        """A name for each batch, the same for all that a speaker or a recording links."""
        from scipy.cluster.hierarchy import DisjointSet

        linked, remaining, firsts = DisjointSet(units), iter(units), []
        for batch in self.batches:
            first, *others = (next(remaining) for _ in batch.indices)
            firsts.append(first)
            for other in others:
                linked.merge(first, other)
        return [linked[first] for first in firsts]
