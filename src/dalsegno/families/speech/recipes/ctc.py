"""Transcription by CTC."""

import logging
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.data.manifest import Item
from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.speech.config.tuning import TranscriptConfig
from dalsegno.families.speech.data.clips import ClipBatch, Targets
from dalsegno.families.speech.data.corpora import open_transcribed, text_columns
from dalsegno.families.speech.data.vocabulary import Vocabulary, tidy
from dalsegno.families.speech.evaluate.scoring import normalized
from dalsegno.families.speech.models.ctc import CtcConfig, CtcRecognizer
from dalsegno.families.speech.models.transcript import text_of
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.recipes.transcribing import Transcribing
from dalsegno.families.speech.recipes.tuning import starting_encoder
from dalsegno.nn.framing import Framing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Spellings(Targets):
    vocabulary: Vocabulary
    framing: Framing
    normalizes: bool

    def numbers(self, item: Item) -> list[int]:
        return self.vocabulary.encode(self._text(item))

    def fault(self, item: Item, samples: int) -> str | None:
        if self.vocabulary.lacks(self._text(item)):
            return "a transcript with characters that the run's vocabulary lacks"
        numbers = self.numbers(item)
        blanks = sum(before == after for before, after in pairwise(numbers))
        if len(numbers) + blanks > self.framing.frames(samples):
            return "a transcript too long for its audio"
        return super().fault(item, samples)

    def suspects(self, label_bytes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        frames = (seconds * SAMPLE_RATE - self.framing.receptive_field) / self.framing.hop
        return super().suspects(label_bytes, seconds) | (2 * label_bytes > frames)

    def _text(self, item: Item) -> str:
        return (normalized if self.normalizes else tidy)(self.label(item))


class Ctc(Transcribing):
    model: CtcRecognizer

    def __init__(self, config: TranscriptConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self.model = CtcRecognizer(self.with_dropout(CtcConfig(**facts["model"])))
        self.prepare_backbone()

    @classmethod
    def survey(cls, config: TranscriptConfig, origin: Model | None) -> Facts:
        encoder = starting_encoder(origin, config)
        texts = open_transcribed(config.data, "train").label_values(*text_columns(config.data))
        characters: set[str] = set()
        for text in texts:
            characters.update(normalized(text) if config.data.normalize_text else tidy(text))
        vocabulary = Vocabulary.of_characters(characters)
        if isinstance(origin, CtcRecognizer):
            if lacking := origin.config.vocabulary.lacks(characters):
                logger.warning(
                    "The starting model cannot write %s, so its vocabulary is replaced. Characters "
                    "in both keep their weights. data.normalize_text=true leaves out punctuation.",
                    " ".join(lacking[:20]) + (" and more" if len(lacking) > 20 else ""),
                )
            else:
                vocabulary = origin.config.vocabulary
        return {"model": CtcConfig(encoder=encoder, vocabulary=vocabulary).model_dump(mode="json")}

    def targets(self) -> Spellings:
        data, model = self.config.data, self.model
        return Spellings(
            text_columns(data),
            data.longest_seconds,
            model.config.vocabulary,
            model.framing,
            data.normalize_text,
        )

    def forward(self, batch: ClipBatch, phase: str, step: Step) -> Loss:
        return self._loss(self._logits(batch), batch)

    def decode(self, batch: ClipBatch) -> tuple[list[str], Loss]:
        logits, model = self._logits(batch), self.model
        paths = zip(logits.argmax(-1).tolist(), batch.lengths, strict=True)
        words = [model.words_on_path(path[: model.frames(length)]) for path, length in paths]
        return list(map(text_of, words)), self._loss(logits, batch)

    def _logits(self, batch: ClipBatch) -> Tensor:
        output = self.model.run(batch.waveforms, batch.lengths, batch.masked).output
        return self.model.head(output[:, : self.model.frames(max(batch.lengths))])

    def _loss(self, logits: Tensor, batch: ClipBatch) -> Loss:
        # On the host: CUDA's backward pass is not deterministic.
        total = nn.functional.ctc_loss(
            logits.float().log_softmax(-1).transpose(0, 1).cpu(),
            batch.targets.cpu().clamp(min=0),
            torch.tensor([self.model.frames(length) for length in batch.lengths]),
            torch.tensor(batch.target_lengths),
            blank=self.model.blank,
            reduction="sum",
            zero_infinity=True,  # a held-out transcript may be too long for its audio
        )
        return {"ctc": Term(total.to(logits.device), per="tokens")}
