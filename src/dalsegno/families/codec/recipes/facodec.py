"""Trains FAcodec, with the predictors that separate prosody, content and timbre."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor, nn

from dalsegno.data.corpus import Corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.modules import Frozen
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.codec.config.waveform import FaCodecConfig
from dalsegno.families.codec.data.clips import Clip, ClipSource
from dalsegno.families.codec.data.examples import UNLABELLED, FaCodecBatch, FaCodecSource
from dalsegno.families.codec.evaluate.scores import score_conversions
from dalsegno.families.codec.models.facodec import FaCodec
from dalsegno.families.codec.models.waveform import Reconstruction
from dalsegno.families.codec.networks.factors import log_energy
from dalsegno.families.codec.networks.predictors import Predictors
from dalsegno.families.codec.networks.teacher_states import run_teacher
from dalsegno.families.codec.recipes.waveform import NativeRecipe
from dalsegno.media.samples import Audio, Sample
from dalsegno.nn.feature_cache import FeatureCache
from dalsegno.pretrained.teachers import build_teacher, describe_teacher, teacher_weights
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)


class FaCodecRecipe(NativeRecipe[FaCodecBatch]):
    config: FaCodecConfig
    model: FaCodec

    def __init__(self, config: FaCodecConfig, facts: Facts) -> None:
        super().__init__(config, facts, FaCodec(config.model))
        self.teacher = Frozen(build_teacher(facts["teacher"]))
        phones = max(config.task.phone_classes, self.teacher.network.classes or 0)
        speakers = max(config.task.speaker_classes, len(facts["speakers"]))
        self.predictors = Predictors(config.model.width, phones, speakers, config.task)

    @classmethod
    def survey(cls, config: FaCodecConfig, origin: Model | None) -> Facts:
        clips = FaCodecSource(config, "train", speakers=()).clips
        speakers = sorted({clip.speaker for clip in clips if clip.speaker})
        if len(speakers) < 2:
            logger.warning(
                "The data names fewer than two speakers, so nothing keeps the voice out of the "
                "codes. Give each speaker a folder, or list the files with a speaker column."
            )
        teacher = describe_teacher(config.teacher.name, logits=True)
        return {**super().survey(config, origin), "teacher": teacher, "speakers": speakers}

    def frozen_weights(self, name: str) -> Mapping[str, Tensor] | None:
        return teacher_weights(self.config.teacher.name, self.teacher.network)

    def data(self, split: Split, corpus: Corpus | None = None) -> FaCodecSource | None:
        return FaCodecSource(self.config, split, self.facts["speakers"], corpus).or_none()

    def before_loading(self, source: FaCodecSource) -> None:
        source.cache = self._cache

    def counts(self, batch: FaCodecBatch) -> dict[str, float]:
        return {
            **super().counts(batch),
            "with_phones": sum(map(self._is_labelled, batch.clips)),
            "with_speaker": int((batch.speakers != UNLABELLED).sum()),
        }

    def reconstruct(self, batch: FaCodecBatch, step: Step) -> Reconstruction:
        voice = (batch.voice_mel, batch.voice_lengths)
        return step.shared(
            self.model, batch.waveform, *voice, batch.stage_counts, batch.has_residual
        )

    def own_terms(self, batch: FaCodecBatch, result: Reconstruction, step: Step) -> Loss:
        task = self.config.task
        energy = log_energy(self.model.log_mel(batch.waveform))
        phones = self._phone_targets(batch)
        terms = {}
        for suffix, guess in zip(("", "_reversed"), self.predictors(result.factors), strict=True):
            pitch_error, energy_error = (
                nn.functional.smooth_l1_loss(predicted.float(), target, reduction="sum")
                for predicted, target in [(guess.pitch, batch.pitch), (guess.energy, energy)]
            )
            phone_error = focal(_cross_entropy(guess.phones, phones).mean(-1)).sum()
            speaker_error = _cross_entropy(guess.speaker, batch.speakers).sum()
            terms[f"pitch{suffix}"] = Term(pitch_error, task.pitch_weight, "frames")
            terms[f"energy{suffix}"] = Term(energy_error, task.energy_weight, "frames")
            terms[f"phones{suffix}"] = Term(phone_error, task.phone_weight, "with_phones")
            terms[f"speaker{suffix}"] = Term(speaker_error, task.speaker_weight, "with_speaker")
        return {**terms, **super().own_terms(batch, result, step)}

    def spectrum_errors(self, batch: FaCodecBatch, decoded: Tensor, original: Tensor) -> Tensor:
        """Only the residual codes can carry phase, so without them only the magnitude counts."""
        is_magnitude = torch.arange(3, device=decoded.device) == 2
        counts = batch.has_residual[:, None] | is_magnitude
        return super().spectrum_errors(batch, decoded, original) * counts[:, None, :, None]

    def evaluate(self, source: ClipSource) -> Metrics:
        return score_conversions(self.model, source.clips)

    def samples(self, batch: FaCodecBatch) -> Iterator[Sample]:
        yield from super().samples(batch)
        excerpts = self.excerpts(batch.clips)
        for (clip, waveform), (other, voice) in zip(excerpts, reversed(excerpts), strict=True):
            caption = f"{clip.name} in the voice of {other.name}"
            yield Audio(caption, self.model.convert(waveform, voice), self.model.sample_rate)

    @cached_property
    def _cache(self) -> FeatureCache:
        settings = ["phones", self.teacher.fingerprint, self.facts["teacher"]]
        return FeatureCache(settings, self.model.device, gigabytes=self.config.data.cache_gigabytes)

    def _is_labelled(self, clip: Clip) -> bool:
        return clip.fraction < self.config.teacher.labelled_share

    def _phone_targets(self, batch: FaCodecBatch) -> Tensor:
        """(batch, frames): the teacher's likeliest class at each of the codec's frames."""
        teacher, model = self.teacher.network, self.model
        targets = torch.full((len(batch.clips), self.config.crop_frames), UNLABELLED)
        for row, clip in enumerate(batch.clips):
            if self._is_labelled(clip):
                cached = batch.cached_phones[row]
                labels = self._phones(clip) if cached is None else torch.from_numpy(cached)
                frames = batch.first_frames[row] + torch.arange(self.config.crop_frames)
                own = (
                    frames * (model.hop * teacher.sample_rate) // (model.sample_rate * teacher.hop)
                )
                targets[row] = labels[own.clamp(max=len(labels) - 1)]
        return targets.to(model.device, non_blocking=True)

    def _phones(self, clip: Clip) -> Tensor:
        teacher = self.teacher.network

        def label() -> dict[str, Tensor]:
            waveform = torch.from_numpy(clip.read(teacher.sample_rate))[None].to(self.model.device)
            logits = run_teacher(teacher, waveform).logits
            assert logits is not None
            return {"phones": logits[0].argmax(-1).int()}

        return self._cache.get(clip.key, label)["phones"]


def focal(cross_entropy: Tensor) -> Tensor:
    """Given each example's own mean, so that accumulation does not change the loss."""
    return (1 - (-cross_entropy).exp()).square() * cross_entropy


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """In the shape of `targets`, and zero where they are unlabelled."""
    return nn.functional.cross_entropy(
        logits.flatten(0, -2).float(), targets.flatten(), ignore_index=UNLABELLED, reduction="none"
    ).view(targets.shape)
