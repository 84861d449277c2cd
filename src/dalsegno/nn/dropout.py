"""Dropout that is fast on a CPU, where drawing one random number per element dominates."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


def dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    """On a CPU, each 64-bit draw decides four elements; the probability is rounded to 1/65536."""
    if not training or probability == 0:
        return x
    if not _has_fast_path(x):
        return nn.functional.dropout(x, probability)
    return x * _factors(x, probability)


def _has_fast_path(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def _factors(x: Tensor, probability: float) -> Tensor:
    dropped_levels = min(round(probability * _LEVELS), _LEVELS - 1)
    # SFC64 is over twice as fast as torch's generator, which seeds it and so still holds all state.
    generator = np.random.SFC64(int(torch.empty((), dtype=torch.int64).random_()))
    words = generator.random_raw(-(-x.numel() // 4))
    draws = torch.from_numpy(words.view(np.int16)[: x.numel()]).view(x.shape)
    keep = torch.empty(x.shape, dtype=x.dtype)
    torch.ge(draws, dropped_levels - _LEVELS // 2, out=keep)
    return keep.mul_(_LEVELS / (_LEVELS - dropped_levels))


class Dropout(nn.Module):
    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.probability, self.training)

    def add(self, base: Tensor, x: Tensor) -> Tensor:
        """`base + self(x)`, in one pass on a CPU."""
        if self.training and self.probability and _has_fast_path(x):
            return torch.addcmul(base, x, _factors(x, self.probability))
        return base + self(x)
