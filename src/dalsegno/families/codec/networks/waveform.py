"""The published encoder and decoder: strided convolutions with periodic activations."""

import torch
from torch import Tensor, nn

from dalsegno.families.codec.config.waveform import WaveformModelConfig
from dalsegno.families.codec.networks.causal import (
    CausalConv,
    CausalUpsample,
    Chain,
    Memory,
    SkipLstm,
)

_DILATIONS = (1, 3, 9)
_KERNEL = 7


def mirrored_frames(config: WaveformModelConfig) -> int:
    """How far into a stream the convolutions look, when they mirror its start."""
    widest_unit = (_KERNEL - 1) * max(_DILATIONS) + 1
    return max(_KERNEL, -(-widest_unit // config.strides[-1]))


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        alpha = self.alpha[:, None]
        return torch.addcmul(x, (alpha * x).sin().square(), (alpha + 1e-9).reciprocal())


class ResidualUnit(Chain):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__(
            Snake(channels),
            CausalConv(channels, channels, _KERNEL, dilation=dilation),
            Snake(channels),
            CausalConv(channels, channels, 1),
        )

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        return x + super().forward(x, memory)


class WaveformEncoder(Chain):
    """(batch, samples) -> (batch, frames, width)."""

    lookahead = 0

    def __init__(self, config: WaveformModelConfig) -> None:
        channels = config.encoder_width
        layers: list[nn.Module] = [CausalConv(1, channels, _KERNEL)]
        for stride in config.strides:
            layers += [ResidualUnit(channels, dilation) for dilation in _DILATIONS]
            layers += [
                Snake(channels),
                CausalConv(channels, 2 * channels, 2 * stride, stride=stride),
            ]
            channels *= 2
        if config.lstm_layers:
            layers.append(SkipLstm(channels, config.lstm_layers))
        super().__init__(*layers, Snake(channels), CausalConv(channels, config.width, 3))

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        return super().forward(x[:, None], memory).transpose(1, 2)


class WaveformDecoder(Chain):
    """(batch, frames, width) -> (batch, samples)."""

    def __init__(self, config: WaveformModelConfig) -> None:
        channels = config.decoder_width
        layers: list[nn.Module] = [CausalConv(config.width, channels, _KERNEL)]
        if config.lstm_layers:
            layers.append(SkipLstm(channels, config.lstm_layers))
        for stride in reversed(config.strides):
            layers += [Snake(channels), CausalUpsample(channels, channels // 2, stride)]
            channels //= 2
            layers += [ResidualUnit(channels, dilation) for dilation in _DILATIONS]
        super().__init__(*layers, Snake(channels), CausalConv(channels, 1, _KERNEL))

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        return super().forward(x.transpose(1, 2), memory)[:, 0].float().tanh()
