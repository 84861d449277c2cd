"""TERA's step on two CPU processes, beside DDP's on the same model."""

import multiprocessing
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from benchmarks.work import Bench, Work, count_parameters, write_noise
from dalsegno.engine import Step, building
from dalsegno.engine.environment import torch_settings
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.launchers import outer_launcher
from dalsegno.engine.parallel.rendezvous import LOOPBACK_INTERFACE
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.engine.prepare.preparation import Prepared, assemble
from dalsegno.engine.steps.learner import Learner
from dalsegno.engine.steps.passes import count_batch
from dalsegno.engine.steps.stream import MicroBatch, Order, load_order
from dalsegno.runs.progress import Progress

_PROCESSES = 2
_SHAPES = {"small": (4, 20), "full": (2, 1)}
"""By size: the examples in each process, and the steps in a round."""
_CLIP_SECONDS = 3

Build = Callable[[Prepared, Cluster, MicroBatch], Callable[[], None]]


def _our_step(prepared: Prepared, cluster: Cluster, batch: MicroBatch) -> Callable[[], None]:
    learner, progress = Learner(prepared.recipe, cluster, prepared.record.timeline), Progress()
    learner.strategy.table.own_requests = lambda: [0, 0, 0]  # as the loop sends signals

    def step() -> None:
        learner.update([batch], progress)
        progress.step += 1

    return step


def _ddp_step(prepared: Prepared, _cluster: Cluster, batch: MicroBatch) -> Callable[[], None]:
    """It agrees on nothing but gradients: each process has its own counts and its own loss."""
    recipe = prepared.recipe.train()
    wrapped = DistributedDataParallel(recipe)
    optimizer = torch.optim.AdamW(recipe.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        counts = count_batch(recipe, batch)
        terms = wrapped(batch.batch, "model", Step(0, prepared.record.timeline, counts)).values()
        loss = sum(term.total * term.weight / counts[term.per] for term in terms if term.weight)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(recipe.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return step


def _join(
    rank: int, build: Build, size: str, data: Path, resources: ExitStack
) -> tuple[Callable[[], None], int]:
    """One process's step, and the model's parameter count."""
    own = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    counts = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(_PROCESSES))
    os.environ.update(own | counts, GROUP_RANK="0", GLOO_SOCKET_IFNAME=LOOPBACK_INTERFACE)
    meeting = data.with_name("meeting").as_uri()
    dist.init_process_group("gloo", meeting, rank=rank, world_size=_PROCESSES)
    resources.callback(dist.destroy_process_group)
    examples = _SHAPES[size][0]
    overrides = {
        "train.batch_size": examples * _PROCESSES,
        "train.device": "cpu",
        "data.holdout": 0,
    }
    settings = resolve_settings("speech/tera", data=data, size=size, overrides=overrides)
    resources.enter_context(torch_settings(settings.config.train, 1))
    cluster = Cluster(settings.config.train, outer_launcher())
    facts = building.survey(settings.recipe_class, settings.config, None)
    prepared = assemble(settings, facts, cluster, examples, 1)
    order = Order(("benchmark",), rank * examples, range(examples), rank, _PROCESSES)
    step = build(prepared, cluster, load_order(prepared.training_data, order))
    return step, count_parameters(prepared.recipe)


def _follow(build: Build, size: str, data: Path, rounds: Connection) -> None:
    with ExitStack() as resources:
        step, _ = _join(1, build, size, data, resources)
        while count := rounds.recv():
            for _ in range(count):
                step()


def _lead(build: Build, size: str, bench: Bench) -> Work:
    write_noise(bench.folder, 8, _CLIP_SECONDS)
    context = multiprocessing.get_context("spawn")
    theirs, rounds = context.Pipe(duplex=False)
    follower = context.Process(
        target=_follow, args=(build, size, bench.folder, theirs), daemon=True
    )
    follower.start()
    step, parameters = _join(0, build, size, bench.folder, bench.resources)
    bench.resources.callback(rounds.send, 0)
    count = _SHAPES[size][1]

    def measure() -> float:
        rounds.send(count)
        return bench.timed(step, count)()

    return Work(measure, parameters)


ddp_ours, ddp_peer = (partial(_lead, build, "small") for build in (_our_step, _ddp_step))
ddp_full_ours, ddp_full_peer = (partial(_lead, build, "full") for build in (_our_step, _ddp_step))
