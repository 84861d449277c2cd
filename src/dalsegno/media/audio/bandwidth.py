"""The band that audio really has, which its sample rate only bounds.

Audio that once had a lower rate ends at a cliff: its spectrum drops at once, and stays down.
"""

import math

import numpy as np

_WINDOW_SECONDS = 0.032
_LOWEST_EDGE_HERTZ = 2500
# A resampler's filter takes the top of the band, and falls within about this ratio of frequencies.
_PASSED_RATIO = 0.95
_CLIFF_RATIO = 1.2
_CLIFF_DECIBELS = 15
# Voiced speech falls as steeply above its formants, but only as far as the noise of the room.
_EMPTY_DECIBELS = 45
_ROUNDING_LEVEL = -90  # a little above the noise of 16-bit samples
_EDGE_DECIBELS = 12
# Every recording loses the very top of its band to a filter.
_FULL_RATIO = 0.9


def bandwidth(waveform: np.ndarray, rate: int, stored_rate: int) -> float:
    """In Hz, of a waveform at `rate` from a file at `stored_rate`. `rate / 2` if it lacks none."""
    cliff = _find_cliff(*_mean_spectrum(waveform, rate))
    edge = min(cliff, _PASSED_RATIO * stored_rate / 2)
    return edge if edge < _FULL_RATIO * rate / 2 else rate / 2


def _find_cliff(hertz: np.ndarray, levels: np.ndarray) -> float:
    """The last frequency before the first steep and lasting drop."""
    loudest_above = np.maximum.accumulate(levels[::-1])[::-1]
    edges = np.flatnonzero((hertz >= _LOWEST_EDGE_HERTZ) & (hertz * _CLIFF_RATIO < hertz[-1]))
    before = np.array([levels[round(edge / _CLIFF_RATIO) : edge + 1].mean() for edge in edges])
    after = loudest_above[np.rint(edges * _CLIFF_RATIO).astype(int)]
    drops = (before - after) * (after < max(levels.max() - _EMPTY_DECIBELS, _ROUNDING_LEVEL))
    steep = np.flatnonzero(drops >= _CLIFF_DECIBELS)
    if not len(steep):
        return math.inf
    first_cliff = steep[edges[steep] <= edges[steep[0]] * _CLIFF_RATIO**2]
    steepest = first_cliff[drops[first_cliff].argmax()]
    is_present = loudest_above >= before[steepest] - _EDGE_DECIBELS
    return float(hertz[is_present][-1])


def _mean_spectrum(waveform: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Hertz, and decibels of full scale. The window leaks less than the noise of 16-bit audio."""
    size = round(_WINDOW_SECONDS * rate)
    padded = np.pad(waveform.astype(float), (0, max(size - len(waveform), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: size // 2]
    window = np.kaiser(size, 12)
    power = np.square(np.abs(np.fft.rfft(frames * window / np.linalg.norm(window)))).mean(0)
    return np.fft.rfftfreq(size, 1 / rate), 10 * np.log10(power + 1e-20)
