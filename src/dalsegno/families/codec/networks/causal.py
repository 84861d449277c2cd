"""Causal layers over (batch, channels, time) that can go on where an earlier block ended."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.nn.spectral import reflect_pad

Memory = dict[nn.Module, Any]
"""What each layer keeps of a stream. The caller owns it, so nothing leaks between streams."""


def padded(x: Tensor, left: int, right: int, mode: str) -> Tensor:
    """Like torch's `pad`, with a backward pass that is deterministic on CUDA."""
    if mode == "reflect":
        return reflect_pad(x, left, right)
    if mode == "replicate":
        return torch.cat([*[x[..., 0, None]] * left, x, *[x[..., -1, None]] * right], -1)
    return nn.functional.pad(x, (left, right), mode)


def with_past(layer: nn.Module, x: Tensor, count: int, memory: Memory | None, mode: str) -> Tensor:
    """`x` after the `count` steps that came before it. At the start, those are padding."""
    if count == 0:
        return x
    if memory is not None and layer in memory:
        x = torch.cat([memory[layer], x], dim=-1)
    else:
        x = padded(x, count, 0, mode)
    if memory is not None:
        memory[layer] = x[..., -count:].clone()
    return x


def run_lstm(lstm: nn.LSTM, x: Tensor, memory: Memory | None) -> Tensor:
    output, state = lstm(x, None if memory is None else memory.get(lstm))
    if memory is not None:
        memory[lstm] = state
    return output


class Causal(nn.Module):
    """A layer whose `forward` takes a `Memory` after its input."""


class Chain(Causal):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, memory) if isinstance(layer, Causal) else layer(x)
        return x


class CausalConv(Causal):
    """The input must be a whole number of strides long."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, *, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        self.past = (kernel - 1) * dilation + 1 - stride
        self.conv = weight_norm(nn.Conv1d(inputs, outputs, kernel, stride, dilation=dilation))

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        return self.conv(with_past(self, x, self.past, memory, "reflect"))


class CausalUpsample(Causal):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        # The padding cuts off the earlier step's own samples, and the tail that the next completes.
        self.conv = weight_norm(nn.ConvTranspose1d(inputs, outputs, 2 * stride, stride, stride))

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        return self.conv(with_past(self, x, 1, memory, "constant"))


class SkipLstm(Causal):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        return x + run_lstm(self.lstm, x.transpose(1, 2), memory).transpose(1, 2)
