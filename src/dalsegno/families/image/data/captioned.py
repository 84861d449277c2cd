"""Batches of captions with the codes of their pictures, for DALL-E."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.feature_cache import FeatureCache
from dalsegno.engine.contract.modules import Frozen
from dalsegno.engine.contract.source import Source
from dalsegno.errors import InputError
from dalsegno.families.image.config.dalle import DalleTask
from dalsegno.families.image.config.vqgan import VqganConfig
from dalsegno.families.image.data.listing import Entry
from dalsegno.families.image.data.text import CaptionTokens
from dalsegno.families.image.infer.vqgan import Vqgan
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_file, digest_json

# It is part of each cache key: change it when reading or cropping a picture changes.
_PREPARATION = "centre-bicubic-1"


class Captioned(NamedTuple):
    """It names its pictures and holds no pixels, because their codes are nearly always cached."""

    text: Tensor
    """(batch, text length)"""
    other_text: Tensor
    """The caption of some other picture."""
    is_dropped: Tensor
    """(batch,): where training leaves the caption out."""
    noise: Tensor
    """(batch, grid * grid): the codes that training feeds in place of the true ones, or -1."""
    captions: Sequence[str]
    paths: Sequence[str]
    digests: Sequence[str]


class Tokens(NamedTuple):
    text: Tensor
    codes: Tensor
    """(batch, grid * grid), row by row."""
    fed_codes: Tensor
    """The codes as the transformer's input has them."""


class CaptionedPictures(Source):
    def __init__(
        self, entries: Sequence[Entry], tokens: CaptionTokens, task: DalleTask, vqgan: VqganConfig
    ) -> None:
        self.entries = entries
        self._tokens = tokens
        self._task = task
        self._vqgan = vqgan

    def __len__(self) -> int:
        return len(self.entries)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Any, ...]:
        entry = self.entries[index]
        other = self.entries[(index + int(rng.integers(1, max(len(self), 2)))) % len(self)]
        caption, other_caption = (draw_caption(each, rng) for each in (entry, other))
        text, other_text = self._tokens.padded(caption), self._tokens.padded(other_caption)
        is_dropped = rng.random() < self._task.caption_dropout
        noise = rng.integers(self._vqgan.codebook_size, size=self._vqgan.grid_size**2)
        noise[rng.random(len(noise)) >= self._task.code_noise] = -1
        return text, other_text, is_dropped, noise, caption, str(entry.path), entry.digest

    def collate(self, examples: list[Any], rng: np.random.Generator) -> Captioned:
        return Captioned(*super().collate(examples, rng))

    def fingerprint(self) -> str:
        return digest_json([[entry.digest, entry.captions] for entry in self.entries])

    def describe(self) -> dict[str, Any]:
        captions = sum(len(entry.captions) for entry in self.entries)
        return {"pictures": len(self.entries), "captions": captions}


def draw_caption(entry: Entry, rng: np.random.Generator) -> str:
    return entry.captions[rng.integers(len(entry.captions))]


def without_overlong(
    entries: list[Entry], tokens: CaptionTokens, problems: Problems
) -> list[Entry]:
    kept = []
    for entry in entries:
        longest = max(len(tokens.ids(caption)) for caption in entry.captions)
        if longest <= tokens.length:
            kept.append(entry)
            continue
        problems.add(
            InputError(
                f"one of its captions has {longest} tokens, and the model reads {tokens.length}",
                path=entry.path,
                remedy="Shorten it, raise model.text_length, or set text.overlong=truncate.",
            )
        )
    return kept


class CodeCache:
    """Each picture's codes, computed once for each VQGAN."""

    def __init__(self, vqgan: Frozen[Vqgan], gigabytes: float) -> None:
        self._vqgan = vqgan
        self._gigabytes = gigabytes
        self._caches: dict[tuple[str, torch.device], FeatureCache] = {}

    def codes(self, batch: Captioned) -> Tensor:
        """(batch, grid * grid), on the VQGAN's device."""
        network = self._vqgan.network
        key = (self._vqgan.fingerprint, network.device)
        if key not in self._caches:
            settings = [_PREPARATION, self._vqgan.fingerprint, network.config.model_dump()]
            self._caches[key] = FeatureCache(settings, network.device, gigabytes=self._gigabytes)
        codes = [
            self._caches[key].get(digest, partial(self._encode, path, digest))["codes"]
            for path, digest in zip(batch.paths, batch.digests, strict=True)
        ]
        return torch.stack(codes).to(network.device, torch.int64, non_blocking=True)

    def _encode(self, path: str, digest: str) -> dict[str, Tensor]:
        codes = self._vqgan.network.encode(path)
        if digest_file(Path(path)) != digest:  # the new codes would be stored under the old digest
            raise InputError(
                "it changed during the run",
                path=path,
                remedy="Put it back, or continue on the new data with --amend.",
            )
        return {"codes": codes.flatten().int()}
