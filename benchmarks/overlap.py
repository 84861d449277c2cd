"""A step on two processes, beside plain DDP's on the same model: `python -m benchmarks.overlap`."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from benchmarks.work import write_noise
from dalsegno.engine import Step, building
from dalsegno.engine.environment import torch_settings
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.launch import launch
from dalsegno.engine.parallel.launchers import outer_launcher
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.engine.prepare.preparation import Prepared, assemble
from dalsegno.engine.steps.learner import Learner
from dalsegno.engine.steps.passes import count_batch
from dalsegno.engine.steps.stream import MicroBatch, Order, load_order
from dalsegno.runs.progress import Progress

PRESET = "speech/tera"
PROCESSES = 2
CASES = {"small": (4, 100), "full": (2, 20)}
"""By size: the examples in each process, and the timed steps."""
_CLIP_SECONDS = 3
_WARM_UP_STEPS = 3


def our_step(prepared: Prepared, cluster: Cluster, batch: MicroBatch) -> Callable[[], None]:
    learner, progress = Learner(prepared.recipe, cluster, prepared.record.timeline), Progress()

    def step() -> None:
        cluster.first_error(None)  # the loop's two agreements, on loading and on signals
        learner.update([batch], progress)
        cluster.largest([0, 0, 0])
        progress.step += 1

    return step


def ddp_step(prepared: Prepared, cluster: Cluster, batch: MicroBatch) -> Callable[[], None]:
    """It agrees on nothing but gradients: each process has its own counts and its own loss."""
    recipe = prepared.recipe.to(cluster.device).train()
    wrapped = DistributedDataParallel(recipe)
    optimizer = torch.optim.AdamW(recipe.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        counts = count_batch(recipe, batch)
        now = Step(0, prepared.record.timeline, counts)
        terms = wrapped(cluster.to_device(batch.batch), "model", now).values()
        loss = sum(term.total * term.weight / counts[term.per] for term in terms if term.weight)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(recipe.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return step


def measure(data: Path, sizes: list[str]) -> None:
    for size in sizes:
        share, count = CASES[size]
        overrides = {"train.batch_size": share * PROCESSES, "data.holdout": 0}
        settings = resolve_settings(PRESET, data=data, size=size, overrides=overrides)
        cluster = Cluster(settings.config.train, outer_launcher())
        facts = building.survey(settings.recipe_class, settings.config, None)
        order = Order(("benchmark",), cluster.rank * share, range(share), cluster.rank, PROCESSES)
        with torch_settings(settings.config.train, 1):
            steps = []
            for build in (ddp_step, our_step):
                prepared = assemble(settings, facts, cluster, share, 1)
                steps.append(build(prepared, cluster, load_order(prepared.training_data, order)))
            rounds = [[_seconds(step) for step in steps] for _ in range(_WARM_UP_STEPS + count)]
        ddp, ours = map(statistics.median, zip(*rounds[_WARM_UP_STEPS:], strict=True))
        if cluster.is_main:
            times = f"DDP {1000 * ddp:.0f} ms, ours {1000 * ours:.0f} ms"
            print(f"{size}: {times} ({ours / ddp - 1:+.1%})")


def _seconds(step: Callable[[], None]) -> float:
    dist.barrier()
    began = time.perf_counter()
    step()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overlap", description=__doc__)
    parser.add_argument("--size", choices=CASES, help="by default both")
    chosen = parser.parse_args().size
    with tempfile.TemporaryDirectory() as temporary:
        write_noise(Path(temporary), 8, _CLIP_SECONDS)
        launch(partial(measure, Path(temporary), [chosen] if chosen else list(CASES)), PROCESSES)
