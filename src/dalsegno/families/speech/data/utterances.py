"""The files that speech commands read: recordings, or features that were computed earlier."""

import os
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.audio import AUDIO, Recording
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind, Metadata
from dalsegno.errors import InputError
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE

_FEWEST_FRAMES = 2
_FRAMES_CHECKED_AT_ONCE = 1 << 16
_REMEDY = "Save a (frames, features) array of floats with numpy.save."


class FeatureFile:
    """A `.npy` file that takes the place of the front end's output."""

    def __init__(self, item: Item, feature_width: int | None) -> None:
        self.item = item
        self.name, self.speaker, self.path = item.name, item.speaker, Path(str(item.blob))
        self._feature_width = feature_width

    @property
    def digest(self) -> str:
        return self.item.content_key()

    @cached_property
    def frames(self) -> int:
        return len(self.read())

    def read(self) -> np.ndarray:
        """(frames, features), left on disk."""
        with self.item.open() as file:
            array = _features(file, self._feature_width)
        times = (self.item.start, self.item.end)
        first, last = (each and round(each * SAMPLE_RATE / HOP) for each in times)
        return array[first:last]


Utterance = Recording | FeatureFile


@cache
def utterance_kind(feature_width: int | None) -> Kind:
    """`feature_width` is what `.npy` files in lists must have, or None where only audio will do."""
    name = f"{AUDIO.name} or {feature_width} features"
    return replace(AUDIO, name=name, inspect=partial(_inspect, feature_width))


def as_utterance(item: Item, feature_width: int | None) -> Utterance:
    return FeatureFile(item, feature_width) if _is_array(str(item.blob)) else Recording(item)


def sample_count(utterance: Utterance) -> int:
    if isinstance(utterance, FeatureFile):
        return utterance.frames * HOP
    return max(utterance.info.length(SAMPLE_RATE), 1)


def read_samples(utterance: Utterance, start: int, length: int) -> Tensor:
    """(samples,) of a recording, or the (frames, features) that stand for these samples."""
    if isinstance(utterance, FeatureFile):
        frames = utterance.read()[start // HOP :][: length // HOP]
        return torch.from_numpy(np.array(frames, dtype=np.float32, order="C"))
    return torch.from_numpy(utterance.read_crop(SAMPLE_RATE, start, length))


def _is_array(name: str) -> bool:
    return name.lower().endswith(".npy")


def _inspect(feature_width: int | None, file: BinaryIO) -> Metadata:
    if not _is_array(file.name):
        return AUDIO.inspect(file)
    array = _features(file, feature_width)
    for start in range(0, len(array), _FRAMES_CHECKED_AT_ONCE):
        if not np.isfinite(array[start : start + _FRAMES_CHECKED_AT_ONCE]).all():
            raise InputError("it holds NaN or infinite values", path=file.name, remedy=_REMEDY)
    return {"frames": len(array) * HOP, "rate": SAMPLE_RATE}


def _features(file: BinaryIO, feature_width: int | None) -> np.ndarray:
    """Pickled objects are refused, so no code in the file runs."""
    path = file.name
    if feature_width is None:
        cause = "it holds precomputed features, and this needs the waveform"
        raise InputError(cause, path=path, remedy="List the audio files instead.")
    array: np.ndarray
    try:
        if os.path.isfile(path):  # noqa: PTH113 (it may be a URL)
            array = np.lib.format.open_memmap(path, mode="r")
        else:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # a damaged header fails in many ways
        raise InputError(f"it is not an array ({error})", path=path, remedy=_REMEDY) from error
    if array.ndim != 2 or array.dtype.kind != "f" or len(array) < _FEWEST_FRAMES:
        cause = f"it holds {array.dtype} of shape {array.shape}, not frames of features"
        raise InputError(cause, path=path, remedy=_REMEDY)
    if array.shape[1] != feature_width:
        cause = f"its frames have {array.shape[1]} features, and the model takes {feature_width}"
        raise InputError(
            cause, path=path, remedy="Set model.features to the front end that made it."
        )
    return array
