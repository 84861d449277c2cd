"""Transcription by CTC."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self

import torch
from torch import Tensor, nn

from dalsegno.data.corpus import Corpus
from dalsegno.engine.contract.loss import Loss, Term
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.contract.step import Step
from dalsegno.families.speech.config.tuning import CtcRunConfig
from dalsegno.families.speech.data.clips import ClipBatch
from dalsegno.families.speech.data.corpora import open_transcribed, text_columns
from dalsegno.families.speech.data.ctc_targets import (
    CtcBatch,
    CtcTargets,
    JoinedClips,
    choose_vocabulary,
    style_classes,
)
from dalsegno.families.speech.data.replay import Replay
from dalsegno.families.speech.data.vocabulary import tidy
from dalsegno.families.speech.models.ctc import CtcConfig, CtcRecognizer
from dalsegno.families.speech.models.transcript import text_of
from dalsegno.families.speech.recipes.segmenting import find_segments
from dalsegno.families.speech.recipes.transcribing import Transcribing, divergence, drift
from dalsegno.families.speech.recipes.tuning import starting_encoder
from dalsegno.media.transcripts.normalization import is_turkish_corpus, normalized
from dalsegno.media.transcripts.style import has_case, has_punctuation
from dalsegno.nn.framing import Encoded
from dalsegno.nn.frozen import FrozenLayer
from dalsegno.nn.layer_drop import LayerDrop

_DIVERGENCE_WEIGHT = 0.7
_DRIFT_WEIGHT = 1.5


@dataclass(frozen=True)
class _KnownOutputs(LayerDrop):
    """Skips the layers whose outputs are at hand."""

    outputs: Mapping[nn.Module, Tensor] = field(default_factory=dict)

    def __call__(self, layer: nn.Module, x: Tensor, call: Callable[[Tensor], Tensor]) -> Tensor:
        return self.outputs[layer] if layer in self.outputs else call(x)


class Ctc(Transcribing):
    config: CtcRunConfig
    model: CtcRecognizer

    def __init__(self, config: CtcRunConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        layout = self.with_dropout(CtcConfig(**facts["model"]))
        is_filled = facts.get("has_start")
        self.model = CtcRecognizer.rebuild(layout, {}) if is_filled else CtcRecognizer(layout)
        self.prepare_backbone()
        # The start's too, so that the two differ only by what is learned.
        models = [self.model] if self.start is None else [self.model, self.start.model]
        blocks = nn.ModuleList(block for each in models for block in each.backbone.layers())
        self._frozen = [each for each in blocks.modules() if isinstance(each, FrozenLayer)]

    def train(self, mode: bool = True) -> Self:
        for layer in self._frozen:
            layer.in_int8 = mode and self.config.train.precision == "auto"
        return super().train(mode)

    @classmethod
    def survey(cls, config: CtcRunConfig, origin: Model | None) -> Facts:
        encoder, columns = starting_encoder(origin, config), text_columns(config.data)
        segments = find_segments(config, origin, columns)
        texts = open_transcribed(config.data, "train", columns, segments).label_values(*columns)
        turkish = is_turkish_corpus(texts) or None
        plain = partial(normalized, turkish=turkish) if config.data.normalize_text else tidy
        texts = list(map(plain, texts))
        start = origin.config.vocabulary if isinstance(origin, CtcRecognizer) else None
        vocabulary = choose_vocabulary(texts, start)
        return {
            "model": CtcConfig(encoder=encoder, vocabulary=vocabulary).model_dump(mode="json"),
            "segments": segments,
            "turkish": turkish,
            "has_start": start is not None and vocabulary.extends(start),
        }

    def targets(self) -> CtcTargets:
        data, model = self.config.data, self.model
        return CtcTargets(
            text_columns(data),
            data.longest_seconds,
            model.config.vocabulary,
            model.framing,
            data.normalize_text,
            turkish=self.facts.get("turkish"),
        )

    def training_clips(self, corpus: Corpus, replay: Replay | None) -> JoinedClips:
        targets = self.targets()
        usable = targets.without_unwritable(corpus)
        return JoinedClips(usable, targets, self.config, self.span_masks, replay)

    def forward(self, batch: CtcBatch, phase: str, step: Step) -> Loss:
        clips, replayed = batch.clips, batch.replayed
        if replayed is None:
            output = self.model.run(clips.waveforms, clips.lengths, clips.masked).output
            return self._loss(self._log_probabilities(self.model, output), clips)
        output, encoded = self._run_both(clips, replayed)
        loss = self._loss(self._log_probabilities(self.model, output), clips)
        weight = self.strength * batch.replay_weight
        return {**loss, **self._distance_from_start(replayed, encoded, weight)}

    def decode(self, model: CtcRecognizer, batch: ClipBatch) -> tuple[list[str], Loss, float]:
        scores = self._log_probabilities(model, model.run(batch.waveforms, batch.lengths).output)
        paths = zip(scores.argmax(-1).tolist(), batch.lengths, strict=True)
        words = [model.words_on_path(path[: model.frames(length)]) for path, length in paths]
        return list(map(text_of, words)), self._loss(scores, batch), sum(batch.target_lengths)

    def _run_both(self, clips: ClipBatch, replayed: Tensor) -> tuple[Tensor, Encoded]:
        """The output for the clips, and all states for what is replayed."""
        model, rows, samples = self.model, len(clips.lengths), replayed.shape[1]
        padding = samples - clips.waveforms.shape[1]
        # Sharded processes must all make the same number of passes.
        if padding and self.config.train.strategy != "fsdp":
            output = model.run(clips.waveforms, clips.lengths, clips.masked).output
            return output, model.run(replayed, [samples] * len(replayed))
        waveforms = torch.cat([nn.functional.pad(clips.waveforms, (0, padding)), replayed])
        if (masked := clips.masked) is not None:
            frames = model.frames(samples) - masked.shape[1]
            masked = nn.functional.pad(masked, (0, frames, 0, len(replayed)))
        both = model.run(waveforms, [*clips.lengths, *[samples] * len(replayed)], masked)
        return both.output[:rows], Encoded([x[rows:] for x in both.states], both.output[rows:])

    def _distance_from_start(self, replayed: Tensor, encoded: Encoded, weight: float) -> Loss:
        assert self.start is not None
        start, lengths = self.start.model, [replayed.shape[1]] * len(replayed)
        # Up to the first trained layer, both models compute the same.
        pairs = zip(start.backbone.layers(), encoded.states[1:-1], strict=False)
        known = {layer: state for layer, state in pairs if not state.requires_grad}
        start.backbone.layer_drop = _KnownOutputs(outputs=known)
        try:
            theirs = start.run(replayed, lengths)
        finally:
            start.backbone.layer_drop = LayerDrop()
        frames = start.frames(lengths[0])
        diverged = divergence(
            self._log_probabilities(self.model, encoded.output[:, :frames]),
            self._log_probabilities(start, theirs.output[:, :frames]),
        )
        drifted = drift(encoded.states[len(known) + 1 :], theirs.states[len(known) + 1 :])
        return {
            "replay_kl": Term(diverged.mean(1).sum(), _DIVERGENCE_WEIGHT * weight, "replays"),
            "replay_drift": Term(drifted, _DRIFT_WEIGHT * weight, "replays"),
        }

    def _log_probabilities(self, model: CtcRecognizer, output: Tensor) -> Tensor:
        return model.head(output).float().log_softmax(-1)

    def _loss(self, log_probabilities: Tensor, batch: ClipBatch) -> Loss:
        frames = [self.model.frames(length) for length in batch.lengths]
        # On the host: CUDA's backward pass is not deterministic.
        scores, targets = (
            log_probabilities[:, : max(frames)].cpu(),
            batch.targets.cpu().clamp(min=0),
        )
        if (classes := self._style_classes) is not None:
            is_plain = [not (has_case(each) or has_punctuation(each)) for each in batch.labels]
            plain = torch.tensor(is_plain)[:, None]
            merged = torch.zeros_like(scores).index_add(2, classes, scores.exp())
            scores = torch.where(plain[..., None], merged.clamp(min=1e-30).log(), scores)
            targets = torch.where(
                plain & (classes[targets] != self.model.blank), classes[targets], targets
            )
        lengths = torch.tensor(batch.target_lengths)
        surprise = partial(
            nn.functional.ctc_loss,
            scores.transpose(0, 1),
            input_lengths=torch.tensor(frames),
            blank=self.model.blank,
            reduction="none",
            zero_infinity=True,  # a held-out transcript may be too long for its audio
        )
        losses, vocabulary = surprise(targets, target_lengths=lengths), self.model.config.vocabulary
        if self.strength and not vocabulary.has_subwords and (space := vocabulary.spell(" ")):
            # wav2vec 2.0 ends the last word with a space too. Forbidding that unteaches all spaces.
            closed = nn.functional.pad(targets, (0, 1)).scatter(1, lengths[:, None], space[0])
            others = surprise(closed, target_lengths=lengths + 1)
            is_real = torch.arange(1, closed.shape[1]) <= lengths[:, None]
            repeats = ((closed[:, 1:] == closed[:, :-1]) & is_real).sum(1)
            is_too_long = lengths + 1 + repeats > torch.tensor(frames)
            losses = -torch.logaddexp(-losses, -others.masked_fill(is_too_long, torch.inf))
        return {"ctc": Term(losses.sum().to(log_probabilities.device), per="tokens")}

    @cached_property
    def _style_classes(self) -> Tensor | None:
        """If the start writes case or punctuation, which a plain transcript must not unteach."""
        classes = style_classes(self.model.config.vocabulary)
        is_kept = self.strength and not self.config.data.normalize_text
        return torch.tensor(classes) if is_kept and len(set(classes)) < len(classes) else None
