"""The keys that every run has. A recipe adds its own by subclassing `RunConfig`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    WrapValidator,
    model_validator,
)

from dalsegno.config.data import DataConfig
from dalsegno.config.duration import Duration, Interval
from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.config.section import FIXED, FREE, BelowOne, Section
from dalsegno.urls import keep_secrets

Size = Literal["full", "small", "tiny"]

_MOST_STEPS = 10**9
Precision = Literal["fp32", "bf16", "fp16"]


def _check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", name):
        raise ValueError("it should be auto, cpu, cuda, cuda:N or mps")
    return name


def _check_size(size: object, validate: Callable[[object], object]) -> object:
    """One message, where pydantic has one for each member of a union."""
    try:
        return validate(size)
    except ValidationError:
        raise ValueError("it should be a whole number above 0, auto or null") from None


def _check_mirror(place: str) -> str:
    # fsspec takes these for a pattern, and pruning would delete whatever matches.
    if place:
        place = keep_secrets(place) if "://" in place else str(Path(place).expanduser().absolute())
    if not place or re.search(r"[*?\[]", place):
        raise ValueError("it should be a URL or a folder, with none of * ? [ in it")
    return place


class TrainConfig(Section):
    steps: int | None = Field(default=None, ge=0, le=_MOST_STEPS)
    """The length of the run in optimizer steps. Setting it clears `epochs`."""
    epochs: int | None = Field(default=None, gt=0, le=_MOST_STEPS)
    """The length of the run in passes over the data. Setting it clears `steps`."""
    batch_size: int = Field(default=32, gt=0, le=2**20)
    """Examples in one step, over all processes and micro-batches."""
    micro_batch_size: Annotated[
        PositiveInt | Literal["auto"] | None, WrapValidator(_check_size)
    ] = None
    """The most examples in one pass. `auto`: the most that fit. `null`: a process's whole share."""
    seed: NonNegativeInt = 0
    """The key of all randomness in the run."""
    device: Annotated[str, AfterValidator(_check_device), FREE] = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes CUDA or the CPU: MPS is not exact."""
    precision: Literal[Precision, "auto"] = "fp32"
    """The type of the forward pass; weights stay in fp32. `auto` takes bf16 where it is native."""
    threads: int | None = Field(default=None, gt=0, le=1024)
    """Threads in each process. By default the machine's cores, shared among its processes."""
    processes: Annotated[int, FREE] = Field(default=1, gt=0, le=1024)
    """Processes to start on this machine. Under torchrun or srun, the launcher decides."""
    strategy: Literal["replicate", "fsdp", "pipeline"] = "replicate"
    """Whether each process holds the whole model, a shard of each layer, or some of the layers."""
    reduction: Literal["fast", "ordered"] = "fast"
    """`ordered` sums gradients so that the result does not depend on the process count."""
    layers_per_stage: list[NonNegativeInt] | None = None
    """pipeline: the layers in each process. By default an even split."""
    timeout_minutes: Annotated[PositiveFloat, FREE] = 60
    """How long a process waits for one that is alive but does not answer."""
    max_minutes: Annotated[PositiveFloat | None, FREE] = None
    """Save and stop, as on SIGUSR1, once this start has lasted so long."""
    compile: bool = False
    """Compile the model with `torch.compile`."""
    activation_checkpointing: bool = False
    """Save memory by recomputing each block's activations in the backward pass."""
    deterministic: bool = True
    """Use only deterministic kernels. Exact resume on a GPU needs it."""
    tf32: bool = True
    """Let CUDA multiply fp32 matrices in TF32."""
    profile: Annotated[bool, FREE] = False
    """Write a trace of three steps to `trace.json`, and say whether data or compute limits."""
    ema_decay: BelowOne | None = None
    """Keep a moving average of the weights, and validate and export that."""
    max_skipped: Annotated[PositiveInt, FREE] = 20
    """Stop after this many non-finite updates in a row."""
    take_over: Annotated[bool, FREE] = False
    """Start at the `--from` model's step or epoch, with its optimizer's state if it has one."""
    freeze: list[str] = []
    """Modules of the model that never train, by name or shell pattern."""
    unfreeze_at: dict[str, Duration] = {}
    """Modules of the model that stay frozen until the given point."""
    unfreeze_every: Interval | None = None
    """Train the model's last module first, and release one more at this interval."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("set exactly one of train.steps and train.epochs")
        if self.strategy != "replicate":
            if self.reduction == "ordered":
                raise ValueError("train.reduction=ordered needs train.strategy=replicate")
            if self.unfreeze_at or self.unfreeze_every:
                raise ValueError("gradual unfreezing needs train.strategy=replicate")
        return self


class CheckpointConfig(Section):
    every: Annotated[Interval | None, FREE] = 1000
    """Save at this interval."""
    minutes: Annotated[PositiveFloat | None, FREE] = 30
    """Also save when this much time has passed since the last checkpoint."""
    keep: Annotated[PositiveInt, FREE] = 2
    """How many of the newest checkpoints stay. Two always do, in case one is damaged."""
    keep_best: Annotated[NonNegativeInt, FREE] = 1
    """How many of the best-scoring checkpoints stay beside them."""
    keep_every: Annotated[Interval | None, FREE] = None
    """Save a permanent snapshot at this interval."""
    background: Annotated[bool, FREE] = True
    """Write while training goes on, at the cost of one copy of the state in host memory."""
    mirror: Annotated[Annotated[str, AfterValidator(_check_mirror)] | None, FREE] = None
    """An fsspec URL or a folder that gets each checkpoint. An empty `--out` continues from it."""
    mirror_wait_minutes: Annotated[PositiveFloat, FREE] = 5
    """How long a run that ends or stops waits for its last upload."""
    export: Literal["last", "best", "if_better"] = "last"
    """The weights of `model`. `if_better`: the first, unless the last are clearly better."""


class ValidateConfig(Section):
    every: Annotated[Interval | None, FREE] = 1000
    """Validate at this interval, and at the end. It is fixed if the result depends on scores."""
    at_start: Annotated[bool, FREE] = False
    """Validate before the first step. A run started with `--from` always does."""
    max_examples: PositiveInt | None = None
    """Validate on at most this many examples, the same ones each time."""
    patience: PositiveInt | None = None
    """Stop after this many validations without improvement."""
    min_delta: NonNegativeFloat = 0.0
    """The change in the score that counts as an improvement for `patience`."""
    samples_every: Annotated[Interval | None, FREE] = "20%"
    """Save audio or pictures to look at, at this interval and at the end."""


class LogConfig(Section):
    every: Annotated[Interval, FREE] = 50
    """Write the mean losses at this interval."""
    level: Annotated[Literal["debug", "info", "warning", "error"], FREE] = "info"
    """How much to print. `train.log` always holds at least `info`."""
    tensorboard: Annotated[bool, FREE] = True
    """Write TensorBoard events."""
    wandb_project: Annotated[str | None, FREE] = None
    """Also log to this Weights & Biases project."""


class RunConfig(Section):
    """The keys that every run has. A recipe's subclass adds sections, or replaces them.

    >>> class Layers(Section):
    ...     count: int = 4
    >>> class MyConfig(RunConfig):
    ...     model: Layers = Layers()
    >>> MyConfig(recipe="mine:MyRecipe", train={"steps": 100}).model.count
    4
    """

    preset: Annotated[str | None, FIXED] = None
    """The preset that the other keys are laid over."""
    size: Annotated[Size, FIXED] = "full"
    """Which of the preset's sizes; the same as `--size`."""
    recipe: Annotated[str, FIXED]
    """A built-in recipe, or your own as `package.module:Class`."""
    start_from: Annotated[str | None, FIXED] = None
    """The starting weights where `--from` names none: a Hub name or a model's folder."""
    data: DataConfig = DataConfig()
    model: Section = Section()
    train: TrainConfig
    optim: dict[str, OptimizerConfig] = {"model": OptimizerConfig()}
    checkpoint: CheckpointConfig = CheckpointConfig()
    # pydantic's models already have a method called `validate`.
    validation: ValidateConfig = Field(default=ValidateConfig(), alias="validate")
    log: LogConfig = LogConfig()

    @property
    def depends_on_scores(self) -> bool:
        """Whether validation scores steer the run, which makes their cadence part of the result."""
        plateau = any(group.schedule.name == "plateau" for group in self.optim.values())
        return plateau or self.validation.patience is not None or self.checkpoint.export != "last"
