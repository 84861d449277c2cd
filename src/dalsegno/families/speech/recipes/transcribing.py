"""What the recipes that learn from transcripts have in common."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Tally
from dalsegno.engine.contract.step import Step
from dalsegno.families.speech.config.tuning import TranscriptConfig
from dalsegno.families.speech.data.clips import ClipBatch, LabelledClips, Targets
from dalsegno.families.speech.data.corpora import open_transcribed
from dalsegno.families.speech.evaluate.scoring import add_errors, explain_errors
from dalsegno.families.speech.models.recognizer import Recognizer
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.recipes.tuning import Tuning
from dalsegno.media.samples import Audio, Sample, Table
from dalsegno.runs.record import Metrics, Monitor

_CLIPS_PLAYED = 2


class Transcribing(Tuning):
    config: TranscriptConfig
    model: Recognizer
    # Word error stays near 1 in a script without spaces, and while a new head learns to spell.
    monitor = Monitor(metric="cer", direction="min")

    def targets(self) -> Targets:
        raise NotImplementedError

    def decode(self, batch: ClipBatch) -> tuple[list[str], Loss]:
        """What the model hears in clips that each fit one pass, and their loss."""
        raise NotImplementedError

    def data(self, split: Split) -> LabelledClips:
        corpus = open_transcribed(self.config.data, split)
        return LabelledClips(corpus, self.targets(), self.config, split, self.span_masks)

    def counts(self, batch: ClipBatch) -> Mapping[str, float]:
        return {"tokens": sum(batch.target_lengths)}

    def validate(self, batch: ClipBatch, step: Step) -> Tally:
        tally = Tally()
        add_errors(tally, batch.labels, self._hypotheses(batch, tally))
        return tally

    def explain(self, columns: Mapping[str, Sequence[Any]]) -> Metrics:
        return explain_errors(columns)

    def samples(self, batch: ClipBatch) -> Iterable[Sample]:
        pairs = list(zip(batch.labels, self._hypotheses(batch, Tally()), strict=True))
        yield Table("Held-out clips", ["reference", "hypothesis"], pairs)
        for number, (said, heard) in enumerate(pairs[:_CLIPS_PLAYED]):
            clip = batch.clip(number)[: self.model.longest_clip].cpu().numpy()
            yield Audio(f"reference: {said} | hypothesis: {heard}", clip, SAMPLE_RATE)

    def _hypotheses(self, batch: ClipBatch, tally: Tally) -> list[str]:
        """Every clip is scored. One too long for a pass is heard as `transcribe` hears it."""
        longest = self.model.longest_clip
        rows = [row for row, length in enumerate(batch.lengths) if length <= longest]
        heard = {}
        if rows:
            short = batch.rows(rows)
            texts, loss = self.decode(short)
            tally.add_loss(loss, self.counts(short))
            heard = dict(zip(rows, texts, strict=True))
        return [
            heard[row] if row in heard else self.model.transcribe(batch.clip(row)).text
            for row in range(len(batch.lengths))
        ]
