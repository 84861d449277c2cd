"""Frozen linear layers that are quick to train through on a CPU.

Autocast rounds a frozen weight again at every call, which takes up to a third of a step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from dalsegno.nn.int8 import linear_layers

_rounded = WeakIdKeyDictionary()
"""By weight, so that models which share one share its rounded copy too."""


class FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.linear(input, _as_autocast_would(self.weight), self.bias)


class FrozenPointwise(nn.Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        if (weight := _as_autocast_would(self.weight)) is self.weight:
            return super().forward(input)
        return nn.functional.linear(input.mT.contiguous(), weight[..., 0], self.bias).mT


def round_frozen_weights_once(root: nn.Module) -> None:
    """In place. It acts only under bf16 autocast, and changes no weight and no name."""
    layer: Any
    for layer in linear_layers(root).values():
        layer.__class__ = FrozenLinear if isinstance(layer, nn.Linear) else FrozenPointwise


def _as_autocast_would(weight: Tensor) -> Tensor:
    is_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    if weight.requires_grad or not (weight.is_cpu and is_bf16) or torch.compiler.is_compiling():
        return weight
    state = weight._version, weight.data_ptr()
    if _rounded.get(weight, (None,))[0] != state:
        with torch.inference_mode(False):  # a validation may make it, and training then saves it
            _rounded[weight] = state, weight.detach().bfloat16()
    return _rounded[weight][1]
