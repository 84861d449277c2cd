"""Whisper's training windows. Most hold one clip, and some several, or silence, or babble."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.item import Item
from dalsegno.families.speech.config.tuning import WhisperRunConfig
from dalsegno.families.speech.data.clips import ClipBatch, LabelledClip, Targets, batch_of_clips
from dalsegno.families.speech.data.replay import ReplayingClips
from dalsegno.families.speech.data.whisper_targets import Segment, Window
from dalsegno.families.speech.data.whisper_text import WhisperText
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.transcripts.normalization import normalized

_LONGEST_GAP = SAMPLE_RATE * 3 // 8
_JOINED_PROBABILITY = 0.25
_REPLAYED_RATIO = 0.15
_SHORTEST_ADDED = 3 * SAMPLE_RATE
_LONGEST_WORD = SAMPLE_RATE * 3 // 2
_WEIGHT_BESIDE_WORDS = 1.6
"""Of the replay. Single words rehearse nothing of sentences."""
_NOISE_DECIBELS = (-80, -30)


@dataclass(frozen=True)
class PromptedTexts(Targets):
    """A clip's target ids are the prompt, the text and the closing token."""

    text: WhisperText
    language: str | None
    language_columns: tuple[str, ...]
    task: str
    normalizes: bool

    def target_ids(self, item: Item) -> list[int]:
        stated = item.label(*self.language_columns)
        language = self.text.language_code(stated) if stated else self.language
        return [
            *self.text.prompt(language, self.task),
            *self.text.encode(self.written(self.label(item))),
            self.text.end,
        ]

    def written(self, transcript: str) -> str:
        return normalized(transcript, turkish=self.turkish) if self.normalizes else transcript

    def learned(self, item: Item) -> str:
        return self.written(self.label(item))

    def fault(self, target_ids: Sequence[int], samples: int) -> str | None:
        if (fault := super().fault(target_ids, samples)) is not None:
            return fault
        if len(target_ids) > self.text.positions:
            return "a transcript too long for the decoder"
        return None

    def suspects(self, label_bytes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        return super().suspects(label_bytes, seconds) | (label_bytes + 2 > self.text.most_tokens)

    def column_groups(self) -> list[tuple[str, ...]]:
        return list(filter(None, [self.columns, self.language_columns]))


class WindowBatch(NamedTuple):
    waveforms: Tensor
    """(rows, samples). The rows after those of `windows` are replayed."""
    windows: list[Window]
    masked: Tensor | None
    counts: dict[str, float]
    unjoined: ClipBatch
    replay_weight: float


class Windows(ReplayingClips):
    targets: PromptedTexts
    config: WhisperRunConfig

    def collate(self, examples: list[LabelledClip], rng: np.random.Generator) -> WindowBatch:  # type: ignore[override]
        task, text = self.config.task, self.targets.text
        unjoined, examples = batch_of_clips(examples), self.played(examples, rng)
        filled = [self._window(group, rng) for group in self._groups(examples, rng)]
        waveforms, windows = map(list, zip(*filled, strict=True))
        samples = max(*map(len, waveforms), min(_SHORTEST_ADDED, self.targets.longest))
        for _ in range(int(task.silence_share * len(filled) + rng.random())):
            waveforms.append(_room_noise(samples, rng))
            windows.append(Window(windows[0].prompt, [], is_timed=False))
        if self.replay is not None:
            clips = [each.waveform for each in examples]
            waveforms += self.replay(clips, _REPLAYED_RATIO * len(filled), samples, rng)
        rows, masked = list(map(torch.from_numpy, waveforms)), None
        if self.masks is not None:
            masked = pad_sequence([self.masks(row, rng)[1] for row in rows], batch_first=True)
            masked[len(windows) :] = False
        # Case and punctuation are not known yet, and capitals would take more tokens.
        tokens = sum(len(text.encode(each.label.lower())) + 1 for each in examples)
        counts = {"tokens": float(tokens), "replays": float(len(rows) - len(windows))}
        weight = _WEIGHT_BESIDE_WORDS if max(unjoined.lengths) <= _LONGEST_WORD else 1.0
        padded = pad_sequence(rows, batch_first=True)
        return WindowBatch(padded, windows, masked, counts, unjoined, weight)

    def _groups(
        self, clips: Sequence[LabelledClip], rng: np.random.Generator
    ) -> list[list[LabelledClip]]:
        """Of like lengths, as every window of a batch costs as much as its longest."""
        groups, room = list[list[LabelledClip]](), 1
        if rng.random() < _JOINED_PROBABILITY:
            fitting = max(self.targets.longest // max(len(clip.waveform) for clip in clips), 1)
            windows = math.ceil(len(clips) / min(fitting, self.config.task.clips_in_a_window))
            room = math.ceil(len(clips) / windows)
        for clip in clips:
            if groups and len(groups[-1]) < room and self._can_share([*groups[-1], clip]):
                groups[-1].append(clip)
            else:
                groups.append([clip])
        return groups

    def _can_share(self, clips: Sequence[LabelledClip]) -> bool:
        """Clips of an unknown language stay alone, so that each is detected."""
        text = self.targets.text
        prompts = {tuple(clip.target_ids[: text.prompt_length]) for clip in clips}
        return (
            len(prompts) == 1
            and text.start not in prompts.pop()[1:]
            and sum(len(clip.waveform) for clip in clips) <= self.targets.longest
            and sum(len(clip.target_ids) for clip in clips) <= text.positions * 3 // 4
        )

    def _window(
        self, clips: Sequence[LabelledClip], rng: np.random.Generator
    ) -> tuple[np.ndarray, Window]:
        parts: list[np.ndarray] = []
        text, segments, at = self.targets.text, [], 0
        spare = max(self.targets.longest - sum(len(clip.waveform) for clip in clips), 0)
        longest_gap = min(_LONGEST_GAP, spare // len(clips))
        for clip in clips:
            gap = int(rng.integers(longest_gap + 1)) if parts else 0
            parts.append(np.pad(clip.waveform, (gap, 0)))
            start, at = at + gap, at + len(parts[-1])
            written = self.targets.written(clip.label)
            segments.append(Segment(written, start / SAMPLE_RATE, at / SAMPLE_RATE))
        is_timed = text.has_timestamps and rng.random() < self.config.task.timestamp_share
        window = Window(clips[0].target_ids[: text.prompt_length], segments, is_timed)
        return np.concatenate(parts)[: self.targets.longest], window


def _room_noise(longest: int, rng: np.random.Generator) -> np.ndarray:
    """Digital silence, or noise of any colour from white to brown."""
    samples = int(rng.integers(longest // 10, longest + 1))
    if rng.random() < 0.25:
        return np.zeros(samples, np.float32)
    spectrum = np.fft.rfft(rng.standard_normal(longest))
    spectrum /= np.arange(100, 100 + len(spectrum)) ** rng.random()
    noise = np.fft.irfft(spectrum)[:samples]
    return (noise / noise.std() * 10 ** (rng.uniform(*_NOISE_DECIBELS) / 20)).astype(np.float32)
