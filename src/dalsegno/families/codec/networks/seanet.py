"""Runs the convolutions of transformers' Mimi and EnCodec, with their weights and our padding.

The library's own padding keeps no state in a decoder, has no deterministic backward pass on CUDA,
and computes sizes in tensors, which stalls a GPU and cannot be traced.

On a CPU, torch's convolutions spend half their time reordering: the signal where it is long, and
the weights where they are large. So signals are kept channels-last, as (batch, channels, 1, time),
and wide layers are plain matrix products.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.families.codec.networks.causal import Memory, padded, run_lstm, with_past
from dalsegno.nn.spectral import trimmed

_WIDE_CHANNELS = 512


def run_layers(
    layers: Iterable[Any], x: Tensor, memory: Memory | None, *, stock_kernels: bool = False
) -> Tensor:
    """Whole frames of (batch, channels, time). A `memory` is for causal layers only.

    With `stock_kernels`, it rounds as the library does.
    """
    if stock_kernels or x.device.type != "cpu" or torch.compiler.is_exporting():
        return _run(layers, x, memory)
    return _run(layers, x[:, :, None], memory)[:, :, 0]


def _run(layers: Iterable[Any], x: Tensor, memory: Memory | None) -> Tensor:
    for layer in layers:
        if hasattr(layer, "shortcut"):
            x = _run(layer.block, x, memory) + _run([layer.shortcut], x, memory)
        elif hasattr(layer, "lstm"):
            steps = run_lstm(layer.lstm, x.flatten(2).permute(2, 0, 1), memory)
            x = x + steps.permute(1, 2, 0).view_as(x)
        elif not hasattr(layer, "conv"):
            x = layer(x)
        elif isinstance(layer.conv, nn.ConvTranspose1d):
            x = _upsample(layer, x, memory)
        else:
            x = _convolve(layer, x, memory)
    return x


def _convolve(layer: Any, x: Tensor, memory: Memory | None) -> Tensor:
    conv = layer.conv
    (kernel,), (stride,), (dilation,) = conv.kernel_size, conv.stride, conv.dilation
    span = (kernel - 1) * dilation + 1
    count = span - stride
    if layer.causal:
        x = with_past(layer, x, count, memory, layer.pad_mode)
    else:
        x = padded(x, count - count // 2, count // 2, layer.pad_mode)
    if x.ndim == 3:
        x = conv(x)
    elif conv.in_channels >= _WIDE_CHANNELS:
        patches = x[:, :, 0].mT.unfold(1, span, stride)[..., ::dilation].flatten(2)
        x = _as_signal(nn.functional.linear(patches, conv.weight.flatten(1), conv.bias))
    else:
        x, weight = x.contiguous(memory_format=torch.channels_last), conv.weight[:, :, None]
        x = nn.functional.conv2d(x, weight, conv.bias, (1, stride), 0, (1, dilation))
        x = x.contiguous(memory_format=torch.channels_last)
    return layer.norm(x) if hasattr(layer, "norm") else x


def _upsample(layer: Any, x: Tensor, memory: Memory | None) -> Tensor:
    """The kernel is two strides long, so each step's output overlaps the next one's."""
    conv, stride = layer.conv, layer.conv.stride[0]
    if not layer.causal or layer.trim_right_ratio != 1 or hasattr(layer, "norm"):
        return layer(x) if x.ndim == 3 else layer(x[:, :, 0])[:, :, None]
    x = with_past(layer, x, 1, memory, "constant")
    if x.ndim == 3:
        return trimmed(conv(x), stride, stride)
    if conv.groups > 1:
        return conv(x[:, :, 0])[:, :, None, stride:-stride]
    spread = (x[:, :, 0].mT @ conv.weight.flatten(1)).unflatten(-1, (-1, 2, stride))
    heads, tails = spread.unbind(-2)  # (batch, steps, channels, stride)
    samples = (heads[:, 1:] + tails[:, :-1]).mT.flatten(1, 2)
    return _as_signal(samples if conv.bias is None else samples + conv.bias)


def _as_signal(x: Tensor) -> Tensor:
    """From (batch, time, channels), without a copy."""
    return x[:, None].permute(0, 3, 1, 2)
