"""Mockingjay, TERA, Audio ALBERT and SpecAugment: reconstruct what a corruption hid."""

from collections.abc import Iterable, Mapping
from functools import partial

from torch import Tensor

from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.config.pretraining import MaskedConfig
from dalsegno.families.speech.data.crops import Batch, Corruption
from dalsegno.families.speech.data.masking import mask_cells
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.families.speech.networks.features import LINEAR_BINS, FrontEnd
from dalsegno.families.speech.recipes.base import SpeechRecipe
from dalsegno.families.speech.recipes.pictures import feature_pictures
from dalsegno.media.samples import Sample


class MaskedReconstruction(SpeechRecipe):
    config: MaskedConfig

    def __init__(self, config: MaskedConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        is_linear = config.task.target == "linear"
        self.model = SpeechEncoder(
            EncoderConfig(
                network=config.model,
                target_width=LINEAR_BINS if is_linear else config.model.features.width,
                crop_seconds=config.data.crop_seconds,
            )
        )

    def corruption(self) -> Corruption:
        return partial(mask_cells, self.config.task)

    def target_front_end(self) -> FrontEnd | None:
        is_linear = self.config.task.target == "linear"
        return FrontEnd(self.config.model.features, linear=True) if is_linear else None

    def counts(self, batch: Batch) -> Mapping[str, float]:
        return {"cells": int(_selected_cells(batch).count_nonzero())}

    def forward(self, batch: Batch, phase: str, step: Step) -> Loss:
        error = self.model.head(self.last_state(batch)).float() - batch.targets
        error = error.abs() if self.config.task.loss == "l1" else error.square()
        return {"reconstruction": Term((error * _selected_cells(batch)).sum(), per="cells")}

    def samples(self, batch: Batch) -> Iterable[Sample]:
        predicted = self.model.head(self.last_state(batch)).float()
        panels = {
            "clean features": batch.targets,
            "masked input": batch.inputs,
            "masked cells predicted": predicted.where(_selected_cells(batch), batch.targets),
        }
        return feature_pictures(panels, batch.lengths)


def _selected_cells(batch: Batch) -> Tensor:
    assert batch.selected is not None
    return batch.selected.expand_as(batch.targets)
