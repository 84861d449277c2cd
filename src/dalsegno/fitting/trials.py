"""Calls the user's loss on trial. Whatever such a call changes is taken back."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dalsegno.engine.contract.dataset import DatasetSource
from dalsegno.engine.environment import using_threads
from dalsegno.engine.exactness.generators import reseed
from dalsegno.engine.exactness.reach import kept_generators
from dalsegno.engine.exactness.undo import undoing
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.randomness import seed_globals
from dalsegno.engine.steps.stream import Order, load_order
from dalsegno.fitting.counting import Counted, count_of
from dalsegno.fitting.data import spread_over
from dalsegno.fitting.recipe import Fitting

logger = logging.getLogger(__name__)

T = TypeVar("T")

LOSS = "the loss"
GRADIENT = "the gradient's norm"


class Pass(NamedTuple):
    means: dict[str, float]
    counts: dict[Counted, float]
    steps_optimizer: bool


class Trials:
    """A trial that raises gives None. If the code is at fault, the run's own passes will say so."""

    def __init__(self, recipe: Fitting, training: DatasetSource, cluster: Cluster) -> None:
        self._recipe = recipe
        self._training = training
        self._cluster = cluster

    def training_values(self, micro_batch_size: int) -> dict[str, float] | None:
        """What the model and the loss now make of one micro-batch, the same one each time."""
        recipe = self._recipe
        indices = [n * len(self._training) // micro_batch_size for n in range(micro_batch_size)]

        def compute() -> dict[str, float]:
            batch = load_order(self._training, Order(("trial",), 0, indices, 0, 1)).batch
            count = recipe.counts(batch).get("count", len(indices))
            seed_globals("trial")
            with self._cluster.fabric.autocast():
                means = recipe.train().means(self._cluster.to_device(batch))
            trained = [each for each in recipe.parameters() if each.requires_grad]
            gradients = torch.autograd.grad(means["loss"], trained, allow_unused=True)
            norms = [each.to_dense().float().norm() for each in gradients if each is not None]
            return {
                LOSS: means.pop("loss").item(),
                GRADIENT: torch.stack(norms).norm().item(),
                "the count": count,
                **{f"the loss function's {name!r}": each.item() for name, each in means.items()},
            }

        return self._attempt(compute)

    def items(self, source: DatasetSource, count: int) -> list[Any] | None:
        def read() -> list[Any]:
            reseed(source.kept_generators, "trial")
            with using_threads(1):
                return [source.dataset[index] for index in spread_over(len(source), count)]

        return self._attempt(read, source)

    def score(
        self, items: Sequence[Any], *key: int | str, training: bool = False, gradients: bool = False
    ) -> Pass | None:
        """In fp32, as far as the weights are."""
        recipe = self._recipe
        kinds: tuple[Counted, ...] = ("labels", "next labels", "given")

        def compute() -> Pass:
            seed_globals("trial", *key)
            reseed(kept_generators(recipe), "trial", *key)
            batch = self._training.collate_items(copy.deepcopy(list(items)))
            counts: dict[Counted, float] = {"examples": len(items)}
            for kind in kinds:
                given = recipe.parts.count if kind == "given" else None
                if (count := count_of(batch, kind, given)) is not None:
                    counts[kind] = count
            stepped: list[Any] = []
            with (
                register_optimizer_step_pre_hook(lambda *given: stepped.append(given)),
                torch.set_grad_enabled(training or gradients),
            ):
                means = recipe.train(training).means(self._cluster.to_device(batch))
            return Pass({name: each.item() for name, each in means.items()}, counts, bool(stepped))

        return self._attempt(compute)

    def _attempt(self, work: Callable[[], T], *others: Any) -> T | None:
        try:
            with undoing(self._recipe, self._training, *others):
                return work()
        except Exception:
            logger.debug("A trial of the loss failed.", exc_info=True)
            return None
