"""The recipe around a user's live objects."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from dalsegno.data.splits import Split
from dalsegno.engine.contract.dataset import Collate, DatasetSource
from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.optim.given import GivenGroup
from dalsegno.engine.optim.group import Group, ParameterGroup
from dalsegno.errors import InputError
from dalsegno.fitting.config import FitConfig
from dalsegno.runs.record import Metrics, Monitor

logger = logging.getLogger(__name__)

LossFunction = Callable[[Any, Any], Tensor | Mapping[str, Any]]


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


@dataclass(frozen=True)
class Parts:
    """What `fit` was given."""

    model: nn.Module
    dataset: Any
    loss: LossFunction
    val: Any
    optimizer: Optimizer | None
    scheduler: LRScheduler | None
    collate: Collate | None
    callbacks: Sequence[Any]


class Fitting(Recipe):
    config: FitConfig

    def __init__(self, config: FitConfig, parts: Parts) -> None:
        super().__init__(config, {"module": type(parts.model).__qualname__})
        self.model: Any = parts.model
        self.monitor = Monitor(**config.monitor.model_dump())
        self.beside = nn.Module()  # trained and saved with the model, and not exported
        self.beside.loss = parts.loss  # type: ignore[assignment]
        self.beside.parameters_of_optimizer = nn.ParameterList(self._outsiders(parts.optimizer))
        self.callbacks = list(parts.callbacks)
        self._parts = parts
        # `from_pretrained` and a forgotten `eval()` leave the whole model so, which is not meant.
        self._left_in_eval = self._names_in_eval() if parts.model.training else []
        self._enter_training_mode()
        self._shape_lazy_modules()

    def data(self, split: Split) -> Source | None:
        dataset = {"train": self._parts.dataset, "val": self._parts.val}.get(split)
        return None if dataset is None else DatasetSource(dataset, self._parts.collate)

    def forward(self, batch: Any, phase: str, step: Step) -> Loss:
        means = _named_means(self.beside.loss(self.model, batch))  # type: ignore[operator]
        return {
            name: Term(mean.float() * step.counts["examples"], weight=float(name == "loss"))
            for name, mean in means.items()
        }

    def train(self, mode: bool = True) -> Self:
        """Modules that the user keeps in evaluation mode go back to it after a validation."""
        if mode and not self.training:
            self._enter_training_mode()
        elif self.training and not mode:
            self._left_in_eval = self._names_in_eval()
            super().train(False)
        return self

    def after_step(self, step: Step, values: Mapping[str, float]) -> None:
        every, scheduler = self.config.given.scheduler_every, self._parts.scheduler
        ends_epoch = step.timeline.locate(step.number)[1] == 0
        if scheduler is not None and (every == "step" or (every == "epoch" and ends_epoch)):
            scheduler.step()
        self._call_back("on_step", step.number, values)

    def after_validation(self, step: Step, metrics: Metrics) -> None:
        self.train()
        scheduler = self._parts.scheduler
        if scheduler and self.config.given.scheduler_every == "validation" and step.number:
            if isinstance(scheduler, ReduceLROnPlateau):
                score = metrics[self.config.monitor.metric]
                scheduler.step(float("nan") if score is None else score)
            else:
                scheduler.step()
        self._call_back("on_validation", step.number, metrics)

    def bring_group(self, rate_scales: Mapping[str, float]) -> Group:
        config, parts = self.config.optim["model"], self._parts
        if parts.optimizer is None:  # frozen ones too, which the user may release later
            named = {name: p for name, p in self.named_parameters() if p.is_floating_point()}
            return ParameterGroup(named, config, rate_scales)
        as_given = self.config.given.model_dump(mode="json")
        return GivenGroup(self, parts.optimizer, parts.scheduler, as_given, config)

    def saved_by_group(self) -> list[Any]:
        return [each for each in (self._parts.optimizer, self._parts.scheduler) if each]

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
        dataset, collate = self._parts.dataset, self._parts.collate
        items = [dataset[index] for index in range(min(len(dataset), 2))]
        batch = DatasetSource(dataset, collate).collate_items(items)
        with torch.no_grad():  # in evaluation mode, so that no running statistic moves
            self.eval()
            self._parts.loss(self.model, move_data_to_device(batch, device_of(self.model)))
            self.train()
        if names := lazy():
            raise InputError(
                f"{names[0]} has no shape yet, and a pass in evaluation mode does not reach it",
                remedy="Call the model once before fit.",
            )


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def _named_means(result: Any) -> dict[str, Tensor]:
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
    if torch.is_grad_enabled() and not loss.requires_grad:
        raise InputError(
            "the loss does not depend on any trainable parameter, so nothing would be learned",
            remedy="Look for a detach(), item() or no_grad() on the way, or for a frozen model.",
        )
    return means
