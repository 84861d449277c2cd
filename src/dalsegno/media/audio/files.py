"""Audio files in and out. Waveforms are mono float32 arrays in [-1, 1].

Where a function takes `channel`, it counts from 0, and None mixes all channels.
"""

import hashlib
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile
import soxr

from dalsegno.errors import InputError
from dalsegno.media.audio.decoders import Decoder, open_audio
from dalsegno.media.audio.ffmpeg import REMEDY
from dalsegno.media.opening import Readable, name_of
from dalsegno.storage import write_atomically

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aif", ".aiff", ".sph"),
    *(".3gp", ".aac", ".ac3", ".aifc", ".amr", ".ape", ".au", ".caf", ".m4b", ".mka", ".mkv"),
    *(".mov", ".mp2", ".mp4", ".rf64", ".shn", ".tta", ".w64", ".wave", ".webm", ".wma", ".wv"),
    *(".3gpp", ".asf", ".bwf", ".eac3", ".m4v", ".mpga", ".ogv", ".snd", ".spx", ".weba", ".wmv"),
    *(".avi", ".m2ts", ".mts", ".ts"),
)

_BLOCK_FRAMES = 1 << 18
# The resampler's filter has died out within this distance.
_RESAMPLING_MARGIN_SECONDS = 0.05
# Mixes and lossy codecs overshoot 1 a little. Integers that were saved as floats go far past this.
_HIGHEST_PEAK = 16
# What a lossy format states may be this much more than it decodes to.
_PADDING_SECONDS = 0.5
# Unrelated channels add up to the sum of their energies, and like ones to more.
_CANCELLED_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class AudioInfo:
    frames: int
    """What the file really decodes to, which its header may not say."""
    rate: int
    channels: int = field(default=1, compare=False)
    warning: str | None = field(default=None, compare=False)
    decoded: str | None = field(default=None, compare=False)
    """A digest of the samples, which is the same for a WAV file and its FLAC copy."""

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def length(self, rate: int) -> int:
        """The number of samples after resampling to `rate`."""
        return (self.frames * rate + self.rate // 2) // self.rate


def inspect_audio(source: Readable, *, channel: int | None = None) -> AudioInfo:
    """Decode the whole file in bounded memory, so that damage anywhere in it shows now."""
    with open_audio(source) as decoder:
        mono = _Mono(decoder, name_of(source), channel)
        frames, digest = 0, hashlib.sha256()
        for block in mono.blocks():
            frames += len(block)
            digest.update(block.tobytes())
        warning = None
        if decoder.tracks > 1:
            warning = f"it has {decoder.tracks} sound tracks, and only the first is read."
        elif (lost := (decoder.stated_frames() - frames) / decoder.rate) > _PADDING_SECONDS:
            warning = f"it is damaged: {lost:.1f} s of its sound cannot be decoded."
        return AudioInfo(frames, decoder.rate, decoder.channels, warning, digest.hexdigest()[:32])


def audio_header(source: Readable) -> AudioInfo:
    """The length without decoding. For a lossy format it may be off by a few packets."""
    with open_audio(source) as decoder:
        if not (frames := decoder.stated_frames()):
            raise InputError("it holds no samples", path=name_of(source), remedy=REMEDY)
        return AudioInfo(frames, decoder.rate, decoder.channels)


def stream_audio(
    source: Readable, rate: int, *, channel: int | None = None
) -> Iterator[np.ndarray]:
    """The whole file at `rate`, in consecutive pieces of bounded size."""
    with _open_mono(source, channel) as mono:
        if mono.decoder.rate == rate:
            yield from mono.blocks()
            return
        resampler = soxr.ResampleStream(mono.decoder.rate, rate, 1, dtype="float32")
        for block in mono.blocks():
            yield resampler.resample_chunk(block)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read_audio(source: Readable, rate: int, *, channel: int | None = None) -> np.ndarray:
    """The whole file at `rate`."""
    return np.concatenate(list(stream_audio(source, rate, channel=channel)))


def read_crop(
    source: Readable, rate: int, start: int, length: int, *, channel: int | None = None
) -> np.ndarray:
    """Exactly `length` samples from sample `start`, both at `rate`, with zeros past the end.

    The same arguments always give the same samples. For lossy formats they differ slightly from a
    slice of `read_audio`, because those decoders start afresh at the offset.
    """
    with _open_mono(source, channel) as mono:
        native = mono.decoder.rate
        margin = 0 if native == rate else round(_RESAMPLING_MARGIN_SECONDS * rate)
        # Begin at an instant that has a sample at both rates, so that the phase is exact.
        period = rate // math.gcd(rate, native)
        first = max(start - margin, 0) // period * period
        mono.seek(first * native // rate)
        waveform = mono.read(math.ceil((start + length + margin - first) * native / rate))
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


class _Mono:
    """One channel of a decoder, or the mix of all. It refuses samples that cannot be sound."""

    def __init__(self, decoder: Decoder, name: str, channel: int | None) -> None:
        if channel is not None and not 0 <= channel < decoder.channels:
            raise InputError(
                f"it has no channel {channel}: its last is {decoder.channels - 1}",
                path=name,
                remedy="Count channels from 0.",
            )
        self.decoder, self._name = decoder, name
        self._channel = 0 if decoder.channels == 1 else channel

    def seek(self, frame: int) -> None:
        for position in range(self.decoder.seek(frame), frame, _BLOCK_FRAMES):
            if not len(self.decoder.read(min(_BLOCK_FRAMES, frame - position))):
                break

    def blocks(self) -> Iterator[np.ndarray]:
        is_empty = True
        while len(block := self.read(_BLOCK_FRAMES)):
            is_empty = False
            yield block
        if is_empty:
            raise InputError("it holds no samples", path=self._name, remedy=REMEDY)

    def read(self, frames: int) -> np.ndarray:
        block = self.decoder.read(frames)  # (frames, channels)
        peak = max(block.max(initial=0), -block.min(initial=0))
        if not np.isfinite(peak):
            raise InputError("it holds NaN or infinite samples", path=self._name, remedy=REMEDY)
        if peak > _HIGHEST_PEAK:
            raise InputError(
                f"its samples reach {peak:.0f}, where sound lies between -1 and 1",
                path=self._name,
                remedy="Scale it: 16-bit values that were saved as floats need dividing by 32768.",
            )
        if self._channel is not None:
            return block[:, self._channel]
        if self.decoder.weights is not None:
            return (block * self.decoder.weights).sum(axis=1)
        mix = block.mean(axis=1)
        added = np.square(mix).sum() * self.decoder.channels**2
        # As where a cable was wired the wrong way round. The mix would be all but silent.
        return block[:, 0] if added < _CANCELLED_SHARE * np.square(block).sum() else mix


@contextmanager
def _open_mono(source: Readable, channel: int | None) -> Iterator[_Mono]:
    with open_audio(source) as decoder:
        yield _Mono(decoder, name_of(source), channel)
