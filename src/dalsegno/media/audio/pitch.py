"""Fundamental frequency by the YIN method (de Cheveigné and Kawahara, 2002)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

_WINDOW_SECONDS = 0.025
_LOWEST_HERTZ, _HIGHEST_HERTZ = 60, 1000
# How aperiodic a frame may be: at the period that is chosen outright, and to count as voiced.
_CLEAR_TROUGH = 0.15
_VOICED = 0.35


def track_pitch(waveform: np.ndarray, rate: int, hop: int) -> np.ndarray:
    """Hertz, or 0 where unvoiced, in a frame centred on every `hop`th sample."""
    shortest, longest = max(int(rate / _HIGHEST_HERTZ), 2), int(np.ceil(rate / _LOWEST_HERTZ))
    window = round(_WINDOW_SECONDS * rate)
    length = window + longest + 1
    # The samples that are compared lie around the centre when the period is a middling one.
    before = (window + longest // 2) // 2
    padded = np.pad(waveform.astype(np.float32), (before, length))
    frames = sliding_window_view(padded, length)[: len(waveform) : hop]

    aperiodicity = _normalised_differences(frames, window)
    left, middle, right = (aperiodicity[:, shortest + at : longest + 1 + at] for at in (-1, 0, 1))
    is_clear = (middle < left) & (middle <= right) & (middle < _CLEAR_TROUGH)
    best = np.where(is_clear.any(-1), is_clear.argmax(-1), middle.argmin(-1))
    left, middle, right = (each[np.arange(len(best)), best] for each in (left, middle, right))
    # The lowest point of the parabola through the three.
    offset = np.clip((left - right) / np.maximum(2 * (left + right - 2 * middle), 1e-9), -1, 1)
    return np.where(middle < _VOICED, rate / (shortest + best + offset), 0).astype(np.float32)


def _normalised_differences(frames: np.ndarray, window: int) -> np.ndarray:
    """(frames, lags): near 0 where a frame repeats after that lag, and 1 in silence."""
    lags = frames.shape[1] - window + 1
    size = fft.next_fast_len(frames.shape[1], real=True)
    products = fft.rfft(frames, size) * fft.rfft(frames[:, :window], size).conj()
    correlations = fft.irfft(products, size)[:, :lags]
    running = np.pad(np.cumsum(np.square(frames), axis=-1), ((0, 0), (1, 0)))
    energies = running[:, window:] - running[:, :lags]
    # The floor keeps rounding errors from looking periodic.
    floor = 1e-5 * running[:, -1:] + 1e-12
    differences = np.maximum(energies[:, :1] + energies - 2 * correlations, floor)
    differences[:, 0] = 0
    means = np.cumsum(differences, axis=-1) / np.maximum(np.arange(lags, dtype=np.float32), 1)
    return differences / np.maximum(means, floor)
