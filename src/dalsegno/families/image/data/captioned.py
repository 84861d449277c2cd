"""Batches of captions with the codes of their pictures, for DALL-E."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.engine.randomness import keyed_rng
from dalsegno.families.image.config.dalle import TrainDalleConfig
from dalsegno.families.image.config.vqgan import VqganConfig
from dalsegno.families.image.data.cached import Lookup, Lookups, look_up, stack_lookups
from dalsegno.families.image.data.captions import captions_of, uncaptioned
from dalsegno.families.image.data.pictures import PLAIN, draw_view, read_view
from dalsegno.families.image.data.text import CaptionTokens
from dalsegno.nn.feature_cache import FeatureCache
from dalsegno.storage import digest_json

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


class CaptionedPictures(CorpusSource):
    code_cache: FeatureCache | None = None
    text_cache: FeatureCache | None = None

    def __init__(
        self,
        corpus: Corpus,
        tokens: CaptionTokens,
        config: TrainDalleConfig,
        vqgan: VqganConfig,
        *,
        is_training: bool,
    ) -> None:
        self._tokens = tokens
        self._column = config.data.caption_column
        self._refuses_overlong = config.text.overlong == "refuse"
        if self._refuses_overlong and not corpus.is_lazy:
            corpus = self._without_overlong(corpus)
        super().__init__(corpus)
        self._task = config.task
        self._augment = config.augment
        self._vqgan = vqgan
        self._is_augmented = is_training and config.augment.is_on

    def example(self, index: int, rng: np.random.Generator) -> tuple[Any, ...]:
        item = self.corpus[index]
        other = self.corpus[(index + int(rng.integers(1, max(len(self), 2)))) % len(self)]
        captions = self.captions(item)
        caption = draw_caption(captions, rng)
        other_caption = draw_caption(captions_of(other, self._column) or captions, rng)
        is_dropped = rng.random() < self._task.caption_dropout
        noise = rng.integers(self._vqgan.codebook_size, size=self._vqgan.grid_size**2)
        noise[rng.random(len(noise)) >= self._task.code_noise] = -1
        codes = self._codes(item, rng)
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

    def captions(self, item: Item) -> list[str]:
        """Only in lazy data can they still turn out to be missing or too long."""
        if not (captions := captions_of(item, self._column)):
            raise uncaptioned(item, self._column)
        if self._refuses_overlong:
            longest = max(len(self._tokens.ids(caption)) for caption in captions)
            if longest > self._tokens.length:
                raise item.error(
                    f"a caption of {item.name} has {longest} tokens, "
                    f"and the model reads {self._tokens.length}",
                    "Shorten it, raise model.text_length, or set text.overlong=truncate.",
                )
        return captions

    def fingerprint(self) -> str:
        items = () if self.corpus.is_lazy else self.corpus  # its fingerprint has the captions
        return digest_json(
            [self.corpus.fingerprint(), [captions_of(i, self._column) for i in items]]
        )

    def items(self) -> Iterable[Item]:
        for item, read in zip(self.corpus, super().items(), strict=True):
            captions = "\n".join(captions_of(item, self._column))
            yield replace(read, labels={**read.labels, "caption": captions})

    def describe(self) -> dict[str, Any]:
        if self.corpus.is_lazy:
            return {"pictures": len(self)}
        captions = sum(
            bool(each) for item in self.corpus for each in captions_of(item, self._column)
        )
        return {"pictures": len(self), "captions": captions}

    def _without_overlong(self, corpus: Corpus) -> Corpus:
        is_kept = np.zeros(len(corpus), bool)
        for row, item in enumerate(corpus):
            with corpus.problems.noting():
                is_kept[row] = bool(self.captions(item))
        corpus.problems.settle()
        return corpus.where(is_kept, "with a caption that is too long")

    def _codes(self, item: Item, rng: np.random.Generator) -> Lookup:
        if item.blob.member is None:
            item.open().close()  # a file that has changed stops the run, cached or not
        content, view = item.content_key(), PLAIN
        # A picture has only a few views, so that their codes can be cached.
        if self._is_augmented and (number := int(rng.integers(self._augment.views))):
            view = draw_view(self._augment, keyed_rng(content, number))
        read = partial(read_view, item, self._vqgan.picture_size, view)
        return look_up(self.code_cache, digest_json([content, view]), read)

    def _text(self, caption: str) -> Tensor | Lookup:
        padded = self._tokens.padded(caption)
        if not self._tokens.are_for_encoder:
            return padded
        return look_up(self.text_cache, digest_json(padded.tolist()), lambda: padded)


def draw_caption(captions: Sequence[str], rng: np.random.Generator) -> str:
    return captions[int(rng.integers(len(captions)))]


def _stack_text(texts: Sequence[Any]) -> Text:
    return stack_lookups(texts) if isinstance(texts[0], Lookup) else torch.stack(list(texts))
