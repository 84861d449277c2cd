"""The keys under `optim`: one optimizer and schedule for each parameter group."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from dalsegno.config.duration import Duration, Interval
from dalsegno.config.section import BelowOne, Section


class ScheduleConfig(Section):
    name: Literal[
        "constant",
        "linear",
        "inverse_sqrt",
        "exponential",
        "multi_step",
        "cosine",
        "cyclic",
        "one_cycle",
        "plateau",
    ] = "constant"
    """How the learning rate moves after the warm-up."""
    warmup: Duration = 0
    """How long the rate takes to rise to its peak. one_cycle takes 30% of the run if this is 0."""
    per_epoch: bool = False
    """Hold the rate during each epoch."""
    min_lr: NonNegativeFloat = 0.0
    """The floor of every decay."""
    gamma: float = Field(default=0.5, gt=0, le=1)
    """The factor for each step (exponential), milestone, cycle (cyclic) or plateau."""
    milestones: list[Duration] = []
    """multi_step: where the rate drops."""
    period: Interval | None = None
    """cosine, cyclic: the first cycle. By default it lasts until the end of the run."""
    period_growth: float = Field(default=1.0, ge=1)
    """cosine: how much longer each cycle is than the one before."""
    patience: NonNegativeInt = 10
    """plateau: validations without improvement that pass before the rate drops."""
    cooldown: NonNegativeInt = 0
    """plateau: validations that are not counted after a drop."""
    threshold: NonNegativeFloat = 1e-4
    """plateau: the relative change that counts as an improvement."""

    @property
    def ends_at_horizon(self) -> bool:
        return self.name in ("linear", "one_cycle") or (self.name == "cosine" and not self.period)


class OptimizerConfig(Section):
    name: Literal["adam", "adamw", "lion", "adan", "sgd"] = "adamw"
    """The optimizer."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    lr_scale: dict[str, PositiveFloat] = {}
    """Factors on the rate for parts of the model, by name or shell pattern. The last match wins."""
    layer_decay: float | None = Field(default=None, gt=0, le=1)
    """The factor on the rate for each layer on the way down from the output to the input."""
    momentum: BelowOne = 0.0
    """sgd: the momentum."""
    nesterov: bool = False
    """sgd: use Nesterov's momentum."""
    betas: list[BelowOne] | None = None
    """Moment decay rates: three for Adan, two for the others. By default the optimizer's own."""
    eps: PositiveFloat = 1e-8
    """Added to the denominator of the update. Lion and SGD have none."""
    weight_decay: NonNegativeFloat = 0.0
    """An L2 penalty for Adam and SGD; decoupled decay for the others."""
    decay_vectors: bool = True
    """Also decay one-dimensional parameters: biases and norm gains."""
    clip_norm: PositiveFloat | None = None
    """Scale the group's gradient down to at most this norm."""
    schedule: ScheduleConfig = ScheduleConfig()

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.name != "sgd" and (self.momentum or self.nesterov):
            raise ValueError(f"momentum and nesterov are for sgd; {self.name} takes betas")
        if self.name == "sgd" and self.betas is not None:
            raise ValueError("sgd takes momentum, and betas=null")
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum")
        expected = 3 if self.name == "adan" else 2
        if self.betas is not None and len(self.betas) != expected:
            raise ValueError(f"{self.name} takes {expected} betas, or betas=null for its own")
        return self
