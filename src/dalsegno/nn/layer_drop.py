"""LayerDrop that gives the same updates under every strategy and process count."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dalsegno.engine.randomness import seeded


@dataclass(frozen=True)
class LayerDrop:
    probability: float = 0.0
    calls_dropped: bool = False
    """Sharded layers gather their weights when called, so all processes must call each."""

    def __call__(self, layer: nn.Module, x: Tensor, call: Callable[[Tensor], Tensor]) -> Tensor:
        """`call(x)`, or else `x` and a gradient of zero for the layer."""
        if not (layer.training and self.probability and torch.rand(()) < self.probability):
            return call(x)
        if self.calls_dropped:
            with seeded("dropped layer"):  # its dropout must not shift what later layers draw
                return torch.where(x.new_ones((), dtype=torch.bool), x, call(x))
        weights = [each.sum() for each in layer.parameters() if each.requires_grad]
        return x + 0 * torch.stack(weights).sum().to(x.dtype) if weights else x
