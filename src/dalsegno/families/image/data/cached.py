"""What a frozen network makes of pictures or captions: read in the loader, computed in the step.

The loader's workers have no network. So for what the cache lacks, they bring its input.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dalsegno.engine.contract.modules import Frozen
from dalsegno.nn.feature_cache import FeatureCache


class Lookup(NamedTuple):
    tensor: Tensor
    """The network's output if the cache had it, and else its input."""
    missing_key: str | None


class Lookups(NamedTuple):
    """A batch of them. They are stacked because each tensor from a worker holds a file open."""

    outputs: Tensor
    inputs: Tensor
    missing_keys: Sequence[str | None]


def look_up(cache: FeatureCache | None, key: str, make_input: Callable[[], Tensor]) -> Lookup:
    found = None if cache is None else cache.find(key)
    return Lookup(make_input(), key) if found is None else Lookup(found["output"], None)


def stack_lookups(lookups: Sequence[Lookup]) -> Lookups:
    outputs = [each.tensor for each in lookups if each.missing_key is None]
    inputs = [each.tensor for each in lookups if each.missing_key is not None]
    return Lookups(_stack(outputs), _stack(inputs), [each.missing_key for each in lookups])


class CachedNetwork:
    def __init__(
        self,
        frozen: Frozen[Any],
        compute: Callable[[Tensor], Tensor],
        settings: Any,
        gigabytes: float,
    ) -> None:
        """`settings` is JSON for all that decides the output, apart from the input and weights."""
        self._frozen = frozen
        self._compute = compute
        self._settings = settings
        self._gigabytes = gigabytes
        self._caches: dict[tuple[str, torch.device], FeatureCache] = {}

    @property
    def cache(self) -> FeatureCache:
        """The one for the network's present weights and device."""
        fingerprint, device = key = self._frozen.fingerprint, self._device
        if key not in self._caches:
            settings = [self._settings, fingerprint]
            self._caches[key] = FeatureCache(settings, device, gigabytes=self._gigabytes)
        return self._caches[key]

    def outputs(self, lookups: Lookups) -> Tensor:
        """The whole batch's, on the network's device."""
        if not len(lookups.inputs):
            return lookups.outputs.to(self._device)
        found, inputs = iter(lookups.outputs), iter(lookups.inputs)
        rows = [
            next(found) if key is None else self._get(key, next(inputs))
            for key in lookups.missing_keys
        ]
        return torch.stack([row.to(self._device) for row in rows])

    @property
    def _device(self) -> torch.device:
        return next(self._frozen.parameters()).device

    def _get(self, key: str, network_input: Tensor) -> Tensor:
        return self.cache.get(key, partial(self._entry, network_input))["output"]

    def _entry(self, network_input: Tensor) -> dict[str, Tensor]:
        return {"output": self._compute(network_input)}


def _stack(tensors: list[Tensor]) -> Tensor:
    return torch.stack(tensors) if tensors else torch.empty(0)
