"""Whisper's words for excerpts of speech. What it skips or loops over is heard again."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.families.speech.models.transcribing.hotwords import Hotwords
from dalsegno.families.speech.models.transcribing.ngrams import words_in
from dalsegno.families.speech.models.transcribing.transcriber import Progress, Search
from dalsegno.families.speech.models.transcribing.voice import FRAME_SECONDS, Excerpt, is_speech
from dalsegno.families.speech.models.transcribing.whisper_search import BeamSearch, Found
from dalsegno.families.speech.models.transcript import Piece, Word, text_of, words_of
from dalsegno.families.speech.networks.alignment import first_frames
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE
from dalsegno.families.speech.networks.whisper_steps import DecoderSteps

if TYPE_CHECKING:
    from dalsegno.families.speech.models.whisper import Whisper

_HOTWORD_BONUS = 2.0
"""For each token. At 3.5, whisper-tiny makes more errors than with no hotwords."""
_HOTWORD_BEAMS = 4
_BATCH_BYTES = {"cpu": 300 << 20, "cuda": 4 << 30}
"""For the keys and values of a batch's windows."""
_LARGEST_BATCH = 16

# Whisper's own test for a window in which nobody speaks.
_SILENT_ABOVE = 0.6
_SURE_ABOVE = -1.0

_SKIPPED_SECONDS = 2.0
"""This much speech within one word, or after the last, means that words are missing."""
_FEWEST_SKIPPED_WORDS = 3
"""A slow word is often misheard without its sentence, so fewer do not replace it."""
_MOST_PASSES = 4
_QUIET = 1e-3
"""Of a word's highest power: 30 dB below it."""


