"""Speech-like audio for sample data: a buzz through vowel resonances, in different voices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import signal

# The first three resonances, in Hz.
VOWELS = {
    "a": (730, 1090, 2440),
    "e": (530, 1840, 2480),
    "i": (270, 2290, 3010),
    "o": (570, 840, 2410),
    "u": (300, 870, 2240),
}
_BANDWIDTH_HZ = 90
_NOISE_FLOOR = 1e-3


@dataclass(frozen=True)
class Voice:
    pitch: float
    tract_scale: float
    """Above 1 for a shorter vocal tract, whose resonances lie higher."""

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Voice":
        return cls(pitch=rng.uniform(90, 240), tract_scale=rng.uniform(0.85, 1.15))


def random_vowels(count: int, rng: np.random.Generator) -> str:
    return "".join(rng.choice(list(VOWELS), count))


def speak(vowels: Sequence[str], voice: Voice, rate: int, rng: np.random.Generator) -> np.ndarray:
    """One syllable of about a quarter of a second for each vowel."""
    waveform = np.concatenate([_syllable(vowel, voice, rate, rng) for vowel in vowels])
    return (waveform + _NOISE_FLOOR * rng.standard_normal(len(waveform))).astype(np.float32)


def _syllable(vowel: str, voice: Voice, rate: int, rng: np.random.Generator) -> np.ndarray:
    length = int(rng.uniform(0.18, 0.32) * rate)
    pitch = voice.pitch * np.linspace(rng.uniform(0.92, 1.08), rng.uniform(0.92, 1.08), length)
    sound = np.diff(np.floor(np.cumsum(pitch) / rate), prepend=0)  # one pulse per period
    sound += 0.01 * rng.standard_normal(length)
    radius = np.exp(-np.pi * _BANDWIDTH_HZ / rate)
    for resonance in VOWELS[vowel]:
        angle = 2 * np.pi * resonance * voice.tract_scale / rate
        sound = signal.lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], sound)
    sound = (sound - sound.mean()) * signal.windows.tukey(length, 0.4)
    return sound * rng.uniform(0.2, 0.4) / np.abs(sound).max()
