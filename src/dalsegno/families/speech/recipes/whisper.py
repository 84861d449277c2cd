"""Fine-tuning Whisper, wholly or through LoRA."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.columns import LANGUAGE_COLUMNS
from dalsegno.data.corpus import Corpus
from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.engine.environment import training_device
from dalsegno.engine.load.loading import require_kind
from dalsegno.families.speech.config.tuning import WhisperRunConfig
from dalsegno.families.speech.data.clips import IGNORED, ClipBatch
from dalsegno.families.speech.data.corpora import label_bytes, open_transcribed, text_columns
from dalsegno.families.speech.data.replay import Replay
from dalsegno.families.speech.data.whisper_targets import Label, Script, cross_entropy
from dalsegno.families.speech.data.windows import PromptedTexts, WindowBatch, Windows
from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.languages import detect_language
from dalsegno.families.speech.models.untrained import untrained_whisper
from dalsegno.families.speech.models.whisper import Whisper, WhisperConfig
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.recipes.segmenting import find_segments
from dalsegno.families.speech.recipes.transcribing import Transcribing, divergence, drift
from dalsegno.media.transcripts.normalization import is_turkish_corpus

logger = logging.getLogger(__name__)

_DIVERGENCE_WEIGHT = 0.1
_REPLAY_DIVERGENCE_WEIGHT = 0.5
_DRIFT_WEIGHT = 1.0
_RESTYLING_PASSES = 2
_REPLAYED_TOKENS = 32


class WhisperTuning(Transcribing):
    """The fact `spoken` is the language that was detected for the clips that state none."""

    config: WhisperRunConfig
    model: Whisper

    def __init__(self, config: WhisperRunConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        held = WhisperConfig(**facts["model"]).with_settings(decoder_layerdrop=0.0)
        if config.encoder.dropout is not None:
            held = Whisper.with_dropout(held, config.encoder.dropout)
        language = config.task.language or facts.get("language") or held.generation.get("language")
        prompt = {"language": None if language == "auto" else language, "task": config.task.name}
        held = held.with_generation({**held.generation, **prompt})
        held = held.model_copy(update={"adapters": config.lora if config.lora.rank else None})
        self.model = Whisper.rebuild(held, {}) if facts.get("has_start") else Whisper(held)
        if facts.get("has_start") and config.retain.strength:
            # Every step would push away each token that the transcripts do not have.
            self.model.network.proj_out.requires_grad_(False)
        self.prepare_backbone()

    @classmethod
    def survey(cls, config: WhisperRunConfig, origin: Model | None) -> Facts:
        if origin is None:
            model = Whisper.rebuild(untrained_whisper(config.model), {})
        else:
            model = require_kind(origin, Whisper)
        # This refuses what it cannot do.
        model.set_prompt(config.task.language, config.task.name, to_learn=True)
        columns = _text_columns(config)
        # A translation cannot be aligned with what is said.
        segments = find_segments(config, origin, columns) if model.task == "transcribe" else {}
        facts = {**model.facts(), "segments": segments, "has_start": origin is not None}
        corpus = open_transcribed(config.data, "train", columns, segments)
        if config.data.normalize_text:
            facts["turkish"] = is_turkish_corpus(corpus.label_values(*columns)) or None
        if config.task.language is not None or not model.text.languages:
            return facts
        codes: set[str | None] = set()
        codes.update(map(model.text.language_code, corpus.label_values(*LANGUAGE_COLUMNS)))
        unstated = corpus.where(label_bytes(corpus, LANGUAGE_COLUMNS) == 0, "with a language")
        if len(unstated) and origin is not None:
            model.to(training_device(config.train.device))
            codes.add(spoken := detect_language(model, unstated, columns))
            model.cpu()
            facts["spoken"] = spoken
            found = f"is {spoken!r}" if spoken else "varies, so it is detected for each clip"
            logger.info("Judging by a sample, the language %s. task.language states one.", found)
        # A start that was set to one language stays so only if the data agrees.
        if model.language and codes - {model.text.language_code(model.language)}:
            facts["language"] = "auto"
        return facts

    @property
    def backbone(self) -> Backbone:
        return self.model

    def targets(self) -> PromptedTexts:
        data, model = self.config.data, self.model
        return PromptedTexts(
            _text_columns(self.config),
            min(data.longest_seconds, model.longest_clip / SAMPLE_RATE),
            model.text,
            model.language and model.text.language_code(model.language),
            LANGUAGE_COLUMNS if self.config.task.language is None else (),
            model.task,
            data.normalize_text,
            turkish=self.facts.get("turkish"),
        )

    def retained_targets(self) -> PromptedTexts:
        own = self.targets()
        return replace(own, language=None, language_columns=LANGUAGE_COLUMNS, task="transcribe")

    def paired_keys(self) -> Mapping[str, str | None]:
        """Or else a gain could be no more than having been told the language or the task."""
        return {"task.name": self.config.task.name, "task.language": self.config.task.language}

    def training_clips(self, corpus: Corpus, replay: Replay | None) -> Windows:
        targets = self.targets()
        targets = replace(targets, language=targets.language or self.facts.get("spoken"))
        return Windows(corpus, targets, self.config, self.span_masks, replay)

    def forward(self, batch: WindowBatch, phase: str, step: Step) -> Loss:
        model, rows = self.model, len(batch.windows)
        restyles = bool(self.strength) and not self.config.data.normalize_text
        scripts = [Script(model.text, window, restyles=restyles) for window in batch.windows]
        thin = self.config.task.thin_padding
        encoded = model.encode_window(batch.waveforms, batch.masked, thin=thin)
        is_unknown = any(model.text.start in script.prompt[1:] for script in scripts)
        if self.start is not None and (self.strength or is_unknown):
            start = self.start.model
            by_start = start.encode_window(batch.waveforms, thin=thin)
        else:
            start, by_start = model, encoded.detach()
        if is_unknown:
            self._detect_languages(start, by_start[:rows], scripts)
        if not self.strength:
            own = self._log_probabilities(model, encoded, [each.tokens() for each in scripts])
            total = cross_entropy(own, self._labels(scripts), own.detach())
            return {"cross_entropy": Term(total, per="tokens")}

        theirs = self._restyle(start, by_start[:rows], scripts)
        replayed = self._write(start, by_start[rows:])
        own = self._log_probabilities(model, encoded, [s.tokens() for s in scripts] + replayed)
        own, *others = own.split([len(theirs), *map(len, replayed)])
        weight = _DIVERGENCE_WEIGHT * self.strength
        return {
            "cross_entropy": Term(cross_entropy(own, self._labels(scripts), theirs), per="tokens"),
            "kl": Term(divergence(own, theirs).sum(), weight, "tokens"),
            **self._distance_from_start(
                others, replayed, encoded[rows:], by_start[rows:], batch.replay_weight
            ),
        }

    def decode(self, model: Whisper, batch: ClipBatch) -> tuple[list[str], Loss, float]:
        text, first = self.model.text, self.model.text.prompt_length
        encoded = model.run(batch.waveforms).output
        tokens = torch.where(batch.targets == IGNORED, text.end, batch.targets)[:, : text.positions]
        if text.languages:
            tokens = model.with_languages(encoded, tokens)
        written = model.continuations(encoded, tokens[:, :first])
        wanted = batch.targets[:, first : tokens.shape[1]]
        is_scored = wanted != IGNORED
        states = model.decoder_states(encoded, tokens[:, :-1])[:, first - 1 :][is_scored]
        logits = model.network.proj_out(states).float()
        total = nn.functional.cross_entropy(logits, wanted[is_scored], reduction="sum")
        texts = [text.decode(each).strip() for each in written]
        return texts, {"cross_entropy": Term(total, per="tokens")}, len(logits)

    def _labels(self, scripts: Sequence[Script]) -> list[Label]:
        return [label for script in scripts for label in script.labels()]

    def _log_probabilities(
        self, model: Whisper, encoded: Tensor, rows: Sequence[Sequence[int]]
    ) -> Tensor:
        """(tokens of all rows, vocabulary), so that padding costs no logits."""
        tokens = pad_sequence([torch.tensor(row) for row in rows], True, self.model.text.end)
        states = model.decoder_states(encoded, tokens.to(encoded.device))
        real = torch.cat([each[: len(row)] for each, row in zip(states, rows, strict=True)])
        return model.network.proj_out(real).float().log_softmax(-1)

    def _detect_languages(self, model: Whisper, encoded: Tensor, scripts: Sequence[Script]) -> None:
        prompts = torch.tensor([script.prompt[:2] for script in scripts], device=encoded.device)
        for script, row in zip(scripts, model.with_languages(encoded, prompts), strict=True):
            script.prompt[1] = int(row[1])

    def _restyle(self, start: Whisper, encoded: Tensor, scripts: Sequence[Script]) -> Tensor:
        """The start's log probabilities for the scripts, once they have its case and marks."""
        scores: dict[int, Tensor] = {}
        changed = list(range(len(scripts)))
        for passes_left in range(_RESTYLING_PASSES, -1, -1):
            rows = [scripts[at].tokens() for at in changed]
            new = self._log_probabilities(start, encoded[changed], rows)
            scores.update(zip(changed, new.split(list(map(len, rows))), strict=True))
            changed = [at for at in changed if passes_left and scripts[at].restyle(scores[at])]
            if not changed:
                break
        return torch.cat(list(scores.values()))

    def _write(self, start: Whisper, encoded: Tensor) -> list[list[int]]:
        """The prompts and first tokens that the start gives to replayed windows."""
        if not len(encoded):
            return []
        text = self.model.text
        prompts = torch.tensor([text.prompt(None, "transcribe")] * len(encoded)).to(encoded.device)
        if text.languages:
            prompts = start.with_languages(encoded, prompts)
        written = start.continuations(encoded, prompts, most_tokens=_REPLAYED_TOKENS)
        return [prompt + own for prompt, own in zip(prompts.tolist(), written, strict=True)]

    def _distance_from_start(
        self,
        scores: Sequence[Tensor],
        rows: list[list[int]],
        encoded: Tensor,
        by_start: Tensor,
        weight: float,
    ) -> Loss:
        if not rows or self.start is None:
            return {}
        theirs = self._log_probabilities(self.start.model, by_start, rows)
        each_row = map(divergence, scores, theirs.split(list(map(len, rows))))
        # The first position is the language, which must not drown in the text.
        diverged = torch.stack([each[0] + each[1:].mean() for each in each_row]).sum()
        drifted, weight = drift([encoded], [by_start]), weight * self.strength
        return {
            "replay_kl": Term(diverged, _REPLAY_DIVERGENCE_WEIGHT * weight, "replays"),
            "replay_drift": Term(drifted, _DRIFT_WEIGHT * weight, "replays"),
        }


def _text_columns(config: WhisperRunConfig) -> tuple[str, ...]:
    """A corpus for translation often has the transcript too."""
    if config.task.name == "translate" and config.data.text_column is None:
        return ("translation", *text_columns(config.data))
    return text_columns(config.data)
