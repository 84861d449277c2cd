"""What a recipe is told about the step that it is in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from dalsegno.config.duration import Duration
from dalsegno.runs.record import Timeline


def _call(module: nn.Module, *inputs: Any) -> Any:
    return module(*inputs)


@dataclass(frozen=True)
class Step:
    """Where the run is, as a recipe's methods are told.

    >>> def phases(self, step: Step):
    ...     return ["discriminator", "generator"] if step.reached("10%") else ["generator"]
    """

    number: int
    """How many steps were finished before this one."""
    timeline: Timeline
    counts: Mapping[str, float] = field(default_factory=dict)
    """This micro-batch's `examples`, and what `Recipe.counts` said of it."""
    shared: Callable[..., Any] = _call
    """`step.shared(module, *inputs)` is `module(*inputs)` for a pass that several phases need.

    Every phase gets the same output, and the module's statistics advance once. Without
    accumulation the pass runs only once. Update the module in the last phase that uses it.
    """
    is_evaluation: bool = False
    """True under `dalsegno evaluate`, where `validate` may add scores too slow for training."""

    @property
    def epoch(self) -> int:
        return self.timeline.locate(self.number)[0]

    def reached(self, duration: Duration) -> bool:
        """Whether this much of the run is over."""
        return self.number >= self.timeline.steps(duration)
