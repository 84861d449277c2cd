"""The recipe around a user's live objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from dalsegno.data.splits import Split
from dalsegno.engine.contract.dataset import DatasetSource
from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.optim.given import GivenGroup
from dalsegno.engine.optim.group import Group, ParameterGroup
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.errors import InputError
from dalsegno.fitting.config import FitConfig
from dalsegno.fitting.counting import Counted, count_of
from dalsegno.fitting.data import TrainingSource, ValidationBatches
from dalsegno.fitting.objects import UserObjects
from dalsegno.runs.record import Metrics, Monitor, Stored


class Callback:
    """Code of your own that `fit` calls in every process. Any object with either method will do.

    If it has `state_dict` and `load_state_dict`, checkpoints hold that; otherwise its attributes.

    >>> class Unfreeze(Callback):
    ...     def on_step(self, model, step, values):
    ...         if step == 1000:
    ...             model.backbone.requires_grad_(True)
    """

    def on_step(self, model: Any, step: int, values: Mapping[str, float]) -> None:
        """After each update and the scheduler's step. A skipped update has no `loss`."""

    def on_validation(self, model: Any, step: int, metrics: Metrics) -> None:
        """After each validation at the interval `validate.every`."""


class Scoring(Stored):
    """What trials of the loss found when the run began."""

    counted: Counted = "examples"
    needs_gradients: bool = False
    """Whether it differentiates in validation too, as a gradient penalty does."""


@dataclass(slots=True)
class Setting:
    """What the recipe learns once it is built. Slots keep it out of the user's saved state."""

    scoring: Scoring = field(default_factory=Scoring)
    cluster: Cluster | None = None
    micro_batch_size: int = 1


