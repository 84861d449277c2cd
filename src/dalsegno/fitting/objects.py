"""What `fit` was given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dalsegno.engine.contract.dataset import Collate

LossFunction = Callable[[Any, Any], Tensor | Mapping[str, Any]]
MetricsFunction = Callable[[Any, Iterable[Any]], Mapping[str, Any]]
CountFunction = Callable[[Any], Any]


class MapDataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


@dataclass(frozen=True)
class UserObjects:
    model: nn.Module
    dataset: MapDataset
    loss: LossFunction
    val: MapDataset | None
    optimizer: Optimizer | None
    scheduler: LRScheduler | None
    collate: Collate | None
    callbacks: Sequence[Any]
    metrics: MetricsFunction | None
    count: CountFunction | None
    weights: ArrayLike | None
    lengths: ArrayLike | None
