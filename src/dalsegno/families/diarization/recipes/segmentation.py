"""Who speaks when within a chunk, with a powerset or with a sigmoid for each speaker."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine import Model, Monitor, Tally, Term
from dalsegno.engine.contract.loss import Loss
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.diarization.config.recipes import (
    MOST_CHUNK_SPEAKERS,
    SegmentationRun,
    SegmenterRun,
)
from dalsegno.families.diarization.data.chunks import Chunks
from dalsegno.families.diarization.data.conversations import Conversation
from dalsegno.families.diarization.models.segmenter import Outputs
from dalsegno.families.diarization.networks.powerset import SpeakerMatching
from dalsegno.families.diarization.recipes.frames import (
    FrameRecipe,
    binary_loss,
    training_conversations,
)
from dalsegno.media.turns import spans
from dalsegno.media.turns.der import Errors

_COVERED_RATIO = 0.97


class Segmentation(FrameRecipe):
    config: SegmentationRun
    monitor = Monitor(metric="chunk_der", direction="min")

    def __init__(self, config: SegmentationRun, facts: Facts) -> None:
        speakers = facts["speakers_per_chunk"]
        outputs = Outputs(
            target="speakers",
            labels=[f"speaker {number + 1}" for number in range(speakers)],
            speakers_per_frame=config.task.speakers_per_frame,
        )
        super().__init__(config, facts, outputs)
        self.matching = SpeakerMatching(speakers)

    @classmethod
    def survey(cls, config: SegmenterRun, origin: Model | None) -> Facts:
        assert isinstance(config, SegmentationRun)
        speakers = config.task.speakers_per_chunk or usual_speaker_count(
            training_conversations(config), config.task.chunk_seconds
        )
        return {**super().survey(config, origin), "speakers_per_chunk": speakers}

    def aligned_targets(self, batch: Chunks, activity: Tensor) -> Tensor:
        return self.matching(batch.targets, activity, batch.weights)

    def forward(self, batch: Chunks, phase: str, step: Step) -> Loss:
        return self.loss(self.model(batch.waveforms), batch)

    def loss(self, logits: Tensor, batch: Chunks) -> Loss:
        targets = self.aligned_targets(batch, self.model.activity(logits.detach()))
        powerset = self.model.powerset
        if powerset is None:
            total = binary_loss(logits, targets, batch.weights)
        else:
            classes = torch.arange(powerset.classes, device=logits.device)
            is_target = powerset.encode(targets)[..., None] == classes
            total = -(logits.log_softmax(-1) * is_target * batch.weights[..., :1]).sum()
        return {"segmentation": Term(total, per="frames")}

    def validate(self, batch: Chunks, step: Step) -> Tally:
        logits = self.model(batch.waveforms)
        tally = Tally()
        tally.add_loss(self.loss(logits, batch), step.counts)
        predicted = (self.model.activity(logits) > 0.5).float()
        correct = (predicted * self.aligned_targets(batch, predicted)).sum(-1)
        reference, found = batch.speaking, predicted.sum(-1)
        frames = [
            reference,
            (reference - found).relu(),
            (found - reference).relu(),
            torch.minimum(reference, found) - correct,
        ]
        counts = (torch.stack(frames) * (batch.weights[..., 0] > 0)).sum(2)  # (kinds, chunks)
        tally.add_sum("errors", counts.sum(1))
        tally.add_scores("chunk_der", counts[1:].sum(0), counts[0])
        return tally

    def summarize(self, tally: Tally) -> dict[str, float]:
        """Speakers are matched in each chunk, so these rates leave out clustering's errors."""
        rates = Errors(*tally.sum("errors").tolist()).rates()
        return {**tally.means(), **{f"chunk_{name}": rate for name, rate in rates.items()}}


def usual_speaker_count(conversations: Sequence[Conversation], seconds: float) -> int:
    """The fewest speakers, at least two, that nearly every window has no more than."""
    counts = [np.zeros(0, int)]
    for each in conversations:
        hops = [np.arange(start, end - seconds + 1e-9, seconds / 4) for start, end in each.regions]
        starts = np.concatenate([np.zeros(0), *hops])
        count = np.zeros(len(starts), int)
        for times in spans.by_label(each.turns).values():
            begins, ends = np.array(times).T
            count += np.searchsorted(begins, starts + seconds) > np.searchsorted(
                ends, starts, "right"
            )
        counts.append(count)
    windows = np.concatenate(counts)
    for speakers in range(2, MOST_CHUNK_SPEAKERS):
        if (windows > speakers).sum() < (1 - _COVERED_RATIO) * max(len(windows), 1):
            return speakers
    return MOST_CHUNK_SPEAKERS
