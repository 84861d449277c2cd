"""The ConvNeXt block over (batch, time, width)."""

import torch
from torch import Tensor, nn

from dalsegno.families.codec.networks.causal import Causal, Memory, with_past

KERNEL = 7
NORM_EPS = 1e-6


class ConvNextBlock(Causal):
    def __init__(self, width: int, inner_width: int, scale: float, *, causal: bool) -> None:
        super().__init__()
        self.past = KERNEL - 1 if causal else 0
        padding = 0 if causal else KERNEL // 2
        self.depthwise = nn.Conv1d(width, width, KERNEL, padding=padding, groups=width)
        self.norm = nn.LayerNorm(width, eps=NORM_EPS)
        self.expand = nn.Linear(width, inner_width)
        self.contract = nn.Linear(inner_width, width)
        self.scale = nn.Parameter(torch.full((width,), scale))

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        mixed = self.depthwise(with_past(self, x.transpose(1, 2), self.past, memory, "constant"))
        inner = nn.functional.gelu(self.expand(self.norm(mixed.transpose(1, 2))))
        return x + self.scale * self.contract(inner)
