"""Batches of pictures, for the VQGAN."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.families.image.config.vqgan import AugmentConfig
from dalsegno.media.images.files import PICTURE_SUFFIXES, Crop, inspect_picture, read_picture

PICTURES = Kind(
    name="pictures-2",
    noun="pictures",
    suffixes=PICTURE_SUFFIXES,
    inspect=inspect_picture,
    is_timed=False,
    one_item_per_file=True,
)


class View(NamedTuple):
    crop: Crop = Crop()
    is_mirrored: bool = False


PLAIN = View()


def draw_view(augment: AugmentConfig, rng: np.random.Generator) -> View:
    crop = Crop()
    if augment.smallest_crop is not None:
        crop = Crop(rng.uniform(augment.smallest_crop, 1), rng.random(), rng.random())
    return View(crop, augment.flip and rng.random() < 0.5)


def read_view(item: Item, size: int, view: View = PLAIN) -> Tensor:
    """(size, size, 3) uint8"""
    with item.open() as file:
        pixels = torch.from_numpy(read_picture(file, size, view.crop))
    return pixels.flip(1) if view.is_mirrored else pixels


class Pictures(CorpusSource):
    """A batch is (batch, size, size, 3) uint8, which is a quarter of the bytes to transfer."""

    def __init__(self, corpus: Corpus, size: int, augment: AugmentConfig) -> None:
        super().__init__(corpus)
        self._size = size
        self._augment = augment

    def example(self, index: int, rng: np.random.Generator) -> Tensor:
        return read_view(self.corpus[index], self._size, draw_view(self._augment, rng))

    def describe(self) -> dict[str, Any]:
        return {"pictures": len(self)}
