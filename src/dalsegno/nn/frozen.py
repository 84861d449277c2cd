"""Frozen linear layers that are quick to train through on a CPU.

Autocast rounds a frozen weight again at every call, which was a third of a step with Parakeet.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from dalsegno.nn.int8 import Int8Linear, has_int8_kernels, linear_layers

Product = Callable[[Tensor], Tensor]

_products = WeakIdKeyDictionary()
"""By weight, so that models which share one share its rounded copy too."""


class FrozenLinear(nn.Linear):
    allows_int8 = False

    def forward(self, input: Tensor) -> Tensor:
        product = _product(self, input)
        return super().forward(input) if product is None else product(input)


class FrozenPointwise(nn.Conv1d):
    allows_int8 = False

    def forward(self, input: Tensor) -> Tensor:
        product = _product(self, input)
        return super().forward(input) if product is None else product(input.mT.contiguous()).mT


def round_frozen_weights_once(root: nn.Module, *, allows_int8: bool = False) -> None:
    """In place. It only acts under bf16 autocast, and changes no weight and no name.

    `allows_int8` is for layers below every trained one. It applies in training mode alone.
    """
    layer: Any
    for layer in linear_layers(root).values():
        layer.__class__ = FrozenLinear if isinstance(layer, nn.Linear) else FrozenPointwise
        layer.allows_int8 = allows_int8 and has_int8_kernels()


def _product(layer: FrozenLinear | FrozenPointwise, x: Tensor) -> Product | None:
    weight, bias = layer.weight, layer.bias
    parameters = [weight] if bias is None else [weight, bias]
    is_bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
    is_trained = any(each.requires_grad for each in parameters)
    if is_trained or not (x.is_cpu and is_bf16) or torch.compiler.is_compiling():
        return None
    in_int8 = layer.allows_int8 and layer.training and not x.requires_grad
    state = (in_int8, *((each._version, each.data_ptr()) for each in parameters))
    if _products.get(weight, (None,))[0] != state:
        matrix, shift = weight.detach().flatten(1), None if bias is None else bias.detach()
        with torch.inference_mode(False):  # a validation may make it, and training then saves it
            _products[weight] = state, (_in_int8 if in_int8 else _in_bf16)(matrix, shift)
    return _products[weight][1]


def _in_bf16(weight: Tensor, bias: Tensor | None) -> Product:
    shift = None if bias is None else bias.bfloat16()
    return partial(nn.functional.linear, weight=weight.bfloat16(), bias=shift)


def _in_int8(weight: Tensor, bias: Tensor | None) -> Product:
    layer = Int8Linear(weight, bias)
    return lambda x: layer(x.float())
