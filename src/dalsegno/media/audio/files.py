"""Audio files in and out. Waveforms are mono float32 arrays in [-1, 1]."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from dalsegno.errors import InputError
from dalsegno.media.audio.decoders import REMEDY, Decoder, open_audio
from dalsegno.storage import write_atomically

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aif", ".aiff", ".sph")

_BLOCK_FRAMES = 1 << 18
# The resampler's filter has died out within this distance.
_RESAMPLING_MARGIN_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class AudioInfo:
    frames: int
    """What the file really decodes to, which its header may not say."""
    rate: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def length(self, rate: int) -> int:
        """The number of samples after resampling to `rate`."""
        return (self.frames * rate + self.rate // 2) // self.rate


def inspect_audio(path: Path) -> AudioInfo:
    """Decode the whole file in bounded memory, so that damage anywhere in it shows now."""
    with open_audio(path) as file:
        frames = sum(len(block) for block in _blocks(file, path))
        return AudioInfo(frames, file.rate)


def stream_audio(path: Path, rate: int) -> Iterator[np.ndarray]:
    """The whole file at `rate`, in consecutive pieces of bounded size."""
    with open_audio(path) as file:
        if file.rate == rate:
            yield from _blocks(file, path)
            return
        resampler = soxr.ResampleStream(file.rate, rate, 1, dtype="float32")
        for block in _blocks(file, path):
            yield resampler.resample_chunk(block)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read_audio(path: Path, rate: int) -> np.ndarray:
    """The whole file at `rate`."""
    return np.concatenate(list(stream_audio(path, rate)))


def read_crop(path: Path, rate: int, start: int, length: int) -> np.ndarray:
    """Exactly `length` samples from sample `start`, both at `rate`, with zeros past the end.

    The same arguments always give the same samples. For lossy formats they differ slightly from a
    slice of `read_audio`, because those decoders start afresh at the offset.
    """
    with open_audio(path) as file:
        native = file.rate
        margin = 0 if native == rate else round(_RESAMPLING_MARGIN_SECONDS * rate)
        # Begin at an instant that has a sample at both rates, so that the phase is exact.
        period = rate // math.gcd(rate, native)
        first = max(start - margin, 0) // period * period
        file.seek(first * native // rate)
        frames = math.ceil((start + length + margin - first) * native / rate)
        waveform = _mono(file.read(frames))
    crop = resample(waveform, native, rate)[start - first :][:length]
    return np.pad(crop, (0, length - len(crop)))


def resample(waveform: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return waveform if rate == new_rate else soxr.resample(waveform, rate, new_rate)


def write_audio(path: Path, waveform: np.ndarray, rate: int) -> None:
    """Write in the format that the extension names; WAV and FLAC get 16 bits."""
    file_format = path.suffix.removeprefix(".").upper()
    if file_format not in soundfile.available_formats():
        raise InputError(
            "its extension names no audio format", path=path, remedy="End it in .wav or .flac."
        )
    encoded = io.BytesIO()
    soundfile.write(encoded, np.clip(waveform, -1, 1), rate, format=file_format)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, encoded.getvalue())


def _blocks(file: Decoder, path: Path) -> Iterator[np.ndarray]:
    is_empty = True
    while len(block := file.read(_BLOCK_FRAMES)):
        if not np.isfinite(block).all():
            raise InputError("it holds NaN or infinite samples", path=path, remedy=REMEDY)
        is_empty = False
        yield _mono(block)
    if is_empty:
        raise InputError("it holds no samples", path=path, remedy=REMEDY)


def _mono(frames: np.ndarray) -> np.ndarray:
    return frames[:, 0] if frames.shape[1] == 1 else frames.mean(axis=1)
