"""Adversarial training of a waveform codec: the discriminators first, then the generator."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.engine.contract.step import Step
from dalsegno.families.codec.config.waveform import AudioRunConfig, WaveformRunConfig
from dalsegno.families.codec.data.clips import Clip, ClipSource
from dalsegno.families.codec.evaluate.scores import score_waveform_codec
from dalsegno.families.codec.models.waveform import Reconstruction, WaveformCodec
from dalsegno.families.codec.networks.discriminators import Discriminators
from dalsegno.families.codec.networks.losses import MelDistance, summed_means
from dalsegno.families.codec.networks.spectral import COMPRESSION, FrameSpectrum
from dalsegno.media.samples import Audio, Sample
from dalsegno.nn.quantizers import code_histogram, codebook_health, health_terms
from dalsegno.runs.record import Metrics, Monitor

_SAMPLE_SECONDS = 5


class WaveformRecipe(Recipe):
    config: AudioRunConfig
    model: WaveformCodec
    monitor = Monitor(metric="mel", direction="min")

    def __init__(self, config: AudioRunConfig, facts: Facts, model: WaveformCodec) -> None:
        super().__init__(config, facts)
        self.model = model
        self.discriminators = Discriminators(config.discriminator)
        self.mel_distance = MelDistance(model.sample_rate, config.task.mel_windows)
        self.frame_spectrum = FrameSpectrum(model.hop)

    def reconstruct(self, batch: Any, step: Step) -> Reconstruction:
        """The generator's pass, through `step.shared`."""
        raise NotImplementedError

    def own_terms(self, batch: Any, result: Reconstruction, step: Step) -> Loss:
        """What this codec adds to the generator's loss in training."""
        return {}

    def quantizer_terms(self, result: Reconstruction) -> Loss:
        return {"commitment": Term(result.commitment, self.config.task.commitment_weight, "frames")}

    @property
    def scored_bitrate(self) -> float | None:
        return self.config.evaluate.bitrate

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        judging = set(self.discriminators.parameters())
        return {
            "discriminator": self.discriminators.parameters(),
            "generator": [each for each in self.parameters() if each not in judging],
        }

    def phases(self, step: Step) -> Sequence[str]:
        is_adversarial = step.reached(self.config.discriminator.start)
        return ("discriminator", "generator") if is_adversarial else ("generator",)

    def counts(self, batch: Any) -> dict[str, float]:
        return {"frames": batch.waveform.numel() // self.model.hop}

    def forward(self, batch: Any, phase: str, step: Step) -> Loss:
        task = self.config.task
        result = self.reconstruct(batch, step)
        pair = (result.waveform, batch.waveform)
        if phase == "discriminator":
            return {"discriminator": Term(self.discriminators.own_loss(*pair))}
        terms = {**self._reconstruction_terms(batch, result), **self.own_terms(batch, result, step)}
        discriminator = self.config.discriminator
        if step.number >= sum(
            map(step.timeline.steps, (discriminator.start, discriminator.warmup))
        ):
            adversarial, features = self.discriminators.generator_losses(*pair)
            terms["adversarial"] = Term(adversarial, task.adversarial_weight)
            terms["feature_matching"] = Term(features, task.feature_weight)
        return terms

    def validate(self, batch: Any, step: Step) -> Tally:
        """Without the discriminators and predictors, which a model folder does not hold."""
        result = self.reconstruct(batch, step)
        tally = Tally()
        tally.add_loss(self._reconstruction_terms(batch, result), step.counts)
        tally.add_sum("codes", code_histogram(result.codes, self.model.codebook_size))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        return {**tally.means(), **codebook_health(tally.sum("codes"))}

    def evaluate(self, source: ClipSource) -> Metrics:
        return score_waveform_codec(self.model, source.clips, self.scored_bitrate)

    def samples(self, batch: Any) -> Iterator[Sample]:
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

    def spectrum_errors(self, batch: Any, decoded: Tensor, original: Tensor) -> Tensor:
        """(batch, frames, 3, bins) squared errors in real part, imaginary part and magnitude."""
        return (decoded - original).square()

    def _reconstruction_terms(self, batch: Any, result: Reconstruction) -> dict[str, Term]:
        task = self.config.task
        terms = {
            "mel": Term(self.mel_distance(result.waveform, batch.waveform), task.mel_weight),
            **self.quantizer_terms(result),
        }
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


class NativeRecipe(WaveformRecipe):
    """For our own codecs, whose codebooks learn."""

    config: WaveformRunConfig

    def own_terms(self, batch: Any, result: Reconstruction, step: Step) -> Loss:
        return health_terms(self.model, step.counts["examples"])

    def quantizer_terms(self, result: Reconstruction) -> Loss:
        codebook = Term(result.codebook_loss, self.config.task.codebook_weight, "frames")
        return {**super().quantizer_terms(result), "codebook": codebook}
