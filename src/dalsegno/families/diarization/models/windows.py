"""Slides a window over audio of any length, holding only a batch of it at a time."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.audio import Recording
from dalsegno.engine.export import OnnxGraph
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.networks.frames import Frames
from dalsegno.media.audio.files import resample, stream_audio
from dalsegno.media.audio.streams import as_waveform

AudioInput = str | os.PathLike[str] | Recording | np.ndarray
"""A file, an item of a corpus, or a mono waveform."""

BATCH_SECONDS = 80


class Windows(NamedTuple):
    """Windows of `length` samples, `hops` to a window. The last is padded with zeros."""

    length: int
    frames: Frames
    hops: int = 10

    @property
    def hop(self) -> int:
        return self.length // self.hops

    def batches(
        self, audio: AudioInput, seconds: int = BATCH_SECONDS
    ) -> Iterator[tuple[np.ndarray, int]]:
        """(windows, length) at a time, and how many samples the audio has had so far."""
        batch_size = max(seconds * RATE // self.length, 1)
        needed = self.length + (batch_size - 1) * self.hop
        pending, samples = np.zeros(0, np.float32), 0
        for block in blocks_of(audio):
            pending, samples = np.concatenate([pending, block]), samples + len(block)
            while len(pending) > needed:
                yield self._cut(pending[:needed]), samples
                pending = pending[batch_size * self.hop :]
        hops = -(-max(len(pending) - self.length, 0) // self.hop)
        yield self._cut(np.pad(pending, (0, self.length + hops * self.hop - len(pending)))), samples

    def add_up(self, values: np.ndarray) -> np.ndarray:
        """(windows, frames, ...) -> the sum over the windows at each frame of the recording."""
        offsets = self.offsets(len(values))
        total = np.zeros((offsets[-1] + values.shape[1], *values.shape[2:]), np.float32)
        for offset, window in zip(offsets, values, strict=True):
            total[offset : offset + len(window)] += window
        return total

    def offsets(self, count: int) -> list[int]:
        """The recording's frame at which each window begins."""
        return [round(index * self.hop / self.frames.step) for index in range(count)]

    def _cut(self, samples: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(samples, self.length)[:: self.hop].copy()


def read_whole(audio: AudioInput) -> np.ndarray:
    return np.concatenate(list(blocks_of(audio)))


def at_our_rate(audio: AudioInput, rate: int) -> AudioInput:
    """A file states its own rate."""
    if rate == RATE or isinstance(audio, str | os.PathLike | Recording):
        return audio
    return resample(as_waveform(audio, shortest=1), rate, RATE)


def blocks_of(audio: AudioInput) -> Iterator[np.ndarray]:
    if isinstance(audio, str | os.PathLike):
        yield from stream_audio(Path(audio), RATE)
    elif isinstance(audio, Recording):
        yield from audio.stream(RATE)
    else:
        yield as_waveform(audio, shortest=1)


def waveform_graph(function: Callable[[Tensor], Any], *outputs: str, **metadata: Any) -> OnnxGraph:
    """For the export of a network that takes (batch, samples)."""
    return OnnxGraph(
        function=function,
        inputs={"waveform": ("batch", "samples")},
        outputs=outputs,
        example=lambda batch, length: [0.1 * torch.randn(batch, length)],
        lengths=(5 * RATE, 12_003, 71_777),
        metadata={"sample_rate": RATE, **metadata},
    )
