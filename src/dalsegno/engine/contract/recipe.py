"""The recipe: what to learn. The engine owns how."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from dalsegno.config.schema import RunConfig
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.media.samples import Sample
from dalsegno.runs.record import Metrics, Monitor

Facts = dict[str, Any]
"""What `Recipe.survey` found in the data, as JSON. The run stores it and passes it to `__init__`.

>>> facts: Facts = {"classes": ["no", "yes"]}
"""


class Stages(NamedTuple):
    """A forward pass as a chain. Hidden states have the same shape in every micro-batch.

    >>> def stages(self):
    ...     return Stages(first=self.embed, layers=list(self.model.layers), last=self.score)
    """

    first: nn.Module
    """batch -> hidden"""
    layers: Sequence[nn.Module]
    """hidden -> hidden"""
    last: nn.Module
    """hidden, batch -> Loss"""


class Recipe(nn.Module):
    """Implement `__init__`, `data` and `forward`, and annotate `config` with its class.

    `__init__` builds the networks from the config and the facts alone, without touching the data
    or the network. A `source` is one that `data` gave and a `batch` one that it made, so a
    subclass annotates them with its own classes.

    >>> class Level(Model):
    ...     def __init__(self, config):
    ...         super().__init__(config)
    ...         self.value = nn.Parameter(torch.zeros(()))
    >>> class FindMean(Recipe):
    ...     def __init__(self, config, facts):
    ...         super().__init__(config, facts)
    ...         self.model = Level(config.model)
    ...     def data(self, split):
    ...         return torch.utils.data.TensorDataset(torch.linspace(0, 1, 64))
    ...     def forward(self, batch, phase, step):
    ...         return {"error": Term((batch[0] - self.model.value).square().sum())}
    >>> dalsegno.train(FindMean, out="runs/mean", overrides={"train.steps": 5})["state"]
    'finished'
    """

    config: RunConfig
    model: Model
    """What is exported. Discriminators, teachers and training heads live beside it."""
    monitor: Monitor | None = Monitor(metric="loss", direction="min")

    def __init__(self, config: RunConfig, facts: Facts) -> None:
        super().__init__()
        self.config = config
        self.facts = facts

    @classmethod
    def survey(cls, config: Any, origin: Model | None) -> Facts:
        """What the networks' shapes depend on, as JSON: classes, a tokenizer, a teacher's layout.

        It runs once, when a run starts, and the run stores it. `origin` is the `--from` model.
        """
        return {}

    def frozen_weights(self, name: str) -> Mapping[str, Tensor] | None:
        """The weights of the `Frozen` module with this name. None keeps its seeded start."""
        return None

    def initialize(self, source: Any) -> None:
        """Set starting values that need the training data or a teacher. It runs once."""

    def before_loading(self, source: Any) -> None:
        """Hand the training data what its workers need from the recipe, such as a feature cache.

        It runs at every start, once the frozen networks are loaded and on their device.
        """

    def data(self, split: Split) -> Source | None:
        """One split of `config.data`, or None if there is none. A map-style `Dataset` will do."""
        raise NotImplementedError

    def retained_data(self) -> Source | None:
        """The scored part of `retain.data`. Each validation scores it too, as `retain/NAME`."""
        return None

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        """Each group gets the optimizer under `optim.NAME`."""
        return {"model": self.parameters()}

    def phases(self, step: Step) -> Sequence[str]:
        """The groups to update in this step, in order. The last one's loss is the run's `loss`."""
        return ("model",)

    def counts(self, batch: Any) -> Mapping[str, float]:
        """What terms are divided by, such as masked frames, counted in a batch on the host."""
        return {}

    def forward(self, batch: Any, phase: str, step: Step) -> Loss:
        raise NotImplementedError

    def after_step(self, step: Step, values: Mapping[str, float]) -> None:
        """Runs in every process. `step.number` counts this step, and `values` are its losses."""

    def after_validation(self, step: Step, metrics: Metrics) -> None:
        """Runs in every process, after each validation that can steer the run."""

    def validate(self, batch: Any, step: Step) -> Tally:
        """By default, the last phase's loss."""
        tally = Tally()
        tally.add_loss(self(batch, self.phases(step)[-1], step), step.counts)
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        """The validation metrics, from the merged tally of all batches."""
        return tally.means()

    def monitor_on(self, tally: Tally, is_kept: np.ndarray) -> float:
        """A monitor that is no mean, such as an AUROC, on some examples. It gives an interval."""
        return math.nan

    def evaluate(self, source: Any) -> Metrics:
        """What `dalsegno evaluate` adds to the validation metrics: those too slow for training."""
        return {}

    def paired_keys(self) -> Mapping[str, Any]:
        """The settings that the model under `evaluate --against` must be scored with as well."""
        return {}

    def paired_facts(self) -> Facts:
        """The facts that choose or cut examples, which that model must share too."""
        return {}

    def explain(self, columns: Mapping[str, Sequence[Any]]) -> Metrics:
        """What `dalsegno evaluate` makes of the tally's columns, such as common confusions."""
        return {}

    def samples(self, batch: Any) -> Iterable[Sample]:
        """Audio or pictures to look at, given the first validation batch."""
        return ()

    def blocks(self) -> Sequence[nn.Module]:
        """The repeated layers: the units of sharding, compilation and activation checkpointing.

        Every training pass must call each of them, through `forward`.
        """
        return ()

    def stages(self) -> Stages | None:
        """`forward` as a chain, for `train.strategy=pipeline`."""
        return None

    def unfreezing_order(self) -> Sequence[str]:
        """Names of the model's modules, from its output back to its input."""
        return [
            name
            for name, child in reversed(list(self.model.named_children()))
            if any(parameter.requires_grad for parameter in child.parameters())
        ]
