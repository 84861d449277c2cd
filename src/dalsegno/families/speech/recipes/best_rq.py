"""BEST-RQ: name the code that a fixed random quantiser gives each masked stretch."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import cast

from torch import Tensor, nn

from dalsegno.engine.contract.loss import Loss, Tally, Term
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.config.pretraining import BestRqConfig
from dalsegno.families.speech.data.crops import Batch, Corruption
from dalsegno.families.speech.data.masking import mask_blocks
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.families.speech.networks.conformer import RandomCodeHead
from dalsegno.families.speech.recipes.base import SpeechRecipe
from dalsegno.families.speech.recipes.pictures import feature_pictures
from dalsegno.media.samples import Sample
from dalsegno.nn.quantizers import code_histogram, codebook_health


class BestRq(SpeechRecipe):
    config: BestRqConfig

    def __init__(self, config: BestRqConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self.model = SpeechEncoder(
            EncoderConfig(
                network=config.model,
                target_width=config.task.codes,
                code_width=config.task.code_width,
                crop_seconds=config.data.crop_seconds,
            )
        )

    def corruption(self) -> Corruption:
        return partial(mask_blocks, self.config.task)

    def counts(self, batch: Batch) -> Mapping[str, float]:
        return {"masked": int(_masked(batch).sum())}

    def forward(self, batch: Batch, phase: str, step: Step) -> Loss:
        return _loss(*self._scores_and_codes(batch), _masked(batch))

    def validate(self, batch: Batch, step: Step) -> Tally:
        scores, codes = self._scores_and_codes(batch)
        masked = _masked(batch)
        tally = Tally()
        tally.add_loss(_loss(scores, codes, masked), step.counts)
        tally.add_mean("code_accuracy", (scores.argmax(-1) == codes)[masked].sum(), masked.sum())
        tally.add_sum("codes", code_histogram(codes[..., None], self.config.task.codes, masked))
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        return {**tally.means(), **codebook_health(tally.sum("codes"))}

    def samples(self, batch: Batch) -> Iterable[Sample]:
        panels = {"clean features": batch.targets, "masked input": batch.inputs}
        return feature_pictures(panels, batch.lengths)

    def _scores_and_codes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        head = cast(RandomCodeHead, self.model.head)
        return head(self.last_state(batch)), head.codes(batch.targets)


def _masked(batch: Batch) -> Tensor:
    assert batch.selected is not None
    return batch.selected


def _loss(scores: Tensor, codes: Tensor, masked: Tensor) -> Loss:
    targets = codes.masked_fill(~masked, -1).flatten()
    total = nn.functional.cross_entropy(
        scores.flatten(0, 1).float(), targets, ignore_index=-1, reduction="sum"
    )
    return {"cross_entropy": Term(total, per="masked")}
