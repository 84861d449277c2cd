"""What a trainer adds to a step, beside Lightning's: its time less a bare loop's on the same work.

Both log the loss to files every 50 steps, and neither draws a progress bar. The model notes the
time of each call, so that starting and finishing a run are left out.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from benchmarks.work import Bench, Work, count_parameters

STEPS = 1000
BATCH = 8
LOG_EVERY = 50
EXAMPLES = list(torch.randn(STEPS * BATCH, 16))

_call_times: list[float] = []


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16))

    def forward(self, x: Tensor) -> Tensor:
        _call_times.append(time.perf_counter())
        return (self.layers(x) - x).square().sum()


def loop_ours(bench: Bench) -> Work:
    import dalsegno

    config = {
        "recipe": "benchmarks.cases.loop_recipe:Bare",
        "train": {
            "steps": STEPS,
            "batch_size": BATCH,
            "threads": bench.threads,
            "device": bench.device.type,
        },
        "log": {"every": LOG_EVERY, "level": "error"},
        "validate": {"samples_every": None},
    }
    return _overhead(bench, lambda folder: dalsegno.train(config, out=folder))


def loop_peer(bench: Bench) -> Work:
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = Network()

        def training_step(self, batch: Tensor) -> Tensor:
            loss = self.network(batch)
            self.log("loss", loss)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return _optimizer(self)

    def train(folder: Path) -> None:
        trainer = lightning.Trainer(
            accelerator=bench.device.type,
            devices=1,
            max_steps=STEPS,
            log_every_n_steps=LOG_EVERY,
            default_root_dir=folder,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(Module(), DataLoader(EXAMPLES, BATCH, shuffle=True))

    return _overhead(bench, train)


def _overhead(bench: Bench, train: Callable[[Path], Any]) -> Work:
    def measure() -> float:
        folder = Path(tempfile.mkdtemp(dir=bench.folder))
        bare = _seconds_per_step(lambda: _bare_loop(bench.device))
        return _seconds_per_step(lambda: train(folder)) - bare

    return Work(measure, count_parameters(Network()))


def _seconds_per_step(train: Callable[[], Any]) -> float:
    _call_times.clear()
    train()
    return (_call_times[STEPS - 1] - _call_times[0]) / (STEPS - 1)


def _bare_loop(device: torch.device) -> None:
    network = Network().to(device)
    optimizer = _optimizer(network)
    for indices in torch.randperm(len(EXAMPLES)).view(-1, BATCH).tolist():
        batch = default_collate([EXAMPLES[index] for index in indices])
        network(batch.to(device)).backward()
        optimizer.step()
        optimizer.zero_grad()


def _optimizer(network: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(network.parameters(), fused=True)
