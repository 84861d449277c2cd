"""Frozen linear layers that are quick to train through on a CPU.

Their weights are rounded and laid out for oneDNN once, for each direction. Autocast would do both
at every call, which takes up to half of a step.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from dalsegno.nn.int8 import Int8Linear, has_int8_kernels, linear_layers

Product = Callable[[Tensor], Tensor]
Packing = Callable[[Tensor, Tensor | None], Product]

_USUAL_ROWS = 192
"""oneDNN chooses a layout by this. Other numbers of rows work too."""

_products = WeakIdKeyDictionary()
"""By weight, so that models which share one share its copies too."""


class FrozenLayer(nn.Module):
    weight: Tensor
    bias: Any
    in_int8 = False
    """Without autocast, multiply in 8 bits, forwards and backwards."""

    def _packing(self) -> Packing | None:
        is_trained = any(each.requires_grad for each in self.parameters())
        if is_trained or not self.weight.is_cpu or torch.compiler.is_compiling():
            return None
        if not torch.is_autocast_enabled("cpu"):
            return Int8Linear if self.in_int8 and has_int8_kernels() else None
        is_bf16 = torch.get_autocast_dtype("cpu") == torch.bfloat16
        return _in_bf16 if is_bf16 and _has_bf16_kernels() else None


class FrozenLinear(FrozenLayer, nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if (packing := self._packing()) is None:
            return super().forward(input)
        if len(input) > 1 and not input.stride(0):  # one row, expanded
            row = _PackedProduct.apply(input[:1], self, packing)
            return row.expand(len(input), *row.shape[1:])
        return _PackedProduct.apply(input, self, packing)


class FrozenPointwise(FrozenLayer, nn.Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        if (packing := self._packing()) is None:
            return super().forward(input)
        return _PackedProduct.apply(input.mT.contiguous(), self, packing).mT


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenLayer, packing: Packing) -> Tensor:
        ctx.product = partial(_product, layer, packing)
        return ctx.product(transposed=False)(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return ctx.product(transposed=True)(gradients[0]), None, None


def round_frozen_weights_once(root: nn.Module) -> None:
    for layer in linear_layers(root).values():
        if layer.weight.requires_grad or type(layer) not in (nn.Linear, nn.Conv1d):
            continue
        layer.__class__ = FrozenLinear if isinstance(layer, nn.Linear) else FrozenPointwise


def _product(layer: FrozenLayer, packing: Packing, *, transposed: bool) -> Product:
    state = [(each._version, each.data_ptr()) for each in layer.parameters()]
    if _products.get(layer.weight, (None,))[0] != state:
        _products[layer.weight] = state, {}
    if (key := (packing, transposed)) not in (products := _products[layer.weight][1]):
        matrix = layer.weight.detach().flatten(1)
        products[key] = (
            packing(matrix.T.contiguous(), None) if transposed else packing(matrix, layer.bias)
        )
    return products[key]


def _in_bf16(matrix: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix.bfloat16(), _USUAL_ROWS)
    added = None if bias is None else bias.detach().bfloat16()
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.bfloat16(), packed, added, "none", [], "")


@cache
def _has_bf16_kernels() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
