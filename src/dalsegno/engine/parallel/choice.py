"""Picks the strategy that a config names. The heavier ones are imported only when used."""

from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.ordered import Ordered
from dalsegno.engine.parallel.recurrent import run_recurrent_layers_in_fp32
from dalsegno.engine.parallel.strategy import Strategy


def choose_strategy(recipe: Recipe, cluster: Cluster) -> Strategy:
    train = recipe.config.train
    if cluster.precision == "bf16" and cluster.device.type == "cuda":
        run_recurrent_layers_in_fp32(recipe)
    if train.reduction == "ordered":
        return Ordered(recipe, cluster)
    # One process has nothing to split, so a cluster's config also runs on a laptop.
    if train.strategy == "replicate" or cluster.size == 1:
        return Strategy(recipe, cluster)
    if train.strategy == "fsdp":
        from dalsegno.engine.parallel.sharded import Sharded

        return Sharded(recipe, cluster)
    from dalsegno.engine.parallel.pipeline import Pipelined

    return Pipelined(recipe, cluster)
