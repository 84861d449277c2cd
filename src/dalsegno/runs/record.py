"""`run.json`: what a run is, as opposed to how far it has come."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dalsegno.config.duration import Duration, Interval, in_steps
from dalsegno.config.schema import Precision
from dalsegno.runs.comparison import Change
from dalsegno.runs.migrate import FORMAT_VERSION, migrate_record

Metrics = dict[str, Any]


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True, protected_namespaces=())


class Monitor(Stored):
    """The validation metric that ranks checkpoints, and its better direction.

    >>> class Classify(Recipe):
    ...     monitor = Monitor(metric="accuracy", direction="max")
    """

    metric: str
    direction: Literal["min", "max"]

    def cost(self, score: float) -> float:
        """The score turned so that lower is better."""
        return score if self.direction == "min" else -score


class Timeline(Stored):
    """How steps map to epochs, and where the run and its schedules end."""

    steps_per_epoch: int
    total_steps: int
    horizon: int
    """What `100%` means. It stays when the run is extended."""
    first_step: int = 0
    first_epoch: int = 0
    """An amendment to the data or the batch size starts this epoch at `first_step`."""

    def locate(self, step: int) -> tuple[int, int]:
        """The epoch, and the batch within it, that follow `step` finished steps."""
        epochs, batch = divmod(step - self.first_step, self.steps_per_epoch)
        return self.first_epoch + epochs, batch

    def epochs_done(self, step: int) -> float:
        return self.first_epoch + (step - self.first_step) / self.steps_per_epoch

    def steps(self, duration: Duration) -> int:
        return in_steps(duration, steps_per_epoch=self.steps_per_epoch, horizon=self.horizon)

    def is_due(self, interval: Interval | None, step: int) -> bool:
        return interval is not None and step % self.steps(interval) == 0


class DataRecord(Stored):
    fingerprint: str
    examples: int
    summary: dict[str, Any]


class Origin(Stored):
    """What a run was fine-tuned or branched from, or the file that a model was imported from."""

    kind: Literal["from", "branch", "import"]
    path: str
    fingerprint: str | None = None
    step: int | None = None
    epochs: float | None = None
    has_same_recipe: bool = False
    """Then `evaluate --against` can score it as it scores the run."""


class Amendment(Stored):
    step: int
    changes: dict[str, tuple[Any, Any]]
    """The value before and after, by key."""


class CodeRecord(Stored):
    """The user's own source."""

    hashes: dict[str, str]
    """By file, or by function where there is no file."""
    commit: str | None
    outline: dict[str, dict[str, str]] = {}
    """For `fit`: its layers, functions and optimizers, by which an edit is named."""


class Restart(Stored):
    """What the checks found when the run was continued from a checkpoint."""

    step: int
    exact: bool | None = None
    """None as long as nothing could be compared."""
    compared: int = 0
    """How many steps were compared with those from before the restart."""
    differs_at: int | None = None
    causes: list[str] = []

    @property
    def verdict(self) -> str:
        if self.exact is None:
            return "; ".join(["nothing could be compared", *self.causes])
        if self.exact:
            return f"exact in the {self.compared} step{'s' * (self.compared > 1)} compared"
        where = "" if self.differs_at is None else f" at step {self.differs_at:,}"
        return f"not exact{where}: {'; '.join(self.causes)}"


class Outcome(Stored):
    step: int
    stopped_early: bool
    metrics: Metrics
    """Validation of the last weights."""
    exported_step: int
    examples_per_second: float | None
    usage: list[str] = []
    changes: dict[str, Change] = {}
    """From the starting weights to the exported ones, by score."""


class RunRecord(Stored):
    id: str
    base: dict[str, Any]
    """The preset and the defaults as they were at the start, so that later ones change no run."""
    preset_config: dict[str, Any]
    """Every key as the preset alone would have it; empty without a preset."""
    config: dict[str, Any]
    facts: dict[str, Any]
    """What the recipe's survey of the data found."""
    origin: Origin | None
    monitor: Monitor | None
    timeline: Timeline
    data: dict[str, DataRecord]
    frozen: dict[str, str]
    """The hash of each frozen network's weights."""
    micro_batch_size: int
    threads: int
    precision: Precision | None = None
    """What `train.precision=auto` chose."""
    environment: dict[str, str]
    code: CodeRecord | None = None
    scoring_edits: int = 0
    """How often the code that gives the scores was amended."""
    amendments: list[Amendment] = []
    restarts: list[Restart] = []
    started: bool = False
    """Whether a checkpoint was ever complete. From then on the run never starts afresh."""
    outcome: Outcome | None = None
    unpinned: list[str] = []
    """`data`, or frozen networks, which an earlier release fingerprinted in another way."""
    format_version: int = Field(default=FORMAT_VERSION, exclude=True)
    """Of the file that it was read from."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        return migrate_record(content, content.get("format_version", FORMAT_VERSION))

    @property
    def exact(self) -> bool | None:
        """False if any restart was not exact, and None if nothing was ever compared."""
        verdicts = [restart.exact for restart in self.restarts if restart.exact is not None]
        return all(verdicts) if verdicts else None

    @property
    def retains_own_labels(self) -> bool:
        return "retain" in self.data and bool(self.data["retain"].summary.get("labelled_by_start"))

    def has_validation_data_of(self, other: "RunRecord") -> bool:
        """Whether the two runs' scores can be compared."""
        if self.scoring_edits != other.scoring_edits:
            return False
        mine, theirs = (
            {name: (data.fingerprint, data.examples) for name, data in each.data.items()}
            for each in (self, other)
        )
        return all(mine.get(name) == theirs.get(name) for name in ("val", "retain"))
