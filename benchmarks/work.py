"""What a case is given, what it gives back, and the two ways of taking a training step."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Bench:
    device: torch.device
    threads: int
    folder: Path
    """An empty folder for data."""
    resources: ExitStack = field(default_factory=ExitStack)

    def timed(self, action: Callable[[], object], repeats: int = 1) -> Callable[[], float]:
        """A function that gives the mean seconds of `action`."""

        def measure() -> float:
            torch.get_device_module(self.device).synchronize()
            began = time.perf_counter()
            for _ in range(repeats):
                action()
            torch.get_device_module(self.device).synchronize()
            return (time.perf_counter() - began) / repeats

        return measure


@dataclass
class Work:
    measure: Callable[[], float]
    """Does the work, and gives its seconds."""
    parameters: int
    """The two sides must agree on it."""
    step: Callable[[], object] | None = None
    """One training step, if that is the work. Its matrix products are counted."""
    scores: dict[str, float] = field(default_factory=dict)
    """How well the work was done, such as its word error. `measure` fills it."""


def count_parameters(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters() if each.requires_grad)


def plain_training(
    bench: Bench,
    model: nn.Module,
    loss: Callable[[], Tensor],
    optimizer: torch.optim.Optimizer,
    clip_norm: float | None = None,
) -> Work:
    """The peers' step."""
    trained: Iterable[Tensor] = [each for each in model.parameters() if each.requires_grad]

    def step() -> float:
        value = loss()
        value.backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(trained, clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return value.item()

    return Work(bench.timed(step), count_parameters(model))


def our_training(
    bench: Bench, preset: str, overrides: Mapping[str, Any], *, size: str = "full"
) -> Work:
    """The engine's step, as a run takes it, on a batch that is already loaded."""
    # Imported here, so that a peer's process holds nothing of ours.
    from dalsegno.engine import building
    from dalsegno.engine.environment import torch_settings
    from dalsegno.engine.parallel.cluster import Cluster
    from dalsegno.engine.prepare.job import resolve_settings
    from dalsegno.engine.prepare.preparation import assemble
    from dalsegno.engine.steps.learner import Learner
    from dalsegno.engine.steps.stream import Order, load_order
    from dalsegno.runs.progress import Progress

    common = {"train.device": bench.device.type, "train.micro_batch_size": None, "data.holdout": 0}
    settings = resolve_settings(
        preset, data=bench.folder, size=size, overrides={**common, **overrides}
    )
    train = settings.config.train
    bench.resources.enter_context(torch_settings(train, bench.threads))
    cluster = Cluster(train)
    facts = building.survey(settings.recipe_class, settings.config, None)
    prepared = assemble(settings, facts, cluster, train.batch_size, bench.threads)
    indices = [each % len(prepared.training_data) for each in range(train.batch_size)]
    batch = load_order(prepared.training_data, Order(("benchmark",), 0, indices, 0, 1))
    learner, progress = Learner(prepared.recipe, cluster, prepared.record.timeline), Progress()

    def step() -> None:
        if skipped := learner.update([batch], progress).skipped:
            raise RuntimeError(f"a skipped update would flatter the time: {skipped}")
        progress.step += 1

    return Work(bench.timed(step), count_parameters(prepared.recipe), step)


def write_noise(folder: Path, count: int, seconds: float) -> list[Path]:
    """Recordings at 16 kHz."""
    import numpy as np
    import soundfile

    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    paths = [folder / f"{number}.flac" for number in range(count)]
    for path in paths:
        soundfile.write(path, rng.uniform(-0.1, 0.1, round(seconds * 16_000)), 16_000)
    return paths
