"""The measures of picture quality."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from dalsegno.data.item import Item
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.image.config.common import EvaluateConfig
from dalsegno.families.image.models.vqgan import to_signal
from dalsegno.messages import ProgressTimer
from dalsegno.nn.distances import frechet_distance, kernel_distance
from dalsegno.pretrained.vision import FeatureNetwork
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")


def squared_errors(pixels: Tensor, targets: Tensor) -> Tensor:
    """Each uint8 picture's mean squared error, on a scale where white is 1.

    A perfect picture counts as having one value off by one, which keeps its PSNR finite.
    """
    totals = (pixels.float() - targets.float()).square().flatten(1).sum(1)
    return totals.clamp(min=1) / (255**2 * targets[0].numel())


def psnr(squared_error: Tensor) -> Tensor:
    return -10 * squared_error.log10()


def chosen_batches(
    source: CorpusSource, config: EvaluateConfig, load: Callable[[Item], Loaded]
) -> Iterator[list[Loaded]]:
    """What `load` makes of at most `config.samples` items, the same ones for every model."""
    order = keyed_rng("evaluate").permutation(len(source))[: config.samples]
    timer = ProgressTimer(due_at_once=True)
    for start in range(0, len(order), config.batch_size):
        if timer.is_due():
            logger.info("Made %s of %s pictures.", f"{start:,}", f"{len(order):,}")
        batch = []
        for index in order[start : start + config.batch_size].tolist():
            try:
                batch.append(load(source.corpus[index]))
            except InputError as problem:
                if not source.skips_bad:
                    raise
                logger.warning("Left out %s", problem.summary)
        if batch:
            yield batch


class FeatureDistances:
    """How far a model's pictures lie from real ones, in the features of a named network."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._name = name
        self._network = FeatureNetwork.named(name).to(device)
        self._real: list[Tensor] = []
        self._made: list[Tensor] = []

    def add(self, real: Tensor, made: Tensor) -> None:
        """Both are (batch, size, size, 3) uint8."""
        self._real.append(self._network.embed(to_signal(real)).cpu())
        self._made.append(self._network.embed(to_signal(made)).cpu())

    def metrics(self) -> Metrics:
        real, made = torch.cat(self._real), torch.cat(self._made)
        if len(real) < 2:
            raise InputError(
                "Fréchet distance and KID need at least two pictures",
                remedy="Give more data, or set evaluate.feature_network=null.",
            )
        return {
            "feature_network": self._name,
            "samples": len(made),
            "frechet_distance": frechet_distance(real, made),
            "kid": kernel_distance(real, made),
        }
