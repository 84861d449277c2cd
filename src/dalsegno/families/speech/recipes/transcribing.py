"""What the recipes that learn from transcripts have in common."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.data.corpus import Corpus
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.starting_copy import StartingCopy
from dalsegno.engine.contract.step import Step
from dalsegno.errors import InputError
from dalsegno.families.speech.config.tuning import TranscriptConfig
from dalsegno.families.speech.data.clips import ClipBatch, LabelledClips, Targets
from dalsegno.families.speech.data.corpora import open_transcribed, transcribed_kind
from dalsegno.families.speech.data.ctc_targets import CtcBatch
from dalsegno.families.speech.data.replay import (
    Replay,
    ReplayingClips,
    RetainedClips,
    open_retained,
)
from dalsegno.families.speech.data.windows import WindowBatch
from dalsegno.families.speech.evaluate.scoring import add_errors, explain_errors
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.recipes.tuning import Tuning
from dalsegno.media.samples import Audio, Sample, Table
from dalsegno.runs.record import Metrics, Monitor

_CLIPS_PLAYED = 2


class Transcribing(Tuning):
    """The fact `has_start` says that the run begins with a model that transcribes.

    `segments` is where that model found the words of long texts and of misplaced subtitles.
    """

    config: TranscriptConfig
    model: Recognizer
    start: StartingCopy[Any] | None
    # Word error stays near 1 in a script without spaces, and while a new head learns to spell.
    monitor = Monitor(metric="cer", direction="min")

    def prepare_backbone(self) -> None:
        super().prepare_backbone()
        self.start = StartingCopy(self.model) if self.facts.get("has_start") else None
        self.strength = 0.0 if self.start is None else self.config.retain.strength

    def targets(self) -> Targets:
        raise NotImplementedError

    def retained_targets(self) -> Targets:
        return self.targets()

    def training_clips(self, corpus: Corpus, replay: Replay | None) -> ReplayingClips:
        raise NotImplementedError

    def decode(self, model: Any, batch: ClipBatch) -> tuple[list[str], Loss, float]:
        """What this model or its start writes for clips that each fit one pass.

        Also the loss, and the number of tokens that it is summed over.
        """
        raise NotImplementedError

    def data(self, split: Split) -> LabelledClips:
        config, targets = self.config, self.targets()
        corpus = open_transcribed(config.data, split, targets.columns, self.facts.get("segments"))
        if split != "train":
            return LabelledClips(corpus, targets, config, split, self.span_masks)
        if not self.strength:
            return self.training_clips(corpus, None)
        replayed = (
            None if config.retain.data is None else open_retained(config, "train", corpus.kind)
        )
        return self.training_clips(corpus, Replay(replayed or None))

    def retained_data(self) -> RetainedClips | None:
        if (place := self.config.retain.data) is None:
            return None
        if self.start is None:
            raise InputError(
                "retain.data is set, and this run does not begin with a model that transcribes",
                remedy="Leave it out, or pass --from with a recogniser for this script.",
            )
        kind = transcribed_kind(
            self.config.data, self.targets().columns, self.facts.get("segments")
        )
        if not len(scored := open_retained(self.config, "val", kind)):
            raise InputError(
                "no part of retain.data can be scored",
                path=place,
                remedy="Give it at least two recordings that are not in the training data.",
            )
        return RetainedClips(scored, self.retained_targets())

    def counts(self, batch: CtcBatch | WindowBatch | ClipBatch) -> Mapping[str, float]:
        return {} if isinstance(batch, ClipBatch) else batch.counts

    def validate(self, batch: CtcBatch | WindowBatch | ClipBatch, step: Step) -> Tally:
        """With `train.precision=auto` in fp32, so that the scores are those of `evaluate`."""
        if not isinstance(batch, ClipBatch):  # `evaluate --split train`
            batch = batch.unjoined
        tally, references = Tally(), list(batch.labels)
        in_fp32 = torch.autocast(batch.waveforms.device.type, enabled=False)
        with in_fp32 if self.config.train.precision == "auto" else nullcontext():
            bare = [row for row, label in enumerate(references) if not label]
            if bare and self.start is not None:
                labels = self._hypotheses(self.start.model, batch.rows(bare), Tally())
                for row, label in zip(bare, labels, strict=True):
                    references[row] = label
            hypotheses = self._hypotheses(self.model, batch, Tally() if bare else tally)
        add_errors(tally, references, hypotheses)
        return tally

    def paired_facts(self) -> Facts:
        return {"segments": self.facts.get("segments")}

    def explain(self, columns: Mapping[str, Sequence[Any]]) -> Metrics:
        return explain_errors(columns)

    def samples(self, batch: CtcBatch | WindowBatch | ClipBatch) -> Iterable[Sample]:
        if not isinstance(batch, ClipBatch):  # nothing is held out
            batch = batch.unjoined
        pairs = list(zip(batch.labels, self._hypotheses(self.model, batch, Tally()), strict=True))
        yield Table("Held-out clips", ["reference", "hypothesis"], pairs)
        for number, (reference, hypothesis) in enumerate(pairs[:_CLIPS_PLAYED]):
            clip = batch.clip(number)[: self.model.longest_clip].cpu().numpy()
            yield Audio(f"reference: {reference} | hypothesis: {hypothesis}", clip, SAMPLE_RATE)

    def _hypotheses(self, model: Recognizer, batch: ClipBatch, tally: Tally) -> list[str]:
        """Every clip is scored. One too long for a pass is cut up as `transcribe` does it."""
        rows = [row for row, length in enumerate(batch.lengths) if length <= model.longest_clip]
        decoded = {}
        if rows:
            texts, loss, tokens = self.decode(model, batch.rows(rows))
            tally.add_loss(loss, {"tokens": tokens})
            decoded = dict(zip(rows, texts, strict=True))
        return [
            decoded[row] if row in decoded else model.transcribe(batch.clip(row)).text
            for row in range(len(batch.lengths))
        ]


def divergence(log_probabilities: Tensor, start: Tensor) -> Tensor:
    """KL(start ‖ model) over the last dimension of two log probabilities."""
    return nn.functional.kl_div(log_probabilities, start, log_target=True, reduction="none").sum(-1)


def drift(states: Sequence[Tensor], start: Sequence[Tensor]) -> Tensor:
    """The squared distance of (rows, frames, width) states from the start's, relative to those.

    It is a mean over the layers, and a sum over the rows.
    """
    distances = [
        (own.float() - theirs.float()).square().sum((1, 2))
        / (theirs.float().square().sum((1, 2)) + 1e-6)
        for own, theirs in zip(states, start, strict=True)
    ]
    return torch.stack(distances).mean(0).sum()
