"""Adversarial training of a waveform codec: the discriminators first, then the generator."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.data.corpus import Corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.engine.contract.starting_copy import StartingCopy
from dalsegno.engine.contract.step import Step
from dalsegno.errors import InputError
from dalsegno.families.codec.config.waveform import AudioRunConfig, WaveformRunConfig
from dalsegno.families.codec.data.clips import Clip
from dalsegno.families.codec.data.examples import CropSource, DacBatch, FaCodecBatch, open_retained
from dalsegno.families.codec.evaluate.downstream import Downstream
from dalsegno.families.codec.evaluate.scores import score_clips, summarize_files
from dalsegno.families.codec.models.waveform import Reconstruction, WaveformCodec
from dalsegno.families.codec.networks.discriminators import Discriminators
from dalsegno.families.codec.networks.losses import MelDistance, leakage, summed_means, within_band
from dalsegno.families.codec.networks.spectral import COMPRESSION, FrameSpectrum
from dalsegno.families.codec.recipes.holding import decode_babble
from dalsegno.media.samples import Audio, Sample
from dalsegno.nn.quantizers import code_histogram, codebook_health, health_terms
from dalsegno.runs.record import Monitor

logger = logging.getLogger(__name__)

_SAMPLE_SECONDS = 5
_EXAMPLES_FOR_A_BABBLE = 2
_HOLD_WEIGHT = 1.5
_TRAINING_KEYS = {"kmeans", "orthogonal_start", "revive_after", "prosody_dropout", "timbre_dropout"}


BatchT = TypeVar("BatchT", DacBatch, FaCodecBatch)


class WaveformRecipe(Recipe, Generic[BatchT]):
    config: AudioRunConfig
    model: WaveformCodec
    monitor = Monitor(metric="mel", direction="min")

    def __init__(self, config: AudioRunConfig, facts: Facts, model: WaveformCodec) -> None:
        super().__init__(config, facts)
        self.model = model
        self.discriminators = Discriminators(config.discriminator)
        self.mel_distance = MelDistance(model.sample_rate, config.task.mel_windows)
        self.frame_spectrum = FrameSpectrum(model.hop)
        self.start = StartingCopy(model) if facts.get("is_tuned") else None

    def data(self, split: Split, corpus: Corpus | None = None) -> CropSource | None:
        raise NotImplementedError

    def retained_data(self) -> CropSource | None:
        if (path := self.config.retain.data) is None:
            return None
        if (source := self.data("val", open_retained(self.config, "val"))) is None:
            raise InputError(
                "retain.data leaves nothing to score that the run does not train on",
                path=path,
                remedy="Give it more recordings, and other ones than --data.",
            )
        return source

    def reconstruct(self, batch: BatchT, step: Step) -> Reconstruction:
        """The generator's pass, through `step.shared`."""
        raise NotImplementedError

    def own_terms(self, batch: BatchT, result: Reconstruction, step: Step) -> Loss:
        """What this codec adds to the generator's loss in training."""
        return {}

    def quantizer_terms(self, result: Reconstruction) -> Loss:
        return {"commitment": Term(result.commitment, self.config.task.commitment_weight, "frames")}

    @property
    def scored_bitrate(self) -> float:
        return self.config.evaluate.bitrate or self.model.bitrate()

    def paired_keys(self) -> Mapping[str, Any]:
        return {"evaluate.bitrate": self.scored_bitrate}

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        judging = set(self.discriminators.parameters())
        return {
            "discriminator": self.discriminators.parameters(),
            "generator": [each for each in self.parameters() if each not in judging],
        }

    def phases(self, step: Step) -> Sequence[str]:
        is_adversarial = step.reached(self.config.discriminator.start)
        return ("discriminator", "generator") if is_adversarial else ("generator",)

    def counts(self, batch: BatchT) -> dict[str, float]:
        return {"frames": batch.waveform.numel() // self.model.hop}

    def forward(self, batch: BatchT, phase: str, step: Step) -> Loss:
        task = self.config.task
        result = self.reconstruct(batch, step)
        pair = (self._within_band(batch, result), batch.waveform)
        if phase == "discriminator":
            return {"discriminator": Term(self.discriminators.own_loss(*pair))}
        terms = {
            **self._reconstruction_terms(batch, result._replace(waveform=pair[0])),
            **self._unscored_band_terms(batch, result.waveform - pair[0]),
            **self.own_terms(batch, result, step),
        }
        discriminator = self.config.discriminator
        if step.number >= sum(
            map(step.timeline.steps, (discriminator.start, discriminator.warmup))
        ):
            adversarial, features = self.discriminators.generator_losses(*pair)
            terms["adversarial"] = Term(adversarial, task.adversarial_weight)
            terms["feature_matching"] = Term(features, task.feature_weight)
        return terms

    def validate(self, batch: BatchT, step: Step) -> Tally:
        """Without the discriminators and predictors, which a model folder does not hold.

        A tuned codec is scored on whole clips too, since the mel distance of crops can fall while
        it gets harder to understand.
        """
        result = self.reconstruct(batch, step)
        result = result._replace(waveform=self._within_band(batch, result))
        tally = Tally()
        tally.add_loss(self._reconstruction_terms(batch, result), step.counts)
        pair = (result.waveform, batch.waveform)
        tally.add_scores("mel", self.mel_distance.by_example(*pair, batch.bandwidths))
        tally.add_sum("codes", code_histogram(result.codes, self.model.codebook_size))
        if step.is_evaluation or self.start is not None:
            stages = self.model.stages_within(self.scored_bitrate)
            downstream = self._downstream if step.is_evaluation else None
            with torch.autocast(self.model.device.type, enabled=False):
                tally.merge(score_clips(self.model, batch.clips, stages, downstream))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        metrics = {**tally.means(), **codebook_health(tally.sum("codes"))}
        if "stoi" in tally.scores:
            metrics.setdefault("stoi", math.nan)
            metrics["too_short_for_stoi"] = float(tally.sum("too_short_for_stoi"))
            metrics |= summarize_files(self.model, tally)
        return metrics

    def samples(self, batch: BatchT) -> Iterator[Sample]:
        for clip, waveform in self.excerpts(batch.clips):
            decoded = self.model.decode(self.model.encode(waveform, bitrate=self.scored_bitrate))
            yield Audio(f"original {clip.name}", waveform, self.model.sample_rate)
            yield Audio(f"decoded {clip.name}", decoded, self.model.sample_rate)

    def excerpts(self, clips: Sequence[Clip]) -> list[tuple[Clip, np.ndarray]]:
        """The start of the first and the last clip: crops are too short to listen to."""
        rate = self.model.sample_rate
        return [
            (clip, clip.read(rate, 0, min(clip.length(rate), _SAMPLE_SECONDS * rate)))
            for clip in dict.fromkeys([clips[0], clips[-1]])
        ]

    def blocks(self) -> Sequence[nn.Module]:
        return self.model.blocks()

    def spectrum_errors(self, batch: BatchT, decoded: Tensor, original: Tensor) -> Tensor:
        """(batch, frames, 3, bins) squared errors in real part, imaginary part and magnitude."""
        return (decoded - original).square()

    @cached_property
    def _downstream(self) -> Downstream:
        return Downstream(self.config.evaluate, self.model.sample_rate, self.model.device)

    def _within_band(self, batch: BatchT, result: Reconstruction) -> Tensor:
        rate = self.model.sample_rate
        return within_band(result.waveform, batch.waveform, batch.bandwidths, rate)

    def _unscored_band_terms(self, batch: BatchT, outside: Tensor) -> Loss:
        """What no clip judges stays as it was. A new codec has no past, and keeps it quiet."""
        weight, examples = self.config.task.mel_weight, len(batch.waveform)
        if self.start is None:
            return {"leakage": Term(leakage(outside, batch.waveform), weight / 2)}
        if not (strength := self.config.retain.strength):
            return {}
        like = batch.waveform[::_EXAMPLES_FOR_A_BABBLE]
        drift = self.mel_distance(*decode_babble(self.model, self.start.model, like))
        return {"drift": Term(drift * examples / len(like), _HOLD_WEIGHT * strength * weight)}

    def _reconstruction_terms(self, batch: BatchT, result: Reconstruction) -> dict[str, Term]:
        task = self.config.task
        mel = self.mel_distance(result.waveform, batch.waveform, batch.bandwidths)
        terms = {"mel": Term(mel, task.mel_weight), **self.quantizer_terms(result)}
        if task.spectrum_weight or task.magnitude_weight:
            decoded, original = (
                self.frame_spectrum(nn.functional.pad(each, (0, self.model.hop)))
                for each in (result.waveform, batch.waveform)
            )
            levels = (decoded[:, :, 2] / original[:, :, 2]).log10().abs() / COMPRESSION
            terms["magnitude"] = Term(summed_means([levels]), task.magnitude_weight)
            errors = self.spectrum_errors(batch, decoded, original)
            terms["spectrum"] = Term(summed_means([errors]), task.spectrum_weight)
        return terms


class NativeRecipe(WaveformRecipe[BatchT]):
    """For our own codecs, whose codebooks learn."""

    config: WaveformRunConfig

    @classmethod
    def survey(cls, config: Any, origin: Model | None) -> Facts:
        if origin is None or config.train.take_over:
            return {}
        own, theirs = (
            each.model_dump(exclude=_TRAINING_KEYS) for each in (config.model, origin.config)
        )
        if own != theirs:
            logger.warning(
                "The --from model has other model.* keys, so nothing holds this one to it."
            )
        return {"is_tuned": own == theirs}

    def own_terms(self, batch: BatchT, result: Reconstruction, step: Step) -> Loss:
        return health_terms(self.model, step.counts["examples"])

    def quantizer_terms(self, result: Reconstruction) -> Loss:
        codebook = Term(result.codebook_loss, self.config.task.codebook_weight, "frames")
        return {**super().quantizer_terms(result), "codebook": codebook}
