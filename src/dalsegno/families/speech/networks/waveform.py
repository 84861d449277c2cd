"""DistilHuBERT's student: convolutions over samples, a few transformer layers, and heads."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from dalsegno.families.speech.config.networks import WaveformConfig
from dalsegno.families.speech.networks.encoder import Encoder, without_padding
from dalsegno.nn.dropout import Dropout
from dalsegno.nn.transformer import TransformerLayer, length_mask

_KERNELS = (10, 3, 3, 3, 3, 2, 2)
_STRIDES = (5, 2, 2, 2, 2, 2, 2)
_RECEPTIVE_FIELD = 400

LengthT = TypeVar("LengthT", int, Tensor)


def frame_count(samples: LengthT) -> LengthT:
    return (samples - _RECEPTIVE_FIELD) // Waveform.stride + 1


class Convolutions(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv1d(channels if depth else 1, channels, kernel, stride, bias=False)
            for depth, (kernel, stride) in enumerate(zip(_KERNELS, _STRIDES, strict=True))
        )
        self.norm = nn.GroupNorm(channels, channels)
        for weight in self.layers.parameters():
            nn.init.kaiming_normal_(weight)

    def forward(self, waveforms: Tensor, lengths: Tensor | None) -> Tensor:
        """(batch, frames, channels)"""
        first, *others = self.layers
        x = nn.functional.gelu(self._normalize(first(waveforms[:, None]), lengths))
        for layer in others:
            x = nn.functional.gelu(layer(x))
        return x.transpose(1, 2)

    def _normalize(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        """Each channel over its own utterance's time, without the padding."""
        if lengths is None:
            return self.norm(x)
        steps = (lengths - _KERNELS[0]) // _STRIDES[0] + 1
        share = (length_mask(steps, x.shape[-1]) / steps[:, None])[:, None]
        centred = x - (x * share).sum(-1, keepdim=True)
        variance = (centred.square() * share).sum(-1, keepdim=True)
        gain = self.norm.weight[:, None] * (variance + self.norm.eps).rsqrt()
        return torch.addcmul(self.norm.bias[:, None], centred, gain)


class PositionalConvolution(nn.Module):
    """Weight-normalised, with one gain for each place in the kernel."""

    def __init__(self, width: int, kernel: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        direction = torch.randn(width, width // groups, kernel) * math.sqrt(4 / (kernel * width))
        self.direction = nn.Parameter(direction)
        self.gain = nn.Parameter(direction.norm(dim=(0, 1), keepdim=True))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        norm = self.direction.square().sum((0, 1), keepdim=True).sqrt()
        weight = self.direction * (self.gain / norm)
        positions = nn.functional.conv1d(
            x.transpose(1, 2), weight, self.bias, padding=weight.shape[-1] // 2, groups=self.groups
        )
        return nn.functional.gelu(positions[..., : x.shape[1]]).transpose(1, 2)


class Waveform(Encoder):
    """Its states are the projected convolutions and each layer's output."""

    stride = math.prod(_STRIDES)

    def __init__(self, config: WaveformConfig) -> None:
        super().__init__()
        self.state_count = config.layers + 1
        self.channel_gradient = config.channel_gradient
        self.convolutions = Convolutions(config.channels)
        self.channel_norm = nn.LayerNorm(config.channels) if config.channel_norm else nn.Identity()
        self.projection = nn.Linear(config.channels, config.width)
        self.positions = PositionalConvolution(
            config.width, config.position_kernel, config.position_groups
        )
        self.embedding_norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)
        self.layers = nn.ModuleList(
            TransformerLayer(
                config.width,
                config.heads,
                config.inner_width,
                dropout=config.dropout,
                attention_dropout=config.attention_dropout,
                inner_dropout=config.dropout,
            )
            for _ in range(config.layers)
        )

    def frames(self, steps: int) -> int:
        return frame_count(steps)

    def forward(self, waveforms: Tensor, valid: Tensor | None) -> list[Tensor]:
        lengths = None if valid is None else valid.sum(1)
        x = self.convolutions(waveforms, lengths)
        if x.requires_grad:
            x = x.detach() + (x - x.detach()) * self.channel_gradient
        valid = None if lengths is None else length_mask(frame_count(lengths), x.shape[1])
        x = without_padding(self.projection(self.channel_norm(x)), valid)
        states = [x]
        x = self.dropout(self.embedding_norm(x + self.positions(x)))
        for layer in self.layers:
            x = layer(x, valid)
            states.append(x)
        return states


class TeacherHeads(nn.ModuleList):
    """One prediction for each of the teacher's chosen states."""

    def __init__(self, width: int, target_width: int, count: int) -> None:
        super().__init__(
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, target_width))
            for _ in range(count)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        return [head(x) for head in self]
