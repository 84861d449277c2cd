"""Batches of pictures, for the VQGAN."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.contract.source import Source
from dalsegno.families.image.config.vqgan import AugmentConfig
from dalsegno.families.image.data.listing import Entry
from dalsegno.media.images.files import Crop, read_picture
from dalsegno.storage import digest_json


class View(NamedTuple):
    crop: Crop = Crop()
    is_mirrored: bool = False


def draw_view(augment: AugmentConfig, rng: np.random.Generator) -> View:
    crop = Crop()
    if augment.smallest_crop is not None:
        crop = Crop(rng.uniform(augment.smallest_crop, 1), rng.random(), rng.random())
    return View(crop, augment.flip and rng.random() < 0.5)


def read_view(path: Path, size: int, view: View) -> Tensor:
    """(size, size, 3) uint8"""
    pixels = torch.from_numpy(read_picture(path, size, view.crop))
    return pixels.flip(1) if view.is_mirrored else pixels


class Pictures(Source):
    """A batch is (batch, size, size, 3) uint8, which is a quarter of the bytes to transfer."""

    def __init__(self, entries: Sequence[Entry], size: int, augment: AugmentConfig) -> None:
        self.entries = entries
        self._size = size
        self._augment = augment

    def __len__(self) -> int:
        return len(self.entries)

    def example(self, index: int, rng: np.random.Generator) -> Tensor:
        return read_view(self.entries[index].path, self._size, draw_view(self._augment, rng))

    def fingerprint(self) -> str:
        return digest_json([entry.digest for entry in self.entries])

    def describe(self) -> dict[str, Any]:
        return {"pictures": len(self.entries)}
