"""Scores a recipe on held-out data, and draws its samples."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.randomness import seed_globals
from dalsegno.engine.steps.passes import count_batch
from dalsegno.engine.steps.stream import Order, load_order, load_steps, validation_orders
from dalsegno.engine.validate.scored import Scored, ScoredBatch, merge_tallies
from dalsegno.errors import DalsegnoError, InputError
from dalsegno.media.samples import save_samples
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)

_FEWEST_EXAMPLES = 10


def validate(
    recipe: Recipe, source: Source, cluster: Cluster, step: Step, micro_batch_size: int
) -> Scored:
    """Each example counts once, and the result does not depend on the process count.

    In a mix, each corpus also gets scores of its own, as `NAME/loss`.
    """
    orders = _orders(recipe, source, micro_batch_size)
    tallies, failure = {}, None
    try:
        tallies = _tally(recipe, source, cluster, step, orders[cluster.rank :: cluster.size])
    except DalsegnoError as error:  # the other processes must not wait for this one
        failure = error
    if (failure := cluster.first_error(failure)) is not None:
        raise failure
    batches = list(filter(None, cluster.gather_by_slot(tallies)))
    if not batches:
        raise InputError("no validation example can be used", remedy="`dalsegno check` says why.")
    metrics = _summarize(recipe, batches)
    for corpus, part in source.parts().items():
        own = _summarize(recipe, [each for each in batches if each.indices[0] in part])
        metrics.update({f"{corpus}/{name}": value for name, value in own.items()})
    return Scored(metrics, source, batches, recipe.monitor, recipe.monitor_on)


def warn_if_small(source: Source) -> None:
    for corpus, part in (source.parts() or {"the data": range(len(source))}).items():
        if len(part) < _FEWEST_EXAMPLES:
            logger.warning(
                "Validation on %s has only %d example%s, so its scores say little. "
                "Give a larger val split, or raise data.holdout.",
                corpus,
                len(part),
                "" if len(part) == 1 else "s",
            )


def draw_samples(
    recipe: Recipe, source: Source, cluster: Cluster, micro_batch_size: int, folder: Path
) -> None:
    seed = recipe.config.train.seed
    indices = range(min(len(source), micro_batch_size))
    batch = cluster.to_device(load_order(source, Order((seed, "val"), 0, indices, 0, 1)).batch)
    seed_globals(seed, "samples")
    save_samples(folder, recipe.samples(batch))


def _orders(recipe: Recipe, source: Source, micro_batch_size: int) -> list[Order]:
    return validation_orders(
        source,
        seed=recipe.config.train.seed,
        micro_batch_size=micro_batch_size,
        max_examples=recipe.config.validation.max_examples,
    )


def _tally(
    recipe: Recipe, source: Source, cluster: Cluster, step: Step, orders: list[Order]
) -> dict[int, ScoredBatch | None]:
    """By slot. None stands for a micro-batch in which nothing could be decoded."""
    workers = min(recipe.config.data.workers, max(len(orders) - 1, 0))
    tallies: dict[int, ScoredBatch | None] = {}
    with closing(load_steps(source, orders, workers=workers, pin=False)) as batches:
        for order, (micro_batch,) in zip(orders, batches, strict=True):
            slot = micro_batch.slot or 0
            if not micro_batch.examples:
                tallies[slot] = None
                continue
            counted = replace(step, counts=count_batch(recipe, micro_batch))
            seed_globals(recipe.config.train.seed, "validate", slot)
            with cluster.autocast():
                tally = recipe.validate(cluster.to_device(micro_batch.batch), counted)
            indices = [index for index in order.indices if index not in micro_batch.left_out]
            tallies[slot] = ScoredBatch(indices, tally)
    return tallies


def _summarize(recipe: Recipe, batches: list[ScoredBatch]) -> Metrics:
    if not batches:
        return {}
    merged = merge_tallies(batches)
    seed_globals(recipe.config.train.seed, "summarize")
    return {name: finite_or_none(value) for name, value in recipe.summarize(merged).items()}


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None
