"""The energy in each pitch class, with the conventions of librosa's `chroma_stft`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

_A0_HZ = 27.5
_TUNING_BAND_HZ = (150, 4000)
_PEAK_SHARE = 0.1
_TUNING_STEPS = 100
# Octaves count for less the further they lie from this one above A0.
_CENTRE_OCTAVE, _OCTAVE_SPREAD = 5.0, 2.0


def chroma(waveform: np.ndarray, rate: int, fft_size: int, hop: int, bins: int) -> np.ndarray:
    """(samples // hop + 1, bins) from C upwards. The tuning is the clip's, and frames peak at 1."""
    window = np.hanning(fft_size + 1)[:-1].astype(np.float32)
    frames = sliding_window_view(np.pad(waveform, fft_size // 2), fft_size)[::hop]
    powers = np.square(np.abs(fft.rfft(frames * window)))
    hertz = fft.rfftfreq(fft_size, 1 / rate)
    energies = powers @ _filters(hertz, bins, _tuning(powers, hertz, bins))
    peaks = energies.max(-1, keepdims=True)
    return (energies / np.where(peaks > 0, peaks, 1)).astype(np.float32)


def _tuning(powers: np.ndarray, hertz: np.ndarray, bins: int) -> float:
    """The commonest distance of strong spectral peaks from A = 440 Hz tuning, in bins."""
    below, here, above = powers[:, :-2], powers[:, 1:-1], powers[:, 2:]
    is_peak = (here > below) & (here >= above) & (here > _PEAK_SHARE * powers.max(-1)[:, None])
    is_peak &= (hertz[1:-1] >= _TUNING_BAND_HZ[0]) & (hertz[1:-1] < _TUNING_BAND_HZ[1])
    if not is_peak.any():
        return 0.0
    below, here, above = (each[is_peak].astype(np.float64) for each in (below, here, above))
    slope = (above - below) / 2
    offsets = slope / (2 * here - above - below)
    pitches = (is_peak.nonzero()[1] + 1 + offsets) * hertz[1]
    heights = here + slope * offsets / 2
    positions = bins * np.log2(pitches[heights >= np.median(heights)] / _A0_HZ)
    counts, edges = np.histogram((positions + 0.5) % 1 - 0.5, _TUNING_STEPS, (-0.5, 0.5))
    return float(edges[counts.argmax()])


def _filters(hertz: np.ndarray, bins: int, tuning: float) -> np.ndarray:
    """(frequencies, bins) Gaussian bumps."""
    positions = bins * np.log2(np.append(hertz[1:], hertz[-1] + hertz[1]) / _A0_HZ) - tuning
    positions = np.insert(positions, 0, positions[0] - 1.5 * bins)  # a place for 0 Hz
    widths = np.maximum(np.diff(positions), 1)[:, None]
    positions = positions[:-1, None]
    distances = (positions - np.arange(bins) + bins / 2) % bins - bins / 2
    weights = np.exp(-0.5 * np.square(2 * distances / widths))
    weights /= np.linalg.norm(weights, axis=-1, keepdims=True)
    weights *= np.exp(-0.5 * np.square((positions / bins - _CENTRE_OCTAVE) / _OCTAVE_SPREAD))
    return np.roll(weights, -3 * (bins // 12), axis=-1).astype(np.float32)
