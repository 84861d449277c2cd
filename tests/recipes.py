"""Small recipes that between them use every part of the contract."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from dalsegno.config import DataConfig, Duration, RunConfig, Section
from dalsegno.engine import (
    Frozen,
    Model,
    Recipe,
    RunningStatistics,
    Source,
    Stages,
    Term,
)
from dalsegno.errors import InputError
from dalsegno.media.samples import Picture

LENGTH, FEATURES = 5, 3


class Batch(NamedTuple):
    index: torch.Tensor  # (batch,)
    x: torch.Tensor  # (batch, LENGTH, FEATURES)
    mask: torch.Tensor  # (batch, LENGTH)


class ToyData(DataConfig):
    count: int = 44
    version: int = 0
    ragged: bool = False
    broken_index: int | None = None


class Sequences(Source):
    def __init__(self, config, count):
        self.config, self.count = config, count

    def __len__(self):
        return self.count

    def example(self, index, rng):
        if index == self.config.broken_index:
            raise InputError("it is torn", path=f"{index}.bin", remedy="Mend it.")
        x = np.random.default_rng(index).normal(size=(LENGTH, FEATURES))
        x += 0.01 * rng.normal(size=x.shape) + 0.01 * torch.rand(()).item()
        mask = np.arange(LENGTH) < rng.integers(1, LENGTH + 1)
        return Batch(torch.tensor(index), torch.tensor(x).float(), torch.tensor(mask))

    def plan(self, epoch, batch_size, rng):
        plan = super().plan(epoch, batch_size, rng)
        if self.config.ragged:
            return [batch[: rng.integers(1, batch_size + 1)] for batch in plan]
        return plan

    def fingerprint(self):
        return f"{self.count}-{self.config.version}"


class NetworkConfig(Section):
    width: int = 6
    dropout: float = 0.1
    batch_norm: bool = False


class TaskConfig(Section):
    outputs: int = 1
    nan_loss_steps: list[int] = []
    nan_gradient_steps: list[int] = []
    scale: float = 1.0
    discriminator_start: Duration = 4
    teacher_seed: int = 0
    scores: list[float] = []


class ToyConfig(RunConfig):
    data: ToyData = ToyData()
    model: NetworkConfig = NetworkConfig()
    task: TaskConfig = TaskConfig()


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.linear = nn.Linear(config.width, config.width)
        self.norm = nn.BatchNorm1d(LENGTH) if config.batch_norm else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x):
        return x + self.dropout(self.norm(self.linear(x)).tanh())


class ExportedConfig(NetworkConfig):
    outputs: int = 1


class Network(Model):
    config: ExportedConfig

    def __init__(self, config):
        super().__init__(config)
        self.input = nn.Linear(FEATURES, config.width)
        self.layers = nn.ModuleList(Block(config) for _ in range(3))
        self.head = nn.Linear(config.width, config.outputs)

    def forward(self, x):
        x = self.input(x)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


def regression_loss(prediction, batch):
    error = (prediction.float() - batch.x.sum(-1, keepdim=True)).square().mean(-1)
    return {
        "error": Term((error * batch.mask).sum(), per="cells"),
        "size": Term(prediction.float().square().mean((1, 2)).sum(), weight=0.01),
        "index": Term(batch.index.sum(), weight=0),
    }


class Call(nn.Module):
    def __init__(self, module, function):
        super().__init__()
        self.module, self.function = module, function

    def forward(self, *inputs):
        return self.function(self.module, *inputs)


class Regression(Recipe):
    """A masked loss with two denominators, dropout, blocks and pipeline stages."""

    config: ToyConfig

    def __init__(self, config, facts):
        super().__init__(config, facts)
        self.model = Network(ExportedConfig(**dict(config.model), outputs=config.task.outputs))

    def data(self, split):
        counts = {"train": self.config.data.count, "val": 11, "all": 13}
        return Sequences(self.config.data, counts[split]) if split in counts else None

    def counts(self, batch):
        return {"cells": batch.mask.sum()}

    def forward(self, batch, phase, step):
        task = self.config.task
        prediction = self.model(batch.x)
        if self.training and step.number in task.nan_loss_steps:
            prediction = self.model(batch.x * torch.nan)
        if self.training and step.number in task.nan_gradient_steps:
            prediction.register_hook(lambda gradient: gradient * torch.inf)
        loss = regression_loss(prediction, batch)
        return {name: term._replace(weight=term.weight * task.scale) for name, term in loss.items()}

    def validate(self, batch, step):
        tally = super().validate(batch, step)
        tally.collect("seen", batch.index)
        tally.add_mean("at_step", step.number, 1)
        return tally

    def summarize(self, tally):
        metrics = tally.means()
        assert tally.collected("seen").tolist() in (list(range(11)), list(range(13)))
        if scores := self.config.task.scores:
            metrics["loss"] = scores[int(metrics["at_step"]) // self.config.validation.every - 1]
        return metrics

    def samples(self, batch):
        yield Picture("../a <b> caption", np.zeros((2, 2, 3), np.uint8))

    def blocks(self):
        return list(self.model.layers)

    def stages(self):
        first = Call(self.model.input, lambda layer, batch: layer(batch.x))
        last = Call(self.model.head, lambda layer, x, batch: regression_loss(layer(x), batch))
        return Stages(first, list(self.model.layers), last)


class Centre(RunningStatistics):
    """Subtracts a moving mean, as an EMA codebook follows its inputs."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(FEATURES))
        self.register_buffer("examples", torch.zeros((), dtype=torch.long))

    def forward(self, x):
        self.observe(rows=x.mean(1))
        return x - self.mean

    def advance(self, observations):
        rows = torch.cat([each["rows"] for each in observations]).float()
        self.mean.lerp_(rows.mean(0) + 1e-3 * torch.randn(FEATURES, device=rows.device), 0.2)
        self.examples += len(rows)


