"""Runs the convolutions of transformers' Mimi and EnCodec, with their weights and our padding.

The library's own padding keeps no state in a decoder, has no deterministic backward pass on CUDA,
and computes sizes in tensors, which stalls a GPU and cannot be traced. Signals here are whole
frames of (batch, channels, time).
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from dalsegno.families.codec.models.causal import Memory, padded, run_lstm, with_past


def run_layers(layers: Iterable[Any], x: Tensor, memory: Memory | None) -> Tensor:
    """A `memory` is for causal layers only."""
    for layer in layers:
        if hasattr(layer, "shortcut"):
            x = run_layers([layer.shortcut], x, memory) + run_layers(layer.block, x, memory)
        elif hasattr(layer, "lstm"):
            x = x + run_lstm(layer.lstm, x.permute(2, 0, 1), memory).permute(1, 2, 0)
        elif not hasattr(layer, "conv"):
            x = layer(x)
        elif isinstance(layer.conv, nn.ConvTranspose1d):
            x = _upsample(layer, x, memory)
        else:
            x = _convolve(layer, x, memory)
    return x


def _convolve(layer: Any, x: Tensor, memory: Memory | None) -> Tensor:
    conv = layer.conv
    count = (conv.kernel_size[0] - 1) * conv.dilation[0] + 1 - conv.stride[0]
    if layer.causal:
        x = with_past(layer, x, count, memory, layer.pad_mode)
    else:
        x = padded(x, count - count // 2, count // 2, layer.pad_mode)
    return layer.norm(conv(x)) if hasattr(layer, "norm") else conv(x)


def _upsample(layer: Any, x: Tensor, memory: Memory | None) -> Tensor:
    if memory is None:
        return layer(x)
    # The kernel is two strides long, so each step's output overlaps the one before it.
    stride = layer.conv.stride[0]
    return layer.conv(with_past(layer, x, 1, memory, "constant"))[..., stride:-stride]
