"""Batches of pictures, for the VQGAN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.contract.source import Source
from dalsegno.families.image.config.vqgan import AugmentConfig
from dalsegno.families.image.data.listing import Entry
from dalsegno.media.images.files import Crop, read_picture
from dalsegno.storage import digest_json


class Pictures(Source):
    """A batch is (batch, size, size, 3) uint8, which is a quarter of the bytes to transfer."""

    def __init__(self, entries: Sequence[Entry], size: int, augment: AugmentConfig) -> None:
        self.entries = entries
        self._size = size
        self._augment = augment

    def __len__(self) -> int:
        return len(self.entries)

    def example(self, index: int, rng: np.random.Generator) -> Tensor:
        crop = Crop()
        if self._augment.smallest_crop is not None:
            crop = Crop(rng.uniform(self._augment.smallest_crop, 1), rng.random(), rng.random())
        pixels = torch.from_numpy(read_picture(self.entries[index].path, self._size, crop))
        return pixels.flip(1) if self._augment.flip and rng.random() < 0.5 else pixels

    def fingerprint(self) -> str:
        return digest_json([entry.digest for entry in self.entries])

    def describe(self) -> dict[str, Any]:
        return {"pictures": len(self.entries)}