class Fitting(Recipe):
    config: FitConfig

    def __init__(self, config: FitConfig, parts: UserObjects) -> None:
        super().__init__(config, {"module": type(parts.model).__qualname__})
        self.model: Any = parts.model
        self.monitor = Monitor(**config.monitor.model_dump())
        self.beside = nn.Module()  # trained and saved with the model, and not exported
        self.beside.loss = parts.loss  # type: ignore[assignment]
        self.beside.parameters_of_optimizer = nn.ParameterList(self._outsiders(parts.optimizer))
        self.callbacks = list(parts.callbacks)
        self.parts = parts
        self.setting = Setting()
        self._sources = {
            "train": TrainingSource(parts),
            "val": None if parts.val is None else DatasetSource(parts.val, parts.collate),
        }
        # `from_pretrained` and a forgotten `eval()` leave the whole model so, which is not meant.
        self._left_in_eval = self._names_in_eval() if parts.model.training else []
        self._enter_training_mode()
        self._shape_lazy_modules()
        self.zero_grad()  # a pass that the user tried out must not join the first step

    def data(self, split: Split) -> Source | None:
        return self._sources.get(split)

    def counts(self, batch: Any) -> Mapping[str, float]:
        count = count_of(batch, self.setting.scoring.counted, self.parts.count)
        return {} if count is None else {"count": count}

    def means(self, batch: Any) -> dict[str, Tensor]:
        result = self.beside.loss(self.model, batch)  # type: ignore[operator]
        return _named_means(result, must_learn=self.training)

    def forward(self, batch: Any, phase: str, step: Step) -> Loss:
        per = "count" if "count" in step.counts else "examples"
        count = step.counts[per]
        return {  # the mean over no tokens is NaN, and adds nothing
            name: Term(
                mean.float() * count if count else torch.zeros((), device=mean.device),
                weight=float(name == "loss"),
                per=per,
            )
            for name, mean in self.means(batch).items()
        }

    def validate(self, batch: Any, step: Step) -> Tally:
        with torch.set_grad_enabled(self.setting.scoring.needs_gradients):
            terms = self(batch, "model", step)
        tally = Tally()
        tally.add_loss(
            {k: v._replace(total=v.total.detach()) for k, v in terms.items()}, step.counts
        )
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        source, cluster = self._sources["val"], self.setting.cluster
        if self.parts.metrics is None or source is None or cluster is None:
            return tally.means()
        batches = ValidationBatches(source, self.config, self.setting.micro_batch_size, cluster)
        with torch.set_grad_enabled(self.setting.scoring.needs_gradients):
            scores = _named_scores(self.parts.metrics(self.model, batches))
        # Every process must come to the same decisions.
        return tally.means() | cluster.gather(scores)[0]

    def train(self, mode: bool = True) -> Self:
        """Modules that the user keeps in evaluation mode go back to it after a validation."""
        if mode and not self.training:
            self._enter_training_mode()
        elif self.training and not mode:
            self._left_in_eval = self._names_in_eval()
            super().train(False)
        return self

    def after_step(self, step: Step, values: Mapping[str, float]) -> None:
        every, scheduler = self.config.given.scheduler_every, self.parts.scheduler
        ends_epoch = step.timeline.locate(step.number)[1] == 0
        if scheduler is not None and (every == "step" or (every == "epoch" and ends_epoch)):
            scheduler.step()
        self._call_back("on_step", step.number, values)

    def after_validation(self, step: Step, metrics: Metrics) -> None:
        self.train()
        scheduler = self.parts.scheduler
        if scheduler and self.config.given.scheduler_every == "validation" and step.number:
            if isinstance(scheduler, ReduceLROnPlateau):
                score = metrics[self.config.monitor.metric]
                scheduler.step(float("nan") if score is None else score)
            else:
                scheduler.step()
        self._call_back("on_validation", step.number, metrics)

    def bring_group(self, rate_scales: Mapping[str, float]) -> Group:
        config, parts = self.config.optim["model"], self.parts
        if parts.optimizer is None:  # frozen ones too, which the user may release later
            named = {name: p for name, p in self.named_parameters() if p.is_floating_point()}
            return ParameterGroup(named, config, rate_scales)
        as_given = self.config.given.model_dump(mode="json")
        return GivenGroup(self, parts.optimizer, parts.scheduler, as_given, config)

    def saved_by_group(self) -> list[Any]:
        return [each for each in (self.parts.optimizer, self.parts.scheduler) if each]

    def _call_back(self, method: str, step: int, values: Mapping[str, Any]) -> None:
        callbacks = [getattr(each, method) for each in self.callbacks if hasattr(each, method)]
        if not callbacks:
            return
        in_eval = self._names_in_eval()
        for callback in callbacks:
            callback(self.model, step, dict(values))
        if not self.model.training:  # it drew samples, and left the model so
            self._left_in_eval = in_eval
            self._enter_training_mode()

    def _names_in_eval(self) -> list[str]:
        return [name for name, module in self.named_modules() if not module.training]

    def _enter_training_mode(self) -> None:
        super().train(True)
        for name in self._left_in_eval:
            self.get_submodule(name).training = False

    def _outsiders(self, optimizer: Optimizer | None) -> list[nn.Parameter]:
        """What the optimizer trains beside the model, such as a temperature in the loss."""
        groups = optimizer.param_groups if optimizer else []
        known = set(self.parameters())
        outsiders = [each for group in groups for each in group["params"] if each not in known]
        if not all(isinstance(each, nn.Parameter) for each in outsiders):
            raise InputError(
                "the optimizer trains a plain tensor that is not part of the model",
                remedy="Wrap it in torch.nn.Parameter.",
            )
        return outsiders

    def _shape_lazy_modules(self) -> None:
        def lazy() -> list[str]:
            tensors = [*self.named_parameters(), *self.named_buffers()]
            return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]

        if not lazy():
            return
        dataset, collate = self.parts.dataset, self.parts.collate
        items = [dataset[index] for index in range(min(len(dataset), 2))]
        batch = DatasetSource(dataset, collate).collate_items(items)
        with torch.no_grad():  # in evaluation mode, so that no running statistic moves
            self.eval()
            self.parts.loss(self.model, move_data_to_device(batch, device_of(self.model)))
            self.train()
        if names := lazy():
            raise InputError(
                f"{names[0]} has no shape yet, and a pass in evaluation mode does not reach it",
                remedy="Call the model once before fit.",
            )


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def _named_means(result: Any, *, must_learn: bool) -> dict[str, Tensor]:
    named = result if isinstance(result, Mapping) else {"loss": result}
    remedy = "Return the batch's mean as a tensor, or a dict of such means with one named 'loss'."
    if not isinstance(loss := named.get("loss"), Tensor):
        found = f"a dict of {', '.join(named)}" if named is result else f"a {type(loss).__name__}"
        raise InputError(f"the loss function gave {found}", remedy=remedy)
    means = {}
    for name, value in named.items():
        is_mean = value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, Real)
        if is_mean:
            means[name] = torch.as_tensor(value, device=loss.device).reshape(())
        elif name == "loss" or type(named) is dict:  # a transformers output has logits too
            shape = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else "no number"
            raise InputError(f"the loss function's {name!r} has {shape}", remedy=remedy)
    if must_learn and not loss.requires_grad:
        raise InputError(
            "the loss does not depend on any trainable parameter, so nothing would be learned",
            remedy="Look for a detach(), item() or no_grad() on the way, or for a frozen model.",
        )
    return means


def _named_scores(result: Any) -> dict[str, float]:
    remedy = "Return a dict of numbers, such as {'f1': 0.7}."
    if not isinstance(result, Mapping):
        raise InputError(f"the metrics function gave a {type(result).__name__}", remedy=remedy)
    scores = {}
    for name, value in result.items():
        try:
            scores[str(name)] = float(value.detach() if isinstance(value, Tensor) else value)
        except (TypeError, ValueError, RuntimeError) as error:
            cause = f"the metrics function's {name!r} is not one number"
            raise InputError(cause, remedy=remedy) from error
    return scores
