"""Finds the quiet moments in 16 kHz speech."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from dalsegno.families.speech.models.transcript import Word
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE

_PAUSE_FRAMES = 30
"""Longer than the closure of a stop, so that a cut falls between words."""
_QUIET = 1e-3
"""Of a word's highest power: 30 dB below it."""


def cut_at_pauses(blocks: Iterable[np.ndarray], longest: int) -> Iterator[tuple[int, np.ndarray]]:
    """Consecutive pieces with their first sample. Each ends at the quietest of its last third."""
    held, start = np.zeros(0, np.float32), 0
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > longest:
            levels = uniform_filter1d(_powers(held[:longest]), _PAUSE_FRAMES)
            late = levels[2 * len(levels) // 3 : len(levels) - _PAUSE_FRAMES // 2]
            cut = (len(levels) - _PAUSE_FRAMES // 2 - int(late[::-1].argmin())) * HOP
            yield start, held[:cut].copy()
            held, start = held[cut:], start + cut
    yield start, held


def without_quiet_edges(words: Sequence[Word], samples: np.ndarray) -> list[Word]:
    """An alignment gives every pause to a word beside it. This takes the pauses back out."""
    powers, per_second = _powers(samples), SAMPLE_RATE / HOP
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


def _powers(samples: np.ndarray) -> np.ndarray:
    frames = samples[: len(samples) // HOP * HOP].reshape(-1, HOP)
    return np.square(frames, dtype=np.float64).mean(1)
