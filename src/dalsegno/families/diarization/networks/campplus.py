"""CAM++ (Wang et al., 2023): densely connected time-delay layers, each gated by its context."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from dalsegno.families.diarization.networks.trunks import NormedConvolution, ResidualBlock

_SEGMENT_FRAMES = 100
_HALVE_BANDS = (2, 1)


class Segments(NamedTuple):
    """Stretches of two seconds. A frame's context is its stretch's mean plus the whole's."""

    summarizing: Tensor
    """(segments, time): its product with the frames is each segment's context."""
    spreading: Tensor
    """(time, segments): its product with the segments' values gives each frame its own."""

    @classmethod
    def of(cls, x: Tensor) -> Self:
        time = x.shape[1]
        numbers = torch.arange((time + _SEGMENT_FRAMES - 1) // _SEGMENT_FRAMES, device=x.device)
        own = torch.arange(time, device=x.device) // _SEGMENT_FRAMES
        members = (numbers[:, None] == own).float()
        return cls(members / members.sum(1, keepdim=True) + 1 / time, members.T)


class NormedActivation(nn.BatchNorm1d):
    """Batch norm and ReLU over (batch, time, width)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).relu_().view_as(x)


class GatedLayer(nn.Module):
    def __init__(self, in_width: int, growth: int, dilation: int) -> None:
        super().__init__()
        width = 4 * growth
        self.bottleneck = nn.Sequential(
            NormedActivation(in_width),
            nn.Linear(in_width, width, bias=False),
            NormedActivation(width),
        )
        self.local = nn.Conv1d(width, growth, 3, padding=dilation, dilation=dilation, bias=False)
        self.gate = nn.Sequential(
            nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, growth), nn.Sigmoid()
        )

    def forward(self, x: Tensor, segments: Segments) -> Tensor:
        """(batch, time, in_width) -> (batch, time, growth)"""
        x = self.bottleneck(x)
        gates = segments.spreading @ self.gate(segments.summarizing @ x)
        return gates * self.local(x.mT).mT


class DenseBlock(nn.Module):
    def __init__(self, in_width: int, growth: int, layers: int, dilation: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            GatedLayer(in_width + depth * growth, growth, dilation) for depth in range(layers)
        )
        grown = in_width + layers * growth
        self.width = grown // 2
        self.transition = nn.Sequential(
            NormedActivation(grown), nn.Linear(grown, self.width, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        segments = Segments.of(x)
        for layer in self.layers:
            x = torch.cat([x, layer(x, segments)], -1)
        return self.transition(x)


class CamPlusPlus(nn.Module):
    """(batch, features, time) -> (batch, `width`, time / 2)

    Time comes before channels inside, so that most of the work is plain matrix products, which
    need no preparation for each new length of input.
    """

    def __init__(self, features: int, width: int, block_layers: Sequence[int]) -> None:
        super().__init__()
        self.front = nn.Sequential(
            NormedConvolution(1, width, 3, 1),
            nn.ReLU(inplace=True),
            *(ResidualBlock(width, width, stride) for stride in (_HALVE_BANDS, 1) * 2),
            NormedConvolution(width, width, 3, _HALVE_BANDS),
            nn.ReLU(inplace=True),
        )
        self.width = 4 * width
        self.stem = nn.Conv1d(width * -(-features // 8), self.width, 5, 2, padding=2, bias=False)
        self.stem_norm = NormedActivation(self.width)
        self.blocks = nn.Sequential()
        for number, layers in enumerate(block_layers):
            block = DenseBlock(self.width, width, layers, dilation=2 if number else 1)
            self.blocks.append(block)
            self.width = block.width
        self.norm = NormedActivation(self.width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(self.front(x.contiguous()[:, None]).flatten(1, 2))
        return self.norm(self.blocks(self.stem_norm(x.mT.contiguous()))).mT
