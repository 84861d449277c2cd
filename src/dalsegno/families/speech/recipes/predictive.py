"""APC, VQ-APC and NPC: predict a frame that the encoder cannot see."""

from collections.abc import Iterable, Mapping

from torch import Tensor

from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.config.pretraining import ApcConfig, NpcConfig
from dalsegno.families.speech.data.crops import Batch
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.families.speech.recipes.base import SpeechRecipe
from dalsegno.families.speech.recipes.pictures import feature_pictures
from dalsegno.media.samples import Sample
from dalsegno.nn.quantizers import code_histogram, codebook_health


class FramePrediction(SpeechRecipe):
    config: ApcConfig | NpcConfig

    def __init__(self, config: ApcConfig | NpcConfig, facts: Facts, frames_ahead: int) -> None:
        super().__init__(config, facts)
        self.frames_ahead = frames_ahead
        self.model = SpeechEncoder(
            EncoderConfig(
                network=config.model,
                target_width=config.model.features.width,
                crop_seconds=config.data.crop_seconds,
            )
        )

    def counts(self, batch: Batch) -> Mapping[str, float]:
        frames = sum(max(length - self.frames_ahead, 0) for length in batch.lengths)
        return {"cells": frames * batch.targets.shape[-1]}

    def forward(self, batch: Batch, phase: str, step: Step) -> Loss:
        return self._loss(self.model.head(self.last_state(batch))[0], batch)

    def validate(self, batch: Batch, step: Step) -> Tally:
        predicted, codes = self.model.head(self.last_state(batch))
        tally = Tally()
        tally.add_loss(self._loss(predicted, batch), step.counts)
        if quantizer := self.config.model.quantizer:
            tally.add_sum("codes", code_histogram(codes, quantizer.codes, batch.valid))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        codes = codebook_health(tally.sum("codes")) if self.config.model.quantizer else {}
        return {**tally.means(), **codes}

    def samples(self, batch: Batch) -> Iterable[Sample]:
        predicted, _ = self.model.head(self.last_state(batch))
        aligned = predicted.roll(self.frames_ahead, dims=1)
        aligned[:, : self.frames_ahead] = 0
        return feature_pictures({"features": batch.targets, "predicted": aligned}, batch.lengths)

    def _loss(self, predicted: Tensor, batch: Batch) -> Loss:
        targets = batch.targets[:, self.frames_ahead :]
        error = (predicted[:, : targets.shape[1]].float() - targets).abs()
        if batch.valid is not None:
            error = error * batch.valid[:, self.frames_ahead :, None]
        return {"prediction": Term(error.sum(), per="cells")}


class AutoregressivePrediction(FramePrediction):
    """From the past, a frame a little ahead."""

    config: ApcConfig

    def __init__(self, config: ApcConfig, facts: Facts) -> None:
        super().__init__(config, facts, config.task.frames_ahead)


class NonAutoregressivePrediction(FramePrediction):
    """From both sides, the frame in the encoder's blind spot."""

    config: NpcConfig

    def __init__(self, config: NpcConfig, facts: Facts) -> None:
        super().__init__(config, facts, frames_ahead=0)
