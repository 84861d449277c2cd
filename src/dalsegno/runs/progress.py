"""How far a run has come: all of its changing state that is not a tensor."""

from dalsegno.runs.comparison import Estimate
from dalsegno.runs.record import Metrics, Stored


class GroupProgress(Stored):
    """The state of one parameter group's schedule and loss scale."""

    loss_scale: float = 2.0**16
    updates_at_this_scale: int = 0
    skipped_in_a_row: int = 0
    plateau_factor: float = 1.0
    plateau_best: float | None = None
    plateau_stale: int = 0
    plateau_cooldown: int = 0
    without_gradient: list[str] | None = None
    """The parameters that no update has reached so far. None before the first one."""


class Validated(Stored):
    step: int
    metrics: Metrics
    estimates: dict[str, Estimate] = {}
    """Kept in a run that was scored at its start, to tell whether a change is clear."""


class Progress(Stored):
    step: int = 0
    """Finished steps."""
    groups: dict[str, GroupProgress] = {}
    unlogged: dict[str, tuple[float, int]] = {}
    """The sum and the count of each value since the last training row."""
    rates: dict[str, float] = {}
    """The learning rates of the last step, as they are logged."""
    first_validation: Validated | None = None
    last_validation: Validated | None = None
    best: list[tuple[float, int]] = []
    """The cost and step of the best checkpoints, best first."""
    best_cost: float | None = None
    stale_validations: int = 0
    snapshots: list[int] = []
    owes_validation: bool = False
    """This step was saved because its validation failed, so the next start does that first."""

    @property
    def baseline(self) -> Validated | None:
        """The validation of the starting weights, if there was one on the present data."""
        first = self.first_validation
        return first if first is not None and first.step == 0 else None

    @property
    def current_validation(self) -> Validated | None:
        """The validation of the weights as they are now, if there was one."""
        last = self.last_validation
        return last if last is not None and last.step == self.step else None

    @property
    def current_metrics(self) -> Metrics | None:
        return self.current_validation.metrics if self.current_validation else None