class Generator(Network):
    def __init__(self, config):
        super().__init__(config)
        self.centre = Centre()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.gain * super().forward(self.centre(x))


class Gan(Recipe):
    """Two optimizers, a delayed discriminator, a shared pass, statistics and a teacher."""

    config: ToyConfig

    def __init__(self, config, facts):
        super().__init__(config, facts)
        self.model = Generator(ExportedConfig(**dict(config.model), outputs=FEATURES))
        self.discriminator = nn.Sequential(nn.Linear(FEATURES, 5), nn.Tanh(), nn.Linear(5, 1))
        self.teacher = Frozen(nn.Linear(FEATURES, FEATURES))

    data = Regression.data
    blocks = Regression.blocks

    def frozen_weights(self, name):
        generator = torch.Generator().manual_seed(self.config.task.teacher_seed)
        weight = torch.randn(FEATURES, FEATURES, generator=generator)
        return {"weight": weight, "bias": torch.zeros(FEATURES)}

    def parameter_groups(self):
        return {
            "discriminator": self.discriminator.parameters(),
            "generator": self.model.parameters(),
        }

    def phases(self, step):
        if step.reached(self.config.task.discriminator_start):
            return ("discriminator", "generator")
        return ("generator",)

    def forward(self, batch, phase, step):
        real = self.teacher(batch.x)
        fake = step.shared(self.model, batch.x)
        if phase == "discriminator":
            on_fake, on_real = self.discriminator(fake.detach()), self.discriminator(real)
            return {"critic": Term((on_fake.square() + (1 - on_real).square()).sum())}
        loss = {"distance": Term((fake - real).square().mean((1, 2)).sum())}
        if "discriminator" in self.phases(step):
            loss["adversarial"] = Term((1 - self.discriminator(fake)).square().sum(), 0.01)
        return loss


COMMON = {
    "train": {"steps": 12, "batch_size": 8, "threads": 1, "device": "cpu"},
    "log": {"every": 2, "tensorboard": False},
    "checkpoint": {"every": 3},
    "validate": {"every": 4},
}
REGRESSION = {
    **COMMON,
    "recipe": "tests.recipes:Regression",
    "optim": {"model": {"lr": 0.01, "clip_norm": 2.0}},
}
GAN = {
    **COMMON,
    "recipe": "tests.recipes:Gan",
    "optim": {"generator": {"lr": 0.01}, "discriminator": {"lr": 0.01}},
}
