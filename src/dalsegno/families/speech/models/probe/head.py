"""The probe's network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_LEAST_DEVIATION = 1e-4


class Probed(NamedTuple):
    """The score is the sum of the test utterances' totals over the sum of their counts."""

    totals: list[int]
    counts: list[int]
    layer_weights: list[float]


class LinearProbe(nn.Module):
    """A softmax-weighted sum of layers, then a linear map. It starts from zeros: no randomness.

    SUPERB's two linear layers have nothing between them, so this one can express as much.
    """

    def __init__(self, layers: int, width: int, classes: int) -> None:
        super().__init__()
        self.layer_scores = nn.Parameter(torch.zeros(layers))
        self.weight = nn.Parameter(torch.zeros(classes, width))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, states: Tensor) -> Tensor:
        """(..., layers, width) to (..., classes)"""
        mixed = (states * self.layer_scores.softmax(0)[:, None]).sum(-2)
        return nn.functional.linear(mixed, self.weight, self.bias)

    def layer_weights(self) -> list[float]:
        return self.layer_scores.softmax(0).tolist()


def standardized(states: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """With every feature on one scale, a layer's weight says how much it is used."""
    return (states - mean) / deviation.clamp(min=_LEAST_DEVIATION)
