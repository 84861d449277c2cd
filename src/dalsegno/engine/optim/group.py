"""One parameter group with its optimizer."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from lion_pytorch import Lion
from torch import Tensor, nn
from torch.optim.adam import adam

from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.engine.optim.adan import Adan

_ADAM_OPTIONS = ("lr", "eps", "weight_decay", "decoupled_weight_decay", "amsgrad", "maximize")

PlaceLike = Callable[[Tensor, Tensor], Tensor]
"""Lays out a whole tensor from a checkpoint like the parameter that it belongs to."""


class ParameterGroup:
    def __init__(self, parameters: Mapping[str, nn.Parameter], config: OptimizerConfig) -> None:
        self.parameters = dict(parameters)
        self.config = config
        self._optimizer = _build_optimizer(list(parameters.values()), config)

    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.requires_grad]

    def step(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        if not (isinstance(self._optimizer, torch.optim.Adam) and _step_directly(self._optimizer)):
            self._optimizer.step()

    def state(self) -> dict[str, Tensor]:
        """Moments by `parameter/moment`. A parameter that was never stepped has none."""
        return {
            f"{name}/{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self._optimizer.state.get(parameter, {}).items()
        }

    def load_state(self, state: Mapping[str, Tensor], place_like: PlaceLike) -> None:
        # The optimizer's own loader knows where each kind of optimizer keeps its step counts.
        ordered = [each for group in self._optimizer.param_groups for each in group["params"]]
        index_of = {parameter: index for index, parameter in enumerate(ordered)}
        by_index: dict[int, dict[str, Tensor]] = {}
        for full_name, value in state.items():
            name, _, key = full_name.rpartition("/")
            if name in self.parameters:
                parameter = self.parameters[name]
                placed = value if key == "step" else place_like(value, parameter)
                by_index.setdefault(index_of[parameter], {})[key] = placed
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict({"state": by_index, "param_groups": groups})


@torch.no_grad()
def _step_directly(optimizer: torch.optim.Adam) -> bool:
    """Adam's update without the checks and hooks of `step`, during which a GPU would stand idle.

    It declines, and changes nothing, while a parameter still needs its moments made.
    """
    work = []
    for group in optimizer.param_groups:
        parameters = [each for each in group["params"] if each.grad is not None]
        states = [optimizer.state.get(each) for each in parameters]
        if not all(states):
            return False
        work.append((group, parameters, cast(list[dict[str, Tensor]], states)))
    for group, parameters, moments in work:
        adam(
            parameters,
            [each.grad for each in parameters],
            [each["exp_avg"] for each in moments],
            [each["exp_avg_sq"] for each in moments],
            [],
            [each["step"] for each in moments],
            fused=True,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{name: group[name] for name in _ADAM_OPTIONS},
        )
    return True


def _build_optimizer(
    parameters: list[nn.Parameter], config: OptimizerConfig
) -> torch.optim.Optimizer:
    # A fused step cannot mix sharded parameters with whole ones, such as a codebook under FSDP.
    by_kind: dict[tuple[bool, type], list[nn.Parameter]] = {}
    for each in parameters:
        by_kind.setdefault((config.decay_vectors or each.ndim > 1, type(each)), []).append(each)
    groups = [
        {"params": members, "weight_decay": config.weight_decay if decays else 0.0}
        for (decays, _), members in by_kind.items()
    ] or [{"params": []}]
    options: dict[str, Any] = {"lr": config.lr}
    if config.betas is not None:
        options["betas"] = tuple(config.betas)
    if config.name == "lion":
        return Lion(groups, **options)
    if config.name == "adan":
        return Adan(groups, eps=config.eps, **options)
    kind = torch.optim.AdamW if config.name == "adamw" else torch.optim.Adam
    return kind(groups, eps=config.eps, fused=True, **options)
