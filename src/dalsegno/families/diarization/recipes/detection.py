"""A sigmoid for each class: speech, overlapped speech, or the data's own labels."""

import math
from statistics import fmean

import numpy as np
from torch import Tensor

from dalsegno.engine import Model, Monitor, Tally, Term
from dalsegno.engine.contract.loss import Loss
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.errors import InputError, suggest
from dalsegno.families.diarization.config.recipes import DetectionRun, SegmenterRun
from dalsegno.families.diarization.data.chunks import Chunks
from dalsegno.families.diarization.evaluate.ranking import area_under_roc
from dalsegno.families.diarization.models.segmenter import Outputs
from dalsegno.families.diarization.recipes.frames import (
    FrameRecipe,
    binary_loss,
    training_conversations,
)

# Neighbouring frames say much the same, and the curve needs every score in memory.
_SCORED_EVERY_FRAMES = 10


class Detection(FrameRecipe):
    config: DetectionRun

    def __init__(self, config: DetectionRun, facts: Facts) -> None:
        target = config.task.target
        super().__init__(
            config, facts, Outputs(target=target, labels=facts.get("classes", [target]))
        )
        if target != "classes":
            self.monitor = Monitor(metric="auroc", direction="max")

    @classmethod
    def survey(cls, config: SegmenterRun, origin: Model | None) -> Facts:
        assert isinstance(config, DetectionRun)
        classes = {"classes": _classes(config)} if config.task.target == "classes" else {}
        return {**super().survey(config, origin), **classes}

    def forward(self, batch: Chunks, phase: str, step: Step) -> Loss:
        return _loss(self.model(batch.waveforms), batch)

    def validate(self, batch: Chunks, step: Step) -> Tally:
        logits = self.model(batch.waveforms)
        tally = Tally()
        tally.add_loss(_loss(logits, batch), step.counts)
        is_scored, is_positive = batch.weights > 0, batch.targets > 0
        wrong = ((logits > 0) != is_positive) & is_scored
        tally.add_scores(
            "detection_error", wrong.sum((1, 2)), (is_positive & is_scored).sum((1, 2))
        )
        kept = {"scores": logits, "is_positive": is_positive, "is_scored": is_scored}
        for name, values in kept.items():
            tally.collect(name, values[:, ::_SCORED_EVERY_FRAMES])
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        return {**tally.means(), "auroc": self.monitor_on(tally, slice(None))}

    def monitor_on(self, tally: Tally, is_kept: np.ndarray | slice) -> float:
        """The AUROC's mean over the classes that are both on and off in the data."""
        columns = (
            np.concatenate(tally.collected(name).numpy()[is_kept]).T
            for name in ("scores", "is_positive", "is_scored")
        )
        areas = [
            area_under_roc(scores[is_scored], is_positive[is_scored])
            for scores, is_positive, is_scored in zip(*columns, strict=True)
        ]
        defined = [area for area in areas if not math.isnan(area)]
        return fmean(defined) if defined else math.nan


def _loss(logits: Tensor, batch: Chunks) -> Loss:
    return {"detection": Term(binary_loss(logits, batch.targets, batch.weights), per="frames")}


def _classes(config: DetectionRun) -> list[str]:
    files = training_conversations(config)
    labels = sorted({turn.label for each in files for turn in each.turns})
    declared = list(dict.fromkeys(name for each in files for name in each.classes or ()))
    if any(each.classes is None for each in files):
        declared += [label for label in labels if label not in declared]
    if not declared:
        raise InputError(
            "it holds no labels", path=config.data.path, remedy="Check its RTTM files."
        )
    for name in config.task.classes or ():
        if name not in declared and name not in labels:
            raise InputError(
                f"task.classes names {name!r}, which labels nothing in the training data",
                remedy=suggest(name, declared),
            )
    return config.task.classes or declared
