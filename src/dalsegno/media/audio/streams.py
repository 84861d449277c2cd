"""Long signals as streams of pieces, so that memory does not grow with their length."""

import numbers
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soxr

from dalsegno.errors import InputError
from dalsegno.media.audio.files import AudioInfo, inspect_audio, resample, stream_audio

Audio = str | os.PathLike[str] | np.ndarray
"""An audio file, or mono samples in [-1, 1]."""

_MOST_CHANNELS = 8


class OpenAudio(NamedTuple):
    original: AudioInfo
    pieces: Iterator[np.ndarray]
    """Its samples at the model's rate: at least one."""


class Window(NamedTuple):
    values: np.ndarray
    before: int
    """How many rows at the start are only context."""
    after: int


def windows(pieces: Iterable[np.ndarray], size: int, context: int = 0) -> Iterator[Window]:
    """Consecutive windows of `size` rows, with up to `context` more on each side.

    They are the same however the stream is cut into pieces, and so is all that is computed from
    them. The last window has no context after it, and may be up to `context` rows longer.
    """
    held: np.ndarray | None = None
    before = 0
    for piece in pieces:
        held = piece if held is None else np.concatenate([held, piece])
        while len(held) > before + size + context:
            yield Window(held[: before + size + context].copy(), before, context)
            kept = min(before + size, context)
            held, before = held[before + size - kept :], kept
    if held is not None and len(held) > before:
        yield Window(held.copy(), before, 0)


def clips_of_batch(audio: Any) -> list[Audio] | None:
    """None if it is one clip. A narrow array is more likely (samples, channels) than a batch."""
    if isinstance(audio, list | tuple) and not isinstance(audio, OpenAudio):
        return list(audio) if audio and not isinstance(audio[0], numbers.Number) else None
    shape: tuple[int, ...] = getattr(audio, "shape", ())
    return list(audio) if len(shape) == 2 and shape[1] > _MOST_CHANNELS else None


def open_audio(audio: Any, given_rate: int | None, rate: int) -> OpenAudio:
    if isinstance(audio, OpenAudio):
        info, pieces = audio
    elif isinstance(audio, str | os.PathLike):
        info = inspect_audio(Path(audio))
        pieces = stream_audio(Path(audio), rate)
    else:
        samples = as_waveform(audio, shortest=1)
        info = AudioInfo(len(samples), given_rate or rate)
        pieces = iter([resample(samples.copy(), info.rate, rate)])
    return OpenAudio(info, exactly(pieces, max(info.length(rate), 1)))


def as_waveform(audio: Any, shortest: int = 0) -> np.ndarray:
    samples = np.asarray(audio)
    is_waveform = samples.ndim == 1 and samples.size >= shortest and samples.dtype.kind == "f"
    if not is_waveform or not np.isfinite(samples).all():
        raise InputError(
            f"an array of {samples.dtype} with shape {samples.shape} is no waveform",
            remedy="Pass a file, or one channel of finite floats in [-1, 1].",
        )
    return samples.astype(np.float32, copy=False)


def exactly(pieces: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """The samples cut, or extended with zeros, to `length`."""
    for piece in pieces:
        yield piece[:length]
        length -= min(len(piece), length)
    yield np.zeros(length, np.float32)


def resampled(pieces: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    resampler = resampler_between(rate, new_rate)
    for piece in pieces:
        yield resampler(piece, False)
    yield resampler(np.zeros(0, np.float32), True)


def resampler_between(rate: int, new_rate: int) -> Callable[[np.ndarray, bool], np.ndarray]:
    """(a piece, whether it is the last) -> the samples that are ready."""
    if rate == new_rate:
        return lambda piece, is_last: piece
    return soxr.ResampleStream(rate, new_rate, 1, dtype="float32").resample_chunk
