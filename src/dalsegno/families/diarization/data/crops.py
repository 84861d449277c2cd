"""Reads pieces of recordings, from disk or from memory."""

from collections.abc import Iterable

import numpy as np

from dalsegno.data.audio import Recording
from dalsegno.families.diarization import RATE


class CropReader:
    def __init__(self, recordings: Iterable[Recording], *, in_memory: bool) -> None:
        self._waveforms = {each: each.read(RATE) for each in dict.fromkeys(recordings) if in_memory}

    def read(self, recording: Recording, start: int, length: int) -> np.ndarray:
        """Exactly `length` samples, with zeros past the end."""
        if recording not in self._waveforms:
            return recording.read_crop(RATE, start, length)
        crop = self._waveforms[recording][start : start + length]
        return np.pad(crop, (0, length - len(crop)))


def draw_by_size(cumulative_sizes: np.ndarray, rng: np.random.Generator) -> int:
    """An index, in proportion to its size, in logarithmic time."""
    return int(np.searchsorted(cumulative_sizes, rng.random() * cumulative_sizes[-1]))
