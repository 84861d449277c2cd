"""Finds out on a few items what the loss is a mean over, and what batching would do to it.

A mean over the whole is the weighted mean of its parts. A sum, an F1 score or a contrastive loss is
not, under any weights.
"""

import logging
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from dalsegno.engine.contract.dataset import DatasetSource
from dalsegno.errors import InputError
from dalsegno.fitting.counting import Counted
from dalsegno.fitting.public_models import usual_count
from dalsegno.fitting.recipe import Fitting, Scoring
from dalsegno.fitting.trials import Pass, Trials

logger = logging.getLogger(__name__)

_FEWEST_ITEMS, _MOST_ITEMS = 4, 16
_SEEDS = 6
_STANDARD_ERRORS = 10
"""A loss that draws noise is no mean if it misses by this many: by chance once in 5,000 runs."""


class _Split(NamedTuple):
    whole: Pass
    parts: list[Pass]

    def joined(self, name: str, counted: Counted) -> float:
        counts = [part.counts.get(counted, 0) for part in self.parts]
        means = (part.means.get(name, math.nan) for part in self.parts)
        total = sum(count * mean for count, mean in zip(counts, means, strict=True) if count)
        return total / sum(counts) if any(counts) else math.nan


def settle_scoring(
    recipe: Fitting, trials: Trials, source: DatasetSource, micro_batch_size: int
) -> Scoring:
    """Refuse what batching would change in silence. `source` is the validation data, if any."""
    parts, config = recipe.parts, recipe.config
    is_divided = micro_batch_size < config.train.batch_size
    first: Counted = "given" if parts.count else usual_count(parts.model)
    items = trials.items(source, min(max(micro_batch_size, _FEWEST_ITEMS), _MOST_ITEMS))
    if items is None or not (is_divided or parts.val is not None):
        if is_divided and parts.count is None:
            _warn_of_unchecked()
        return Scoring(counted=first)

    if is_divided:
        _require_divisible(recipe, trials.score(items[:micro_batch_size], training=True))
    mode = {"training": False, "gradients": False}
    if (found := trials.score(items, **mode)) is None:
        mode["gradients"] = True
        found = trials.score(items, **mode)
    needs_gradients = found is not None and mode["gradients"]
    if found is not None and found.steps_optimizer and parts.val is not None:
        raise InputError(
            "the loss steps an optimizer in validation too, so it would train on that data",
            remedy="Put that step under `if model.training:`.",
        )
    mode["training"] = found is None
    splits = _score_in_parts(trials, items, mode)
    if not splits:
        if is_divided and parts.count is None:
            _warn_of_unchecked()
        return Scoring(counted=first, needs_gradients=needs_gradients)

    tolerance = _tolerance(recipe)
    counted, whole = first, splits[0][0].whole
    if parts.count is None:
        misses = {kind: _miss(splits, "loss", kind, tolerance) for kind in whole.counts}
        if misses.get(first, math.inf) > 1:
            closest = min(misses, key=misses.__getitem__)
            counted = closest if misses[closest] <= 1 or first not in misses else first
    for name in whole.means:
        if _miss(splits, name, counted, tolerance) > 1:
            _report(recipe, name, counted, splits, is_divided=is_divided)
    return Scoring(counted=counted, needs_gradients=needs_gradients)


