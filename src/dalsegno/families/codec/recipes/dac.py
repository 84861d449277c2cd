"""Trains the plain waveform codec."""

from dalsegno.data.corpus import Corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.codec.config.waveform import DacConfig
from dalsegno.families.codec.data.examples import DacBatch, DacSource
from dalsegno.families.codec.models.dac import Dac
from dalsegno.families.codec.models.waveform import Reconstruction
from dalsegno.families.codec.recipes.waveform import NativeRecipe


class DacRecipe(NativeRecipe[DacBatch]):
    config: DacConfig

    def __init__(self, config: DacConfig, facts: Facts) -> None:
        super().__init__(config, facts, Dac(config.model))

    def data(self, split: Split, corpus: Corpus | None = None) -> DacSource | None:
        model = self.model
        stages = (model.stages, model.stages)
        return DacSource(self.config, split, model.sample_rate, model.hop, stages, corpus).or_none()

    def reconstruct(self, batch: DacBatch, step: Step) -> Reconstruction:
        return step.shared(self.model, batch.waveform, batch.stage_counts)
