"""Losses and metrics as sums, because means of micro-batches do not combine."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.runs.comparison import Better


class Term(NamedTuple):
    """One part of a loss: `weight * total / count`, with the count taken over the global batch.

    >>> errors = torch.tensor([[0.5, 1.5], [1.0, 0.0]])  # (examples, frames)
    >>> loss = {"l1": Term(errors.sum(), weight=32, per="frames")}
    """

    total: Tensor
    """The sum over this micro-batch."""
    weight: float = 1.0
    """With 0, the term is only logged."""
    per: str = "examples"
    """What the total is divided by: `examples`, or a name in `Recipe.counts`."""


Loss = Mapping[str, Term]
"""What `Recipe.forward` returns: terms by the names under which they are logged.

>>> def forward(self, batch, phase, step) -> Loss:
...     return {"squared_error": Term((self.model(batch["x"]) - batch["y"]).square().sum())}
"""


def require_terms(loss: Any) -> Loss:
    """A bare tensor could be a sum or a mean, and a wrong guess would weight the batch wrongly."""
    if isinstance(loss, Mapping) and all(isinstance(term, Term) for term in loss.values()):
        return loss
    found = (
        "a dict that holds no Terms" if isinstance(loss, Mapping) else f"a {type(loss).__name__}"
    )
    raise InputError(
        f"the recipe's forward gave {found}",
        remedy='Return {"error": dalsegno.Term(errors.sum())}, with the sum over the examples. '
        "For a mean, write Term(mean * step.counts['examples']), or use dalsegno.fit.",
    )


class ExampleScores(NamedTuple):
    totals: list[float]
    counts: list[float]
    better: Better


class Tally:
    """Validation results that merge over batches and processes, and are summarised once.

    >>> tally = Tally()
    >>> tally.add_mean("accuracy", total=3, count=4)
    >>> tally.add_mean("accuracy", total=1, count=1)
    >>> tally.means()
    {'accuracy': 0.8}
    """

    def __init__(self) -> None:
        self._means: dict[str, tuple[float, float]] = {}
        self._loss_weights: dict[str, float] = {}
        self._sums: dict[str, Tensor] = {}
        self._collected: dict[str, list[Tensor]] = {}
        self.scores: dict[str, ExampleScores] = {}
        self.columns: dict[str, list[Any]] = {}
        self.target_columns: set[str] = set()

    def add_mean(self, name: str, total: Tensor | float, count: Tensor | float) -> None:
        """Add to the numerator and the denominator of a mean."""
        total_so_far, count_so_far = self._means.get(name, (0.0, 0.0))
        self._means[name] = (total_so_far + float(total), count_so_far + float(count))

    def add_scores(
        self,
        name: str,
        totals: Tensor | Sequence[float],
        counts: Tensor | Sequence[float] | None = None,
        *,
        better: Better = "min",
    ) -> None:
        """A mean with a total for each example of the batch, which gives it an interval.

        Each example counts once by default. One that has no such score has 0 of 0.
        """
        totals = [float(each) for each in totals]
        counts = [1.0] * len(totals) if counts is None else [float(each) for each in counts]
        self.add_mean(name, sum(totals), sum(counts))
        self._extend(name, ExampleScores(totals, counts, better))

    def add_column(self, name: str, cells: Sequence[Any], *, is_target: bool = False) -> None:
        """Text or a number for each example of the batch, for the table that `evaluate` writes.

        A target is the same for every model, so `--against` does not repeat it.
        """
        self.columns.setdefault(name, []).extend(cells)
        if is_target:
            self.target_columns.add(name)

    def add_loss(self, loss: Loss, counts: Mapping[str, float]) -> None:
        """Add each term as a mean. Their weighted sum becomes the mean `loss`."""
        for name, term in require_terms(loss).items():
            self.add_mean(name, term.total, counts[term.per])
            self._loss_weights[name] = term.weight

    def add_sum(self, name: str, values: Tensor) -> None:
        """Add elementwise, as for a histogram of codes."""
        self._sums[name] = self._sums.get(name, 0) + values.detach().cpu().double()

    def collect(self, name: str, values: Tensor) -> None:
        """Keep rows for a metric that needs all of them, such as an equal error rate."""
        self._collected.setdefault(name, []).append(values.detach().cpu())

    def merge(self, other: "Tally") -> None:
        for name, (total, count) in other._means.items():
            self.add_mean(name, total, count)
        self._loss_weights.update(other._loss_weights)
        for name, values in other._sums.items():
            self.add_sum(name, values)
        for name, pieces in other._collected.items():
            self._collected.setdefault(name, []).extend(pieces)
        for name, scores in other.scores.items():
            self._extend(name, scores)
        for name, cells in other.columns.items():
            self.add_column(name, cells, is_target=name in other.target_columns)

    def means(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in self._means.items() if count}
        weighted = [name for name in means if self._loss_weights.get(name)]
        if not weighted:
            return means
        return {"loss": sum(self._loss_weights[name] * means[name] for name in weighted), **means}

    def terms(self, name: str) -> dict[str, tuple[float, float]]:
        """The weighted totals and the counts whose ratios add up to a mean, or to the `loss`."""
        weights = {name: 1.0} if name in self._means else self._loss_weights
        if name != "loss" and name not in self._means:
            return {}
        return {
            term: (weight * self._means[term][0], self._means[term][1])
            for term, weight in weights.items()
            if weight and self._means[term][1]
        }

    def sum(self, name: str) -> Tensor:
        return self._sums[name]

    def collected(self, name: str) -> Tensor:
        """All rows, in the order of the data."""
        return torch.cat(self._collected[name])

    def _extend(self, name: str, scores: ExampleScores) -> None:
        held = self.scores.setdefault(name, ExampleScores([], [], scores.better))
        held.totals.extend(scores.totals)
        held.counts.extend(scores.counts)
