"""Random integers in place of data, to measure throughput without the disk."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.contract.source import Source
from dalsegno.families.image.config.common import PictureData

Maker = Callable[[int, torch.Generator], Any]
"""Makes a batch of this many examples, on the generator's device."""


class Unmade(NamedTuple):
    """A batch that is still to be made, so that nothing is transferred."""

    examples: int
    seed: int

    def make(self, maker: Maker, device: torch.device) -> Any:
        return maker(self.examples, torch.Generator(device).manual_seed(self.seed))


class Noise(Source):
    def __init__(self, data: PictureData, maker: Maker) -> None:
        self._data = data
        self._maker = maker

    def __len__(self) -> int:
        return self._data.noise_examples

    def example(self, index: int, rng: np.random.Generator) -> None:
        """The whole batch is drawn at once."""

    def collate(self, examples: list[None], rng: np.random.Generator) -> Any:
        batch = Unmade(len(examples), int(rng.integers(2**32)))
        if self._data.mode == "synthetic":
            return batch
        return batch.make(self._maker, torch.device("cpu"))

    def fingerprint(self) -> str:
        return f"{len(self)} examples of noise"

    def describe(self) -> dict[str, Any]:
        return {"mode": self._data.mode}


def random_integers(
    limit: int, shape: tuple[int, ...], generator: torch.Generator, dtype: torch.dtype = torch.int64
) -> Tensor:
    return torch.randint(limit, shape, generator=generator, device=generator.device, dtype=dtype)
