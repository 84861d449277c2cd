"""A speaker embedding, learned by telling the training speakers apart."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from dalsegno.data.splits import Split
from dalsegno.engine import Model, Monitor, Recipe, Source, Tally, Term
from dalsegno.engine.contract.loss import Loss
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.engine.validate.validation import finite_or_none
from dalsegno.families.diarization.config.recipes import EmbeddingRun
from dalsegno.families.diarization.data.held_out_voices import HeldOutVoices
from dalsegno.families.diarization.data.voices import (
    BalancedVoices,
    LazyVoices,
    Voices,
    training_voices,
)
from dalsegno.families.diarization.evaluate.ranking import equal_error_rate, score_trials
from dalsegno.families.diarization.models.embedder import Embedder
from dalsegno.families.diarization.networks.arcface import ArcFace
from dalsegno.runs.record import Metrics


class Embedding(Recipe):
    config: EmbeddingRun
    model: Embedder
    monitor = Monitor(metric="eer", direction="min")

    def __init__(self, config: EmbeddingRun, facts: Facts) -> None:
        super().__init__(config, facts)
        task = config.task
        self.model = Embedder(config.model)
        classes = len(facts["speakers"]) * len(task.speeds)
        self.head = ArcFace(config.model.embedding_width, classes, task.margin_degrees, task.scale)

    @classmethod
    def survey(cls, config: EmbeddingRun, origin: Model | None) -> Facts:
        """The source reports what is wrong with the data."""
        data = config.data.model_copy(update={"skip_bad": True, "in_memory": False})
        return {
            "speakers": training_voices(config.model_copy(update={"data": data}), None).speakers
        }

    def data(self, split: Split) -> Source | None:
        if split == "train":
            return training_voices(self.config, self.facts["speakers"])
        source = HeldOutVoices(self.config, split)
        return source if len(source) else None

    def forward(self, batch: Voices, phase: str, step: Step) -> Loss:
        losses, is_right = self.head(self.model(batch.waveforms), batch.speakers)
        return {"arcface": Term(losses.sum()), "accuracy": Term(is_right.float().sum(), weight=0)}

    def validate(self, batch: Voices, step: Step) -> Tally:
        tally = Tally()
        tally.collect("embeddings", self.model(batch.waveforms).float())
        tally.collect("speakers", batch.speakers)
        tally.collect("trials", batch.trials)
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        parts = (tally.collected(name).numpy() for name in ("embeddings", "speakers", "trials"))
        return {"eer": equal_error_rate(*score_trials(*parts))}

    def monitor_on(self, tally: Tally, is_kept: np.ndarray) -> float:
        embeddings, speakers, trials = (
            tally.collected(name).numpy() for name in ("embeddings", "speakers", "trials")
        )
        if not len(trials):
            return equal_error_rate(*score_trials(embeddings[is_kept], speakers[is_kept], trials))
        scores, is_same = score_trials(embeddings, speakers, trials)
        has_both = is_kept[trials[:, :2]].all(1)
        return equal_error_rate(scores[has_both], is_same[has_both])

    def evaluate(self, source: HeldOutVoices | BalancedVoices | LazyVoices) -> Metrics:
        """Whole utterances replace the crops, unless no speaker has two, or it is training data."""
        if not isinstance(source, HeldOutVoices):
            return {"scored": "crops"}
        speakers = np.array([source.speaker_number(each) for each in source.utterances])
        if not len(source.trials) and len(set(speakers)) == len(speakers):
            return {"scored": "crops"}
        embeddings = np.stack([self.model.embed(source.read(each)) for each in source.utterances])
        scores, is_same = score_trials(embeddings, speakers, source.trials)
        return {
            "eer": finite_or_none(equal_error_rate(scores, is_same)),
            "scored": "whole utterances",
            "trials": len(scores),
            "same_speaker_trials": int(is_same.sum()),
        }

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.model.trunk.blocks)
