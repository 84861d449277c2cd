"""Scores a recipe on held-out data, and draws its samples."""

import math
from contextlib import closing
from pathlib import Path

from dalsegno.engine.contract.loss import Tally
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.passes import count_batch
from dalsegno.engine.randomness import seed_globals
from dalsegno.engine.stream import load_order, load_steps, validation_orders
from dalsegno.media.samples import save_samples
from dalsegno.runs.record import Metrics


def validate(
    recipe: Recipe, source: Source, cluster: Cluster, step: Step, micro_batch_size: int
) -> Metrics:
    """Each example counts once, and the result does not depend on the process count."""
    seed = recipe.config.train.seed
    orders = validation_orders(source, seed=seed, micro_batch_size=micro_batch_size)
    mine = orders[cluster.rank :: cluster.size]
    workers = min(recipe.config.data.workers, max(len(mine) - 1, 0))
    tallies = {}
    with closing(load_steps(source, mine, workers=workers, pin=False)) as batches:
        for (micro_batch,) in batches:
            slot = micro_batch.slot or 0
            counted = Step(step.number, step.timeline, count_batch(recipe, micro_batch))
            seed_globals(seed, "validate", slot)
            with cluster.fabric.autocast():
                tallies[slot] = recipe.validate(cluster.to_device(micro_batch.batch), counted)
    merged = Tally()
    for tally in cluster.gather_by_slot(tallies):
        merged.merge(tally)
    seed_globals(seed, "summarize")
    return {name: finite_or_none(value) for name, value in recipe.summarize(merged).items()}


def draw_samples(
    recipe: Recipe, source: Source, cluster: Cluster, micro_batch_size: int, folder: Path
) -> None:
    seed = recipe.config.train.seed
    first = validation_orders(source, seed=seed, micro_batch_size=micro_batch_size)[0]
    batch = cluster.to_device(load_order(source, first).batch)
    seed_globals(seed, "samples")
    save_samples(folder, recipe.samples(batch))


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None
