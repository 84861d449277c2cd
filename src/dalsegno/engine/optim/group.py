"""One parameter group with its optimizer."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
from lion_pytorch import Lion
from torch import Tensor, nn

from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.engine.optim.adan import Adan

PlaceLike = Callable[[Tensor, Tensor], Tensor]
"""Lays out a whole tensor from a checkpoint like the parameter that it belongs to."""


class Group(Protocol):
    parameters: dict[str, nn.Parameter]
    config: OptimizerConfig

    def trainable(self) -> list[nn.Parameter]: ...

    def rate(self, scheduled: float) -> float:
        """The rate of the next step, given that of the config's schedule."""

    def step(self, rate: float) -> None: ...

    def state(self) -> dict[str, Tensor]: ...

    def load_state(self, state: Mapping[str, Tensor], place_like: PlaceLike) -> None: ...


class ParameterGroup:
    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        config: OptimizerConfig,
        rate_scales: Mapping[str, float] | None = None,
    ) -> None:
        self.parameters = dict(parameters)
        self.config = config
        self._optimizer = _build_optimizer(parameters, config, rate_scales or {})

    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.requires_grad]

    def rate(self, scheduled: float) -> float:
        return scheduled

    def step(self, rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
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


def _build_optimizer(
    parameters: Mapping[str, nn.Parameter], config: OptimizerConfig, scales: Mapping[str, float]
) -> torch.optim.Optimizer:
    # A fused step cannot mix sharded parameters with whole ones, such as a codebook under FSDP.
    by_kind: dict[tuple[bool, float, type], list[nn.Parameter]] = {}
    for name, each in parameters.items():
        decays = config.decay_vectors or each.ndim > 1
        by_kind.setdefault((decays, scales.get(name, 1.0), type(each)), []).append(each)
    groups = [
        {"params": members, "weight_decay": config.weight_decay * decays, "lr_scale": scale}
        for (decays, scale, _), members in by_kind.items()
    ] or [{"params": [], "lr_scale": 1.0}]
    if config.name == "sgd":
        return torch.optim.SGD(groups, config.lr, config.momentum, nesterov=config.nesterov)
    options: dict[str, Any] = {"lr": config.lr}
    if config.betas is not None:
        options["betas"] = tuple(config.betas)
    if config.name == "lion":
        return Lion(groups, **options)
    if config.name == "adan":
        return Adan(groups, eps=config.eps, **options)
    kind = torch.optim.AdamW if config.name == "adamw" else torch.optim.Adam
    return kind(groups, eps=config.eps, fused=True, **options)
