"""Trains DALL-E: predicts a caption's tokens, then its picture's codes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from dalsegno.data.item import Item
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts, Recipe, Stages
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.randomness import keyed_rng
from dalsegno.families.image.config.dalle import DalleConfig, TrainDalleConfig
from dalsegno.families.image.data.cached import CachedNetwork
from dalsegno.families.image.data.captioned import (
    Captioned,
    CaptionedPictures,
    Tokens,
    draw_caption,
)
from dalsegno.families.image.data.captions import open_captioned
from dalsegno.families.image.data.noise import Noise, Unmade, random_integers
from dalsegno.families.image.data.pictures import read_view
from dalsegno.families.image.evaluate import quality as evaluate
from dalsegno.families.image.models.dalle import Dalle, load_text_encoder, load_vqgan
from dalsegno.families.image.models.vqgan import to_signal
from dalsegno.families.image.networks.transformer import Logits
from dalsegno.families.image.recipes.dalle_survey import survey_text, survey_vqgan, survey_words
from dalsegno.media.images.files import contact_sheet
from dalsegno.media.samples import Picture, Sample
from dalsegno.pretrained.vision import Clip
from dalsegno.runs.changes import unchangeable
from dalsegno.runs.record import Metrics, Monitor

Batch = Captioned | Tokens | Unmade

# It is part of each cache key: change it when reading or cropping a picture changes.
_PREPARATION = "bicubic-2"
_SAMPLE_CAPTIONS = 4
_SAMPLES_PER_CAPTION = 3


class TrainDalle(Recipe):
    config: TrainDalleConfig
    model: Dalle
    monitor = Monitor(metric="image_cross_entropy", direction="min")

    def __init__(self, config: TrainDalleConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        shape = DalleConfig(
            transformer=config.model,
            vqgan=facts["vqgan"],
            vocabulary_size=facts["vocabulary_size"],
            caption_dropout=config.task.caption_dropout,
            generate=config.generate,
            text_encoder=facts.get("text_encoder"),
            words=facts.get("words"),
        )
        if config.text.encoder and shape.text_encoder is None:
            raise unchangeable({"text.encoder": (None, config.text.encoder)})
        self.model = Dalle(shape, Tokenizer.from_str(facts["tokenizer"]))
        gigabytes = config.data.cache_gigabytes
        settings = [_PREPARATION, shape.vqgan.model_dump()]
        self._codes = CachedNetwork(self.model.vqgan, self._encode, settings, gigabytes)
        self._features = None
        if (encoder := self.model.text_encoder) is not None:
            settings = facts["text_encoder"]
            self._features = CachedNetwork(encoder, self.model.text_features, settings, gigabytes)
        self._noise = partial(_noise_tokens, shape)

    @classmethod
    def survey(cls, config: TrainDalleConfig, origin: Model | None) -> Facts:
        origin = origin if isinstance(origin, Dalle) else None
        return {
            **survey_vqgan(config, origin),
            **survey_text(config, origin),
            **survey_words(config, origin),
        }

    def frozen_weights(self, name: str) -> Mapping[str, Tensor] | None:
        if name == "model.text_encoder":
            source = self.config.text.encoder or self.facts["text_encoder_name"]
            return load_text_encoder(source).state_dict()
        path = self.config.vqgan.path or self.facts["vqgan_path"]
        return None if path is None else load_vqgan(Path(path)).state_dict()

    def data(self, split: Split) -> Source | None:
        data = self.config.data
        if data.mode != "files":
            return Noise(data, self._noise) if split == "train" else None
        return CaptionedPictures(
            open_captioned(data, split),
            self.model.tokens,
            self.config,
            self.model.config.vqgan,
            is_training=split == "train",
        )

    def before_loading(self, source: Source) -> None:
        if isinstance(source, CaptionedPictures):
            source.code_cache = self._codes.cache
            source.text_cache = self._features.cache if self._features else None

    def forward(self, batch: Batch, phase: str, step: Step) -> Loss:
        tokens = self._training_tokens(batch)
        return self._loss(self.model.transformer(tokens.text, tokens.fed_codes), tokens)

    def validate(self, batch: Captioned, step: Step) -> Tally:
        codes = self._codes.outputs(batch.codes).long()
        tokens = Tokens(self._text(batch.text), codes, codes)
        tally = Tally()
        tally.add_loss(
            self._loss(self.model.transformer(tokens.text, tokens.fed_codes), tokens), step.counts
        )
        _, logits = self.model.transformer(self._text(batch.other_text), tokens.codes)
        shuffled = _cross_entropy(logits, tokens.codes)
        tally.add_mean("shuffled_image_cross_entropy", shuffled, len(tokens.codes))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        means = tally.means()
        gain = means["shuffled_image_cross_entropy"] - means["image_cross_entropy"]
        return {**means, "caption_gain": gain}

    def evaluate(self, source: CaptionedPictures) -> Metrics:
        config, device = self.config.evaluate, self.model.device
        if not (config.feature_network or config.clip) or self.config.data.mode != "files":
            return {}
        name = config.feature_network
        distances = evaluate.FeatureDistances(name, device) if name else None
        clip = Clip(config.clip).to(device) if config.clip else None
        rng, count, clip_total = keyed_rng("captions"), 0, 0.0
        size = self.model.config.vqgan.picture_size

        def load(item: Item) -> tuple[str, Tensor]:
            return draw_caption(source.captions(item), rng), read_view(item, size)

        for batch in evaluate.chosen_batches(source, config, load):
            captions = [caption for caption, _ in batch]
            made = torch.from_numpy(self._draw(captions, count)).to(device)
            count += len(made)
            if distances is not None:
                distances.add(torch.stack([pixels for _, pixels in batch]).to(device), made)
            if clip is not None:
                clip_total += 100 * float(clip(to_signal(made), captions).clamp(min=0).sum())
        sampling = self.model.usual_sampling
        metrics = {
            "samples": count,
            "temperature": sampling.temperature,
            "guidance": sampling.guidance,
        }
        if distances is not None:
            metrics.update(distances.metrics())
        if clip is not None:
            return {**metrics, "clip": config.clip, "clip_score": clip_total / count}
        return metrics

    def samples(self, batch: Batch) -> Iterable[Sample]:
        if not isinstance(batch, Captioned):
            return []
        captions = batch.captions[:_SAMPLE_CAPTIONS]
        repeated = [caption for caption in captions for _ in range(_SAMPLES_PER_CAPTION)]
        made = np.split(self._draw(repeated, 0), len(captions))
        grid = self.model.config.vqgan.grid_size
        codes = self._codes.outputs(batch.codes)[: len(captions)].long()
        real = self.model.vqgan.network.decode(codes.view(-1, grid, grid))
        rows = [
            (caption, [picture, *pictures])
            for caption, picture, pictures in zip(captions, real, made, strict=True)
        ]
        return [Picture("a real picture, then generated ones", contact_sheet(rows))]

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.model.transformer.layers)

    def stages(self) -> Stages:
        embedding, heads = self.model.transformer.embedding, self.model.transformer.heads

        def embed(batch: Batch) -> Tensor:
            tokens = self._training_tokens(batch)
            return embedding(tokens.text, tokens.fed_codes[:, :-1])

        def score(hidden: Tensor, batch: Batch) -> Loss:
            return self._loss(heads(hidden), self._training_tokens(batch))

        return Stages(_End(embedding, embed), self.blocks(), _End(heads, score))

    def unfreezing_order(self) -> Sequence[str]:
        layers = [f"layers.{number}" for number in reversed(range(self.config.model.layers))]
        return [f"transformer.{name}" for name in ("heads", *layers, "embedding")]

    def _training_tokens(self, batch: Batch) -> Tokens:
        if isinstance(batch, Unmade):
            return batch.make(self._noise, self.model.device)
        if isinstance(batch, Tokens):
            return batch
        text = self._text(batch.text)
        is_dropped = batch.is_dropped.view(-1, *[1] * (text.ndim - 1))
        text = torch.where(is_dropped, self.model.transformer.empty_text(text), text)
        codes = self._codes.outputs(batch.codes).long()
        return Tokens(text, codes, torch.where(batch.noise < 0, codes, batch.noise))

    def _text(self, text: Any) -> Tensor:
        return text if self._features is None else self._features.outputs(text)

    def _encode(self, pixels: Tensor) -> Tensor:
        return self.model.vqgan.network.encode(pixels.cpu().numpy()).flatten().int()

    def _loss(self, logits: Logits, tokens: Tokens) -> Loss:
        if logits[0] is None:
            return {"image_cross_entropy": Term(_cross_entropy(logits[1], tokens.codes))}
        text_share = 1 / (1 + self.config.task.image_weight)
        return {
            "text_cross_entropy": Term(_cross_entropy(logits[0], tokens.text), text_share),
            "image_cross_entropy": Term(_cross_entropy(logits[1], tokens.codes), 1 - text_share),
        }

    def _draw(self, captions: Sequence[str], first_number: int) -> np.ndarray:
        keys = [(self.config.train.seed, first_number + each) for each in range(len(captions))]
        made = self.model.draw(captions, keys, self.model.usual_sampling)
        return np.stack([each.pixels for each in made])


class _End(nn.Module):
    """An end of the pipeline: a function, and the module whose weights it uses."""

    def __init__(self, module: nn.Module, function: Callable[..., Tensor | Loss]) -> None:
        super().__init__()
        self.module = module
        self.forward = function


def _noise_tokens(config: DalleConfig, count: int, generator: torch.Generator) -> Tokens:
    text_shape = (count, config.transformer.text_length)
    code_shape = (count, config.vqgan.grid_size**2)
    if config.text_encoder is None:
        text = random_integers(config.vocabulary_size, text_shape, generator)
    else:
        text = random_integers(2, (*text_shape, config.text_encoder.width), generator).half()
    codes = random_integers(config.vqgan.codebook_size, code_shape, generator)
    return Tokens(text, codes, codes)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The sum over examples of each one's mean, in nats."""
    flat = logits.flatten(0, 1).float()
    return nn.functional.cross_entropy(flat, targets.flatten(), reduction="sum") / targets.shape[1]
