"""Trains a tokenizer to reconstruct a frozen teacher's features, chroma or both."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.engine.contract.step import Step
from dalsegno.families.codec.config.tokenizer import StoredTokenizerConfig, TokenizerConfig
from dalsegno.families.codec.data.clips import Clip, stable_choice
from dalsegno.families.codec.data.examples import FeatureCrop, TokenizerSource
from dalsegno.families.codec.evaluate.scores import score_tokenizer
from dalsegno.families.codec.models.tokenizer import Tokenizer
from dalsegno.families.codec.networks.teacher_states import require_whisper
from dalsegno.media.samples import Picture, Sample, heat_map
from dalsegno.nn.feature_cache import FeatureCache
from dalsegno.nn.quantizers import code_histogram, codebook_health, health_terms
from dalsegno.nn.transformer import length_mask
from dalsegno.pretrained.teachers import describe_teacher, teacher_weights
from dalsegno.runs.record import Metrics, Monitor

logger = logging.getLogger(__name__)

_SMALLEST_DEVIATION = 1e-5
_PICTURE_FRAMES = 400
_PICTURE_ROWS = 96


class TokenizerRecipe(Recipe):
    config: TokenizerConfig
    model: Tokenizer
    monitor = Monitor(metric="feature_l1", direction="min")

    def __init__(self, config: TokenizerConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        stored = {"teacher": facts["teacher"], "clip_seconds": config.data.clip_seconds}
        self.model = Tokenizer(StoredTokenizerConfig(**config.model.model_dump(), **stored))
        self.mel_bands = 0
        if config.augment.mel_stretch and self.model.teacher is not None:
            whisper = require_whisper(self.model.teacher.network)
            self.mel_bands = whisper.front_end.get_buffer("filters").shape[1]

    @classmethod
    def survey(cls, config: TokenizerConfig, origin: Model | None) -> Facts:
        name = config.teacher.name
        if name is None or "speech" not in config.model.features:
            return {"teacher": None}
        return {"teacher": describe_teacher(name, last_state=config.teacher.layer)}

    def frozen_weights(self, name: str) -> Mapping[str, Tensor] | None:
        assert self.model.teacher is not None and self.config.teacher.name is not None
        return teacher_weights(self.config.teacher.name, self.model.teacher.network)

    def data(self, split: Split) -> TokenizerSource | None:
        model = self.model
        return TokenizerSource(self.config, split, model.sample_rate, model.frame_hop).or_none()

    def initialize(self, source: TokenizerSource) -> None:
        clips = stable_choice(source.clips, self.config.teacher.statistics_clips)
        key = ["statistics", [clip.key for clip in clips]]
        statistics = self._cache.get(key, lambda: self._measure(clips))
        self.model.mean.copy_(statistics["mean"])
        self.model.deviation.copy_(statistics["deviation"])

    def before_loading(self, source: TokenizerSource) -> None:
        source.cache = self._cache

    def counts(self, batch: list[FeatureCrop]) -> dict[str, float]:
        tokens = (-(-crop.frames // self.config.model.downsample) for crop in batch)
        return {"frames": sum(crop.frames for crop in batch), "tokens": sum(tokens)}

    def forward(self, batch: list[FeatureCrop], phase: str, step: Step) -> Loss:
        terms, _ = self._reconstruct(batch)
        return {**terms, **health_terms(self.model, step.counts["examples"])}

    def validate(self, batch: list[FeatureCrop], step: Step) -> Tally:
        terms, (codes, valid) = self._reconstruct(batch)
        tally = Tally()
        tally.add_loss(terms, step.counts)
        for name in self.model.columns:
            tally.add_mean("feature_l1", terms[f"{name}_l1"].total, step.counts["frames"])
        tally.add_sum("codes", code_histogram(codes, self.model.codebook_size, valid))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        return {**tally.means(), **codebook_health(tally.sum("codes"))}

    def evaluate(self, source: TokenizerSource) -> Metrics:
        return score_tokenizer(self.model, (self._features(clip) for clip in source.clips))

    def samples(self, batch: list[FeatureCrop]) -> Iterator[Sample]:
        features = self._features(batch[0].clip)[:_PICTURE_FRAMES].to(self.model.device)
        original = self.model.standardized(features.float())
        decoded = self.model(original[None])[0][0]
        for name, columns in self.model.columns.items():
            shown = [each[:, columns][:, :_PICTURE_ROWS].T for each in (decoded, original)]
            values = torch.cat(shown).cpu()
            low, high = torch.quantile(shown[1].cpu(), torch.tensor([0.01, 0.99])).tolist()
            caption = f"{name} features: original above, decoded below"
            yield Picture(caption, heat_map(values.numpy(), low, high + _SMALLEST_DEVIATION))

    def blocks(self) -> Sequence[nn.Module]:
        return self.model.network.blocks()

    def unfreezing_order(self) -> Sequence[str]:
        parts = self.model.network.named_children()
        return [f"network.{name}" for name, part in parts if list(part.parameters())][::-1]

    def _reconstruct(self, batch: list[FeatureCrop]) -> tuple[Loss, tuple[Tensor, Tensor]]:
        """The loss, and the codes with their mask."""
        model, task = self.model, self.config.task
        crops = [self._cropped(crop).to(model.device, non_blocking=True) for crop in batch]
        features = model.standardized(pad_sequence(crops, batch_first=True).float())
        lengths = torch.tensor([crop.frames for crop in batch])
        valid = length_mask(lengths.to(model.device, non_blocking=True), features.shape[1])
        decoded, quantized = model(features, valid)

        errors = ((decoded - features).abs() * valid[..., None]).sum((0, 1))
        terms = {
            f"{name}_l1": Term(errors[columns].mean(), task.feature_weight, "frames")
            for name, columns in model.columns.items()
        }
        stages = model.stages
        terms["commitment"] = Term(quantized.commitment / stages, task.commitment_weight, "tokens")
        terms["codebook"] = Term(quantized.codebook_loss / stages, task.codebook_weight, "tokens")
        return terms, (quantized.codes, valid[:, :: model.config.downsample])

    def _cropped(self, crop: FeatureCrop) -> Tensor:
        if crop.features is not None:
            return crop.features
        height = round(crop.mel_stretch * self.mel_bands) if crop.mel_stretch else 0
        if crop.augmented is not None:
            features = self.model.clip_features(crop.augmented, height or None)
        elif height:
            features = self.model.clip_features(crop.clip.read(self.model.sample_rate), height)
        else:
            features = self._features(crop.clip)
        return features[crop.start : crop.start + crop.frames]

    @cached_property
    def _cache(self) -> FeatureCache:
        model = self.model
        teacher = model.teacher and [model.teacher.fingerprint, model.config.teacher]
        settings = ["tokenizer features", model.config.features, teacher]
        return FeatureCache(settings, model.device, gigabytes=self.config.data.cache_gigabytes)

    def _features(self, clip: Clip) -> Tensor:
        def compute() -> dict[str, Tensor]:
            return {"features": self.model.clip_features(clip.read(self.model.sample_rate))}

        return self._cache.get(clip.key, compute)["features"]

    def _measure(self, clips: Sequence[Clip]) -> dict[str, Tensor]:
        logger.info("Measuring the features of %s clips.", f"{len(clips):,}")
        sums = torch.zeros(2, len(self.model.mean), dtype=torch.float64)
        frames = 0
        for clip in clips:
            features = self._features(clip).double()
            sums += torch.stack([features.sum(0), features.square().sum(0)])
            frames += len(features)
        mean, mean_square = sums / frames
        deviation = (mean_square - mean.square()).clamp(min=_SMALLEST_DEVIATION**2).sqrt()
        return {"mean": mean.float(), "deviation": deviation.float()}
