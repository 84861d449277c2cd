"""Causal layers over (batch, channels, time) that can go on where an earlier block ended."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.nn.spectral import reflect_pad

Memory = dict[nn.Module, Any]
"""What each layer keeps of a stream. The caller owns it, so nothing leaks between streams."""


class Causal(nn.Module):
    """A layer whose `forward` takes a `Memory` after its input."""

    def with_past(self, x: Tensor, count: int, memory: Memory | None, *, reflect: bool) -> Tensor:
        """`x` after the `count` steps that came before it: at the start a mirror image or zeros."""
        if count == 0:
            return x
        if memory is not None and self in memory:
            x = torch.cat([memory[self], x], dim=-1)
        else:
            x = reflect_pad(x, count, 0) if reflect else nn.functional.pad(x, (count, 0))
        if memory is not None:
            memory[self] = x[..., -count:].clone()
        return x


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
        return self.conv(self.with_past(x, self.past, memory, reflect=True))


class CausalUpsample(Causal):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        # The padding cuts off the earlier step's own samples, and the tail that the next completes.
        self.conv = weight_norm(nn.ConvTranspose1d(inputs, outputs, 2 * stride, stride, stride))

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        return self.conv(self.with_past(x, 1, memory, reflect=False))


class SkipLstm(Causal):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        output, state = self.lstm(x.transpose(1, 2), None if memory is None else memory.get(self))
        if memory is not None:
            memory[self] = state
        return x + output.transpose(1, 2)