class WhisperDecoder:
    def __init__(self, model: "Whisper", search: Search) -> None:
        if search.lm is not None:
            raise InputError(
                "Whisper takes no language model, as its decoder is one",
                remedy="Give its names and terms as hotwords, or use a CTC model.",
            )
        self._model, self._text, settings = model, model.text, model.network.config
        self._language = model.language and model.text.language_code(model.language)
        self._task = model.task
        self.size = self.longest = model.window_samples
        beams = search.beam or (_HOTWORD_BEAMS if search.hotwords else 1)
        positions = settings.max_source_positions + (beams - 1) * settings.max_target_positions
        window_bytes = 8 * settings.decoder_layers * positions * settings.d_model
        budget = _BATCH_BYTES.get(model.device.type, _BATCH_BYTES["cpu"])
        self.batch_size = min(max(budget // window_bytes, 1), _LARGEST_BATCH)
        forms = (form for term in search.hotwords for form in (term, term[:1].upper() + term[1:]))
        tokenizations = (tokens for form in forms for tokens in self._text.tokenizations(form))
        generation = model.config.generation
        special = range(self._text.end + 1, settings.vocab_size)
        suppressed = self._mask([*(generation.get("suppress_tokens") or []), *special])
        self._search = BeamSearch(
            beams,
            Hotwords(tokenizations, lambda token: self._text.decode([token]), _HOTWORD_BONUS),
            self._text.end,
            self._text.most_tokens - 1,
            suppressed,
            suppressed + self._mask(generation.get("begin_suppress_tokens") or []),
        )

    def decode(
        self, excerpts: Sequence[Excerpt], owners: Sequence[Progress], passes: int = _MOST_PASSES
    ) -> list[list[Word]]:
        texts, loops = self._words(excerpts, owners)
        if passes == 1 or self._task == "translate":  # whose words are not where they were spoken
            return texts
        gaps = [
            (row, first, end)
            for row, words in enumerate(texts)
            for first, end in _skipped(words, excerpts[row])
        ]
        for at in range(0, len(gaps), self.batch_size):
            batch = gaps[at : at + self.batch_size]
            parts = [excerpts[row].between(first, end) for row, first, end in batch]
            again = self.decode(parts, [owners[row] for row, *_ in batch], passes - 1)
            for (row, first, end), words in zip(batch, again, strict=True):
                is_new = loops[row] or not _repeats(words, texts[row])
                if is_new and len(words) >= _FEWEST_SKIPPED_WORDS:
                    texts[row] = _spliced(texts[row], words, first, end)
        return texts

    def _words(
        self, excerpts: Sequence[Excerpt], owners: Sequence[Progress]
    ) -> tuple[list[list[Word]], list[bool]]:
        """Each excerpt's words, and whether they ended in a loop."""
        model, text, beams = self._model, self._text, self._search.beams
        clips = [torch.from_numpy(each.samples).to(model.device) for each in excerpts]
        # One at a time, which suits a processor's caches, and keeps no layer's states.
        encoded = torch.cat([model.run(clip[None]).output for clip in clips])
        steps = DecoderSteps(model.network, encoded, beams, model.alignment_heads())
        opening = steps(torch.full((len(clips), beams), text.start, device=model.device))[:, 0]
        for owner, logits in zip(owners, opening, strict=True):  # its first speech decides
            owner.language = owner.language or self._language or self._likeliest_language(logits)
        prompts = [text.prompt(owner.language, self._task)[1:] for owner in owners]
        for column in torch.tensor(prompts, device=model.device).T:
            logits = steps(column[:, None].expand(-1, beams))
        results = self._search(steps, logits)
        texts = [
            [] if self._is_silence(found, first) else self._timed(found, excerpt.samples)
            for excerpt, found, first in zip(excerpts, results, opening, strict=True)
        ]
        return texts, [found.has_looped for found in results]

    def _likeliest_language(self, logits: Tensor) -> str:
        known = self._text.languages
        return list(known)[int(logits[list(known.values())].argmax())] if known else "en"

    def _is_silence(self, found: Found, opening: Tensor) -> bool:
        if not found.tokens or (no_speech := self._text.no_speech) is None:
            return not found.tokens
        is_unsure = np.mean(found.log_probabilities) < _SURE_ABOVE
        return bool(is_unsure and opening.softmax(0)[no_speech] > _SILENT_ABOVE)

    def _timed(self, found: Found, samples: np.ndarray) -> list[Word]:
        frames = first_frames(found.attention[..., : self._model.frames(len(samples))])
        times = [frame * self._model.hop / SAMPLE_RATE for frame in frames]
        pieces = (
            Piece(text, times[start], times[end], math.exp(min(found.log_probabilities[start:end])))
            for text, start, end in self._text.spans(found.tokens)
        )
        return _without_quiet_edges(words_of(pieces), samples)

    def _mask(self, tokens: Sequence[int]) -> Tensor:
        mask = torch.zeros(self._model.network.config.vocab_size, device=self._model.device)
        mask[[token for token in tokens if 0 <= token < len(mask)]] = -math.inf
        return mask


def _skipped(words: Sequence[Word], excerpt: Excerpt) -> Iterator[tuple[int, int]]:
    """The frames of each stretch that has more speech than its words account for."""
    spoken, frames = is_speech(excerpt.speech), len(excerpt.speech)
    spans = [(_frame(word.start), _frame(word.end)) for word in words]
    for first, end in [*spans, (spans[-1][1], frames)] if spans else []:
        # The whole excerpt would only give the same words again.
        if spoken[first:end].sum() * FRAME_SECONDS > _SKIPPED_SECONDS and end - first < frames:
            yield first, end


def _repeats(found: Sequence[Word], words: Sequence[Word]) -> bool:
    """Whether most of these were written already, so that only their times were wrong."""
    new, old = (set(pairwise(words_in(text_of(each)))) for each in (found, words))
    return 2 * len(new & old) > len(new)


def _spliced(words: Sequence[Word], found: Sequence[Word], first: int, end: int) -> list[Word]:
    """`found` counts from frame `first`, and replaces what lay between the two frames."""
    shift = first * FRAME_SECONDS
    before = [word for word in words if _frame(word.end) <= first]
    after = [word for word in words[len(before) :] if _frame(word.start) >= end]
    moved = [word._replace(start=word.start + shift, end=word.end + shift) for word in found]
    return [*before, *moved, *after]


def _frame(seconds: float) -> int:
    return round(seconds / FRAME_SECONDS)


def _without_quiet_edges(words: Sequence[Word], samples: np.ndarray) -> list[Word]:
    """An alignment gives every pause to a word beside it. This takes the pauses back out."""
    frames = samples[: len(samples) // HOP * HOP].reshape(-1, HOP)
    powers, per_second = np.square(frames, dtype=np.float64).mean(1), SAMPLE_RATE / HOP
    trimmed = []
    for word in words:
        first = round(word.start * per_second)
        own = powers[first : round(word.end * per_second)]
        if len(own):
            loud = first + np.flatnonzero(own >= _QUIET * own.max())
            word = word._replace(
                start=int(loud[0]) / per_second, end=int(loud[-1] + 1) / per_second
            )
        trimmed.append(word)
    return trimmed
