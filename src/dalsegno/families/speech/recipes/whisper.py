"""Fine-tuning Whisper, wholly or through LoRA."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.data.manifest import Item
from dalsegno.data.splits import Split
from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.engine.load.loading import require_kind
from dalsegno.families.speech.config.tuning import WhisperRunConfig
from dalsegno.families.speech.data.clips import (
    IGNORED,
    ClipBatch,
    LabelledClip,
    LabelledClips,
    Targets,
)
from dalsegno.families.speech.data.corpora import open_transcribed, text_columns
from dalsegno.families.speech.data.whisper_text import WhisperText
from dalsegno.families.speech.evaluate.scoring import normalized
from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.untrained import untrained_whisper
from dalsegno.families.speech.models.whisper import Whisper, WhisperConfig
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.recipes.transcribing import Transcribing

logger = logging.getLogger(__name__)

_LANGUAGE_COLUMNS = ("language", "lang", "locale")
_LONGEST_GAP = SAMPLE_RATE // 2


@dataclass(frozen=True)
class PromptedTexts(Targets):
    """A clip's numbers are the prompt, the text and the closing token."""

    text: WhisperText
    language: str | None
    language_columns: tuple[str, ...]
    task: str
    normalizes: bool

    def numbers(self, item: Item) -> list[int]:
        stated = item.label(*self.language_columns)
        language = self.text.language_code(stated) if stated else self.language
        transcript = normalized(self.label(item)) if self.normalizes else self.label(item)
        return [
            *self.text.prompt(language, self.task),
            *self.text.encode(transcript),
            self.text.end,
        ]

    def fault(self, item: Item, samples: int) -> str | None:
        if (fault := super().fault(item, samples)) is not None:
            return fault
        if len(self.numbers(item)) > self.text.positions:
            return "a transcript too long for the decoder"
        return None

    def suspects(self, label_bytes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return super().suspects(label_bytes, seconds) | (label_bytes + 2 > self.text.most_tokens)

    def column_groups(self) -> list[tuple[str, ...]]:
        return list(filter(None, [self.columns, self.language_columns]))


class JoinedClips(LabelledClips):
    """Training windows that hold several clips, with short silences between them."""

    targets: PromptedTexts
    most_clips = 1

    def collate(self, examples: list[LabelledClip], rng: np.random.Generator) -> ClipBatch:
        windows: list[LabelledClip] = []
        room = 0
        for clip in examples:
            if room and (joined := self._joined(windows[-1], clip, rng)):
                windows[-1], room = joined, room - 1
            else:
                windows.append(clip)
                room = int(rng.integers(self.most_clips))
        return super().collate(windows, rng)

    def _joined(
        self, first: LabelledClip, second: LabelledClip, rng: np.random.Generator
    ) -> LabelledClip | None:
        text = self.targets.text
        prompt = first.numbers[: text.prompt_length]
        gap = np.zeros(rng.integers(_LONGEST_GAP), np.float32)
        waveform = np.concatenate([first.waveform, gap, second.waveform])
        numbers = first.numbers[:-1] + second.numbers[len(prompt) :]
        is_one_language = second.numbers[: len(prompt)] == prompt and text.start not in prompt[1:]
        fits = len(waveform) <= self.targets.longest and len(numbers) <= text.positions
        label = f"{first.label} {second.label}"
        return LabelledClip(waveform, label, numbers) if is_one_language and fits else None


class WhisperTuning(Transcribing):
    config: WhisperRunConfig
    model: Whisper

    def __init__(self, config: WhisperRunConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        held = WhisperConfig(**facts["model"]).with_settings(decoder_layerdrop=0.0)
        if config.encoder.dropout is not None:
            held = Whisper.with_dropout(held, config.encoder.dropout)
        language = config.task.language or facts.get("language") or held.generation.get("language")
        prompt = {"language": None if language == "auto" else language or "en"}
        held = held.with_generation({**held.generation, **prompt, "task": config.task.name})
        adapters = config.lora if config.lora.rank else None
        self.model = Whisper(held.model_copy(update={"adapters": adapters}))
        self.prepare_backbone()

    @classmethod
    def survey(cls, config: WhisperRunConfig, origin: Model | None) -> Facts:
        if origin is None:
            model = Whisper.rebuild(untrained_whisper(config.model), {})
        else:
            model = require_kind(origin, Whisper)
        model.listen_for(config.task.language, config.task.name)  # refuses what it cannot do
        facts = model.facts()
        if config.task.language is None:
            stated = open_transcribed(config.data, "train").label_values(*_LANGUAGE_COLUMNS)
            codes = {model.text.language_code(each) for each in stated if each}
            if codes:
                facts["language"] = codes.pop() if len(codes) == 1 else "auto"
            elif model.text.languages:
                spoken = model.language or "en"
                logger.info("The speech is taken to be in %r. task.language sets another.", spoken)
        return facts

    @property
    def backbone(self) -> Backbone:
        return self.model

    def targets(self) -> PromptedTexts:
        data, model = self.config.data, self.model
        return PromptedTexts(
            text_columns(data),
            min(data.longest_seconds, model.longest_clip / SAMPLE_RATE),
            model.text,
            model.language and model.text.language_code(model.language),
            _LANGUAGE_COLUMNS if self.config.task.language is None else (),
            model.task,
            data.normalize_text,
        )

    def data(self, split: Split) -> LabelledClips:
        corpus = open_transcribed(self.config.data, split)
        source = JoinedClips(corpus, self.targets(), self.config, split, self.span_masks)
        source.most_clips = self.config.task.clips_in_a_window if split == "train" else 1
        return source

    def counts(self, batch: ClipBatch) -> Mapping[str, float]:
        text = self.model.text
        lengths = (min(length, text.positions) for length in batch.target_lengths)
        return {"tokens": sum(length - text.prompt_length for length in lengths)}

    def forward(self, batch: ClipBatch, phase: str, step: Step) -> Loss:
        return self._loss(*self._hear(batch), batch)

    def decode(self, batch: ClipBatch) -> tuple[list[str], Loss]:
        (heard, tokens), text = self._hear(batch), self.model.text
        written = self.model.continuations(heard, tokens[:, : text.prompt_length])
        return [text.decode(each).strip() for each in written], self._loss(heard, tokens, batch)

    def _hear(self, batch: ClipBatch) -> tuple[Tensor, Tensor]:
        """The encoder's output, and the decoder's inputs."""
        model = self.model
        heard = model.run(batch.waveforms, None, batch.masked).output
        tokens = torch.where(batch.targets == IGNORED, model.text.end, batch.targets)
        if model.language is None and model.text.languages:
            tokens = model.with_languages(heard, tokens)
        return heard, tokens[:, : model.text.positions]

    def _loss(self, heard: Tensor, tokens: Tensor, batch: ClipBatch) -> Loss:
        """The prompt is not scored, so that the model can still tell languages and silence."""
        first = self.model.text.prompt_length
        states = self.model.decoder_states(heard, tokens[:, :-1])[:, first - 1 :]
        logits = self.model.network.proj_out(states).float()
        wanted = batch.targets[:, first : tokens.shape[1]]
        total = nn.functional.cross_entropy(
            logits.flatten(0, 1), wanted.flatten(), ignore_index=IGNORED, reduction="sum"
        )
        return {"cross_entropy": Term(total, per="tokens")}
