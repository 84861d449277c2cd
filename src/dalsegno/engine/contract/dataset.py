"""A PyTorch map-style dataset as a `Source`."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, default_collate

from dalsegno.engine.contract.source import Source
from dalsegno.engine.environment import using_threads
from dalsegno.engine.exactness.generators import reseed
from dalsegno.engine.exactness.probes import digest_value
from dalsegno.engine.exactness.reach import kept_generators
from dalsegno.engine.randomness import seeded
from dalsegno.errors import InputError
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

Collate = Callable[[list[Any]], Any]

_ITEMS_IN_FINGERPRINT = 16


class DatasetSource(Source):
    """Items may draw from the global generators, or from one that the dataset keeps."""

    def __init__(self, dataset: Any, collate: Collate | None = None) -> None:
        require_map_style(dataset)
        self.dataset = dataset
        self.collate_items = collate or default_collate

    def __len__(self) -> int:
        return len(self.dataset)

    def example(self, index: int, rng: np.random.Generator) -> Any:
        return self.dataset[index]

    def collate(self, examples: list[Any], rng: np.random.Generator) -> Any:
        return self.collate_items(examples)

    def fingerprint(self) -> str:
        """The length, and some items from one end to the other."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        spread = np.linspace(0, len(self) - 1, _ITEMS_IN_FINGERPRINT).round().astype(int)
        indices = sorted(set(spread.tolist()))
        self._digest(0, [])  # a dataset may make its generator on first use
        generators = kept_generators(self.dataset)
        digests = [self._digest(index, generators) for index in indices]
        if digests != [self._digest(index, generators) for index in indices]:
            logger.warning(
                "%s gives another item each time that it is read with the same seeds, so it is "
                "known again by its length alone, and a resumed run may not be exact. Draw from "
                "torch's, NumPy's or Python's global generator, or keep one on the dataset.",
                type(self.dataset).__name__,
            )
            digests = []
        return digest_json([len(self), digests])

    def _digest(self, index: int, generators: list[Any]) -> str:
        with using_threads(1), seeded("fingerprint", index):
            reseed(generators, "fingerprint", index)
            return digest_value(self.dataset[index])


def require_map_style(dataset: Any) -> None:
    name = type(dataset).__name__
    if isinstance(dataset, DataLoader):
        raise InputError(
            "a DataLoader was given, and its place in an epoch cannot be saved",
            remedy="Pass its dataset. batch_size=, collate= and the key data.workers do the rest.",
        )
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not is_indexed:
        raise InputError(
            f"{name} can only be iterated, and an exact resume must go straight to the items of "
            "any step",
            remedy="Give it __len__ and __getitem__. For audio or pictures in tar or parquet "
            "shards, name the shards with --data in a preset, or in a recipe that reads "
            "dalsegno.AudioSource: they are read by index.",
        )
