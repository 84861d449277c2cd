"""Training examples: crops of utterances, turned into features and corrupted."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.augmentation import Augmenter
from dalsegno.data.audio import describe_audio, lengths_at
from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.errors import InputError
from dalsegno.families.speech.config.pretraining import SpeechConfig, SpeechDataConfig
from dalsegno.families.speech.data.utterances import (
    FeatureFile,
    Utterance,
    as_utterance,
    read_samples,
    sample_count,
    utterance_kind,
)
from dalsegno.families.speech.networks.encoder import pad_inputs
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

Corruption = Callable[[Tensor, np.random.Generator], tuple[Tensor, Tensor]]
FrontEnd = Callable[[Tensor], Tensor]


class Example(NamedTuple):
    inputs: Tensor
    targets: Tensor
    selected: Tensor | None


class Batch(NamedTuple):
    inputs: Tensor
    """(batch, steps, features), or (batch, steps) of samples."""
    targets: Tensor
    """The clean inputs, or other features of the same frames."""
    selected: Tensor | None
    """What a masked task scores. Padding is never selected."""
    lengths: list[int]
    valid: Tensor | None
    """(batch, steps), or None if nothing is padded."""


class Crops(CorpusSource):
    """Each utterance gives as many examples as crops fit in it, and at least one."""

    batches_like_lengths = True

    def __init__(
        self,
        corpus: Corpus,
        crop_seconds: float,
        front_end: FrontEnd,
        *,
        target_front_end: FrontEnd | None = None,
        corruption: Corruption | None = None,
        feature_width: int | None = None,
        augmenter: Augmenter | None = None,
    ) -> None:
        self.front_end = front_end
        self.target_front_end = target_front_end
        self.corruption = corruption
        self.feature_width = feature_width
        self.augmenter = augmenter
        self.crop = round(crop_seconds * SAMPLE_RATE)
        super().__init__(corpus, corpus.manifest.compute(self._crop_counts, np.int32))

    def draw_crop(self, index: int, rng: np.random.Generator) -> tuple[Utterance, int, int]:
        """An example's utterance, start and length. An utterance's crops spread evenly over it."""
        item, number, count = self.locate(index)
        utterance = as_utterance(item, self.feature_width)
        available = sample_count(utterance)
        length = min(available, self.crop)
        place = (number + rng.random()) / count
        return utterance, min(int(place * (available - length + 1)), available - length), length

    def example(self, index: int, rng: np.random.Generator) -> Example:
        utterance, start, length = self.draw_crop(index, rng)
        samples = read_samples(utterance, start, length)
        if self.augmenter:
            if isinstance(utterance, FeatureFile):
                remedy = "List the audio files instead, or remove augment.transforms."
                raise utterance.item.error("precomputed features cannot be augmented", remedy)
            samples = torch.from_numpy(self.augmenter.waveform(samples.numpy(), rng, self._other))
        inputs = samples if isinstance(utterance, FeatureFile) else self.front_end(samples)
        targets = self.target_front_end(samples) if self.target_front_end else inputs
        if self.corruption is None:
            return Example(inputs, targets, None)
        corrupted, selected = self.corruption(inputs, rng)
        return Example(corrupted, targets, selected)

    def collate(self, examples: list[Example], rng: np.random.Generator) -> Batch:
        inputs, valid = pad_inputs([example.inputs for example in examples])
        lengths = [len(example.inputs) for example in examples]
        if self.corruption is None and self.target_front_end is None:
            return Batch(inputs, inputs, None, lengths, valid)
        targets = pad_sequence([example.targets for example in examples], batch_first=True)
        selections = [example.selected for example in examples if example.selected is not None]
        selected = pad_sequence(selections, batch_first=True) if selections else None
        return Batch(inputs, targets, selected, lengths, valid)

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return np.fmin(super().lengths(indices), self.crop / SAMPLE_RATE)

    def fingerprint(self) -> str:
        sounds = self.augmenter.fingerprint() if self.augmenter else []
        return digest_json([super().fingerprint(), *sounds]) if sounds else super().fingerprint()

    def describe(self) -> dict[str, Any]:
        return describe_audio(self.corpus)

    def _crop_counts(self, batch: Any) -> np.ndarray:
        return np.maximum(np.rint(lengths_at(SAMPLE_RATE, batch) / self.crop), 1)

    def _other(self, rng: np.random.Generator) -> np.ndarray:
        return read_samples(*self.draw_crop(int(rng.integers(len(self))), rng)).numpy()


def open_utterances(data: SpeechDataConfig, split: Split, *, feature_width: int | None) -> Corpus:
    corpus = open_corpus(data, utterance_kind(feature_width), split, sets=data.sets)
    if data.shortest_seconds and corpus:
        lengths = corpus.manifest.compute(partial(lengths_at, SAMPLE_RATE), np.int64)
        is_long = (lengths >= data.shortest_seconds * SAMPLE_RATE) | (lengths == 0)
        if not is_long.any() and split != "val":
            raise InputError(
                f"all of its recordings are shorter than {data.shortest_seconds:g} s",
                path=data.path,
                remedy="Lower data.shortest_seconds.",
            )
        corpus = corpus.where(is_long, f"in {split}, shorter than data.shortest_seconds")
    if split == "train" and isinstance(as_utterance(corpus[0], feature_width), FeatureFile):
        logger.warning(
            "Training on precomputed features. The model will suit audio only if model.features "
            "describes how they were made."
        )
    return corpus


def open_crops(
    config: SpeechConfig,
    split: Split,
    front_end: FrontEnd,
    *,
    feature_width: int | None = None,
    target_front_end: FrontEnd | None = None,
    corruption: Corruption | None = None,
) -> Crops | None:
    corpus = open_utterances(config.data, split, feature_width=feature_width)
    if not corpus:
        return None
    augmenter = (
        Augmenter(config.augment, SAMPLE_RATE, corpus.problems) if split == "train" else None
    )
    corpus.problems.settle()
    return Crops(
        corpus,
        config.data.crop_seconds,
        front_end,
        feature_width=feature_width,
        target_front_end=target_front_end,
        corruption=corruption,
        augmenter=augmenter,
    )
