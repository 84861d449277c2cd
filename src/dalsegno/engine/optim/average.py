"""A moving average of the model's weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from dalsegno.engine.optim.group import PlaceLike

AVERAGE_PREFIX = "average/"


class WeightAverage:
    def __init__(self, parameters: Mapping[str, nn.Parameter], decay: float) -> None:
        self._parameters = dict(parameters)
        self._decay = decay
        self.weights = {name: each.detach().clone() for name, each in parameters.items()}

    @torch.no_grad()
    def update(self, step: int) -> None:
        # A short memory at first, or the random start would linger for 1 / (1 - decay) steps.
        decay = min(self._decay, (1 + step) / (10 + step))
        if self.weights:
            live: list[Tensor] = list(self._parameters.values())
            torch._foreach_lerp_(list(self.weights.values()), live, 1 - decay)

    def load_state(self, state: Mapping[str, Tensor], place_like: PlaceLike) -> None:
        for name, parameter in self._parameters.items():
            if name in state:
                self.weights[name] = place_like(state[name], parameter)
