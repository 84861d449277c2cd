"""What `fit` was given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.engine.contract.dataset import Collate

LossFunction = Callable[[Any, Any], Tensor | Mapping[str, Any]]
MetricsFunction = Callable[[Any, Iterable[Any]], Mapping[str, Any]]
CountFunction = Callable[[Any], Any]


@dataclass(frozen=True)
class Parts:
    model: nn.Module
    dataset: Any
    loss: LossFunction
    val: Any
    optimizer: Optimizer | None
    scheduler: LRScheduler | None
    collate: Collate | None
    callbacks: Sequence[Any]
    metrics: MetricsFunction | None
    count: CountFunction | None
    weights: Any
    lengths: Any
