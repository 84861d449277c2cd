"""The signal processing behind the transforms."""

import numpy as np
import scipy  # its subpackages load when first used, and `signal` takes a second
import soxr

_SILENCE = 1e-8
_VOCODER_FRAME_SECONDS = 0.032
_DECAY_TO_60_DB = np.log(1000)


def rms(waveform: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(waveform))))


def amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def add_at_ratio(waveform: np.ndarray, other: np.ndarray, decibels: float) -> np.ndarray:
    """The sum, with `other` scaled to lie this far below `waveform`."""
    return waveform + other * (rms(waveform) / amplitude(decibels) / max(rms(other), _SILENCE))


def coloured_noise(length: int, decay: float, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Power falls as frequency ** -decay above 50 Hz: 0 is white, 1 pink and 2 brown."""
    size = scipy.fft.next_fast_len(length, real=True)
    hertz = np.maximum(scipy.fft.rfftfreq(size, 1 / rate), 50).astype(np.float32)
    white = rng.standard_normal(2 * len(hertz), dtype=np.float32).view(np.complex64)
    return scipy.fft.irfft(white * hertz ** np.float32(-decay / 2), size)[:length]


def synthetic_room(
    decay_seconds: float, direct_decibels: float, rate: int, rng: np.random.Generator
) -> np.ndarray:
    """An impulse, then noise that loses 60 dB in `decay_seconds`."""
    length = max(round(decay_seconds * rate), 2)
    response = rng.standard_normal(length) * np.exp(-_DECAY_TO_60_DB * np.arange(length) / length)
    response /= np.linalg.norm(response) * amplitude(direct_decibels)
    response[0] = 1
    return response.astype(np.float32)


def reverberate(waveform: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve, keeping the level and the direct sound's timing, so that labels stay true."""
    delay = int(np.abs(response).argmax())
    wet = scipy.signal.fftconvolve(waveform, response)[delay : delay + len(waveform)]
    return wet * (rms(waveform) / max(rms(wet), _SILENCE))


def shift_pitch(waveform: np.ndarray, semitones: float, rate: int) -> np.ndarray:
    """Stretch time with a phase vocoder, then resample to the old length."""
    factor = 2 ** (semitones / 12)
    frame = 4 * round(_VOCODER_FRAME_SECONDS * rate / 4)
    frames = {"nperseg": frame, "noverlap": 3 * frame // 4}
    spectrum = scipy.signal.stft(np.pad(waveform, (0, 2 * frame)), **frames)[2]
    places = np.arange(0, spectrum.shape[1] - 1, 1 / factor)
    before = np.minimum(places.astype(int), spectrum.shape[1] - 2)
    share = places - before
    magnitude, phase = np.abs(spectrum), np.angle(spectrum)
    advance = phase[:, before + 1] - phase[:, before]
    stretched = (1 - share) * magnitude[:, before] + share * magnitude[:, before + 1]
    stretched = stretched * np.exp(1j * (phase[:, :1] + np.cumsum(advance, axis=1) - advance))
    shifted = soxr.resample(scipy.signal.istft(stretched, **frames)[1], rate * factor, rate)
    shifted = shifted[: len(waveform)]
    return shifted * (rms(waveform) / max(rms(shifted), _SILENCE))
