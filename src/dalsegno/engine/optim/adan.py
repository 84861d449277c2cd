"""Adan: adaptive Nesterov momentum (Xie et al. 2022), which torch does not ship."""

from collections.abc import Iterable
from typing import Any

import torch


class Adan(torch.optim.Optimizer):
    """The betas decay the gradient, its change, and the square of the look-ahead gradient."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, ...] = (0.98, 0.92, 0.99),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)

    def _update(self, parameter: torch.Tensor, grad: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float64)
            state["previous"] = grad.clone()
            for name in ("mean", "change", "square"):
                state[name] = torch.zeros_like(parameter)
        beta1, beta2, beta3 = group["betas"]
        step = float(state["step"].add_(1))

        change = grad - state["previous"]
        state["previous"].copy_(grad)
        state["mean"].lerp_(grad, 1 - beta1)
        state["change"].lerp_(change, 1 - beta2)
        state["square"].lerp_((grad + beta2 * change).square(), 1 - beta3)

        direction = state["mean"] / (1 - beta1**step) + state["change"] * beta2 / (1 - beta2**step)
        spread = (state["square"] / (1 - beta3**step)).sqrt() + group["eps"]
        parameter.addcdiv_(direction, spread, value=-group["lr"])
        parameter.div_(1 + group["lr"] * group["weight_decay"])
