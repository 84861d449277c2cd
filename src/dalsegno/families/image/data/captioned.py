"""Batches of captions with the codes of their pictures, for DALL-E."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from dalsegno.data.feature_cache import FeatureCache
from dalsegno.engine.contract.source import Source
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.image.config.dalle import TrainDalleConfig
from dalsegno.families.image.config.vqgan import VqganConfig
from dalsegno.families.image.data.cached import Lookup, Lookups, look_up, stack_lookups
from dalsegno.families.image.data.listing import Entry
from dalsegno.families.image.data.pictures import View, draw_view, read_view
from dalsegno.families.image.data.text import CaptionTokens
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_file, digest_json

Text = Tensor | Lookups
"""(batch, text length) tokens, or a text encoder's features."""


class Captioned(NamedTuple):
    text: Text
    other_text: Text
    """The caption of some other picture."""
    codes: Lookups
    is_dropped: Tensor
    """(batch,): where training leaves the caption out."""
    noise: Tensor
    """(batch, grid * grid): the codes that training feeds in place of the true ones, or -1."""
    captions: Sequence[str]


class Tokens(NamedTuple):
    text: Tensor
    """The caption's tokens, or a text encoder's features."""
    codes: Tensor
    """(batch, grid * grid), row by row."""
    fed_codes: Tensor
    """The codes as the transformer's input has them."""


class CaptionedPictures(Source):
    code_cache: FeatureCache | None = None
    text_cache: FeatureCache | None = None

    def __init__(
        self,
        entries: Sequence[Entry],
        tokens: CaptionTokens,
        config: TrainDalleConfig,
        vqgan: VqganConfig,
        *,
        is_training: bool,
    ) -> None:
        self.entries = entries
        self._tokens = tokens
        self._task = config.task
        self._augment = config.augment
        self._vqgan = vqgan
        self._is_training = is_training

    def __len__(self) -> int:
        return len(self.entries)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Any, ...]:
        entry = self.entries[index]
        other = self.entries[(index + int(rng.integers(1, max(len(self), 2)))) % len(self)]
        caption, other_caption = (draw_caption(each, rng) for each in (entry, other))
        is_dropped = rng.random() < self._task.caption_dropout
        noise = rng.integers(self._vqgan.codebook_size, size=self._vqgan.grid_size**2)
        noise[rng.random(len(noise)) >= self._task.code_noise] = -1
        view = self._choose_view(entry, rng)
        key = digest_json([entry.digest, view])
        codes = look_up(self.code_cache, key, partial(self._pixels, entry, view))
        return self._text(caption), self._text(other_caption), codes, is_dropped, noise, caption

    def collate(self, examples: list[Any], rng: np.random.Generator) -> Captioned:
        text, other_text, codes, is_dropped, noise, captions = zip(*examples, strict=True)
        return Captioned(
            _stack_text(text),
            _stack_text(other_text),
            stack_lookups(codes),
            torch.tensor(is_dropped),
            default_collate(list(noise)),
            captions,
        )

    def fingerprint(self) -> str:
        return digest_json([[entry.digest, entry.captions] for entry in self.entries])

    def describe(self) -> dict[str, Any]:
        captions = sum(len(entry.captions) for entry in self.entries)
        return {"pictures": len(self.entries), "captions": captions}

    def _choose_view(self, entry: Entry, rng: np.random.Generator) -> View:
        """A picture has only a few views, so that their codes can be cached."""
        if not (self._is_training and self._augment.is_on):
            return View()
        number = int(rng.integers(self._augment.views))
        return draw_view(self._augment, keyed_rng(entry.digest, number)) if number else View()

    def _pixels(self, entry: Entry, view: View) -> Tensor:
        pixels = read_view(entry.path, self._vqgan.picture_size, view)
        if digest_file(entry.path) != entry.digest:  # new codes would go under the old digest
            raise InputError(
                "it changed during the run",
                path=entry.path,
                remedy="Put it back, or continue on the new data with --amend.",
            )
        return pixels

    def _text(self, caption: str) -> Tensor | Lookup:
        padded = self._tokens.padded(caption)
        if not self._tokens.are_for_encoder:
            return padded
        return look_up(self.text_cache, digest_json(padded.tolist()), lambda: padded)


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


def _stack_text(texts: Sequence[Any]) -> Text:
    return stack_lookups(texts) if isinstance(texts[0], Lookup) else torch.stack(list(texts))