def _score_in_parts(
    trials: Trials, items: Sequence[Any], mode: dict[str, bool]
) -> list[list[_Split]]:
    """For each way to cut the items in two, a result for each seed."""
    wholes = [trials.score(items, seed, **mode) for seed in range(2)]
    if wholes[0] is None or wholes[1] is None or len(items) < 2:
        return []
    if is_noisy := str(wholes[0].means) != str(wholes[1].means):
        wholes += [trials.score(items, seed, **mode) for seed in range(2, _SEEDS)]
    # Uneven cuts, and two of them, lest the parts have equal counts by chance.
    cuts = dict.fromkeys([len(items) * 5 // 8, max(len(items) // 4, 1)][: 1 if is_noisy else 2])
    splits = []
    for cut in cuts:
        split = []
        for seed, whole in enumerate(wholes if is_noisy else wholes[:1]):
            left = trials.score(items[:cut], seed, "left", **mode)
            right = trials.score(items[cut:], seed, "right", **mode)
            if whole is None or left is None or right is None:
                break
            split.append(_Split(whole, [left, right]))
        else:
            splits.append(split)
    return splits


def _miss(splits: list[list[_Split]], name: str, counted: Counted, tolerance: float) -> float:
    """How far the parts are from the whole, where 1 is what rounding and noise can explain."""
    misses = [0.0]
    for seeds in splits:
        gaps = [each.whole.means.get(name, math.nan) - each.joined(name, counted) for each in seeds]
        if all(map(math.isfinite, gaps)):
            size = max(abs(part.means[name]) for part in (seeds[0].whole, *seeds[0].parts))
            noise = statistics.stdev(gaps) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0.0
            allowed = tolerance * max(size, 1e-2) + _STANDARD_ERRORS * noise
            misses.append(abs(statistics.fmean(gaps)) / allowed)
    return max(misses)


def _tolerance(recipe: Fitting) -> float:
    parameters = [each for each in recipe.parameters() if each.is_floating_point()]
    if any(each.element_size() < 4 for each in parameters):
        return 2e-2
    return 1e-3 if parameters[0].is_cuda and torch.backends.cudnn.allow_tf32 else 2e-5


def _require_divisible(recipe: Fitting, training: Pass | None) -> None:
    if training is not None and training.steps_optimizer:
        raise InputError(
            "the loss steps an optimizer of its own, which would then learn from each micro-batch "
            "and each process apart",
            remedy="Train in one process without train.micro_batch_size, or write a "
            "dalsegno.Recipe with a phase for each optimizer.",
        )
    for name, module in recipe.model.named_modules():
        if isinstance(module, _BatchNorm) and module.training:
            logger.warning(
                "Batch norm, as in %s, sees one micro-batch at a time, so the result depends on "
                "train.micro_batch_size and on the number of processes.",
                name,
            )
            return


def _report(
    recipe: Fitting, name: str, counted: Counted, splits: list[list[_Split]], *, is_divided: bool
) -> None:
    config, has_count = recipe.config, recipe.parts.count is not None
    pairs = (
        (
            statistics.fmean(each.whole.means[name] for each in seeds),
            statistics.fmean(each.joined(name, counted) for each in seeds),
        )
        for seeds in splits
    )
    whole, joined = max(pairs, key=lambda pair: abs(pair[0] - pair[1]))
    subject = "the loss" if name == "loss" else f"the loss function's {name!r}"
    unit = {"given": "what count= gives", "examples": "examples"}.get(counted, "the labels")
    cause = (
        f"{subject} is not a mean over {unit}: it is {whole:.6g} on one batch, and {joined:.6g} on "
        "the same items in two parts"
    )
    if name == "loss":
        remedy = (
            "Pass count=, a function that gives what a batch's loss is a mean over, such as its "
            "tokens. For a loss that no count can divide, such as a contrastive one, count the "
            "examples: that accepts a result which depends on the batching."
        )
        if is_divided and not has_count:
            raise InputError(f"{cause}, so dividing a batch changes what is learned", remedy=remedy)
        remedy = "" if has_count else remedy.partition(" For a loss")[0]
    else:
        remedy = "Compute it over the whole validation set, with metrics=."
        if name == config.monitor.metric and recipe.parts.metrics is None:
            raise InputError(f"{cause}, so it cannot rank checkpoints", remedy=remedy)
    logger.warning(
        "%s. So its scores depend on the batch size. %s", cause[0].upper() + cause[1:], remedy
    )


def _warn_of_unchecked() -> None:
    logger.warning(
        "The loss could not be tried on parts of a batch. Micro-batches are joined as if it were a "
        "mean over examples or labels; if it is not, pass count=."
    )
