"""The files that speech commands read: recordings, or features that were computed earlier."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.audio_lists import AudioEntry, list_audio
from dalsegno.data.index import Facts, index_files
from dalsegno.data.recordings import Recording, index_recordings, nothing_found
from dalsegno.data.splits import shared_listing
from dalsegno.data.tables import Row
from dalsegno.errors import InputError
from dalsegno.families.speech.models.features import HOP, SAMPLE_RATE
from dalsegno.media.problems import Problems

_FEWEST_FRAMES = 2
_FRAMES_CHECKED_AT_ONCE = 1 << 16
_REMEDY = "Save a (frames, features) array of floats with numpy.save."


@dataclass(frozen=True)
class FeatureFile:
    """A `.npy` file that takes the place of the front end's output."""

    path: Path
    name: str
    speaker: str | None
    row: Row | None
    frames: int
    digest: str

    span = None

    @property
    def group(self) -> str:
        return self.speaker or self.name


Utterance = Recording | FeatureFile


def sample_count(utterance: Utterance) -> int:
    if isinstance(utterance, FeatureFile):
        return utterance.frames * HOP
    return max(utterance.info.length(SAMPLE_RATE), 1)


def read_samples(utterance: Utterance, start: int, length: int) -> Tensor:
    """(samples,) of a recording, or the (frames, features) that stand for these samples."""
    if isinstance(utterance, FeatureFile):
        frames = _mapped(utterance.path)[start // HOP :][: length // HOP]
        return torch.from_numpy(np.array(frames, dtype=np.float32, order="C"))
    return torch.from_numpy(utterance.read_crop(SAMPLE_RATE, start, length))


def find_utterances(
    place: Path, problems: Problems, *, feature_width: int | None, audio_root: Path | None = None
) -> list[Utterance]:
    """The usable files of a folder or list. There is at least one.

    `feature_width` is what `.npy` files must have, or None where only audio will do.
    """

    def read() -> list[Utterance]:
        entries = list_audio(place, problems, audio_root=audio_root)
        return index_utterances(entries, problems, feature_width=feature_width)

    utterances = shared_listing(("utterances", place, feature_width, audio_root), read, problems)
    if not utterances:
        raise nothing_found(place, problems)
    return utterances


def index_utterances(
    entries: Sequence[AudioEntry], problems: Problems, *, feature_width: int | None
) -> list[Utterance]:
    audio: list[AudioEntry] = []
    arrays: list[AudioEntry] = []
    for entry in entries:
        (arrays if entry.path.name.lower().endswith(".npy") else audio).append(entry)
    if arrays and feature_width is None:
        raise InputError(
            "it holds precomputed features, and this needs the waveform",
            path=arrays[0].path,
            remedy="List the audio files instead.",
        )
    utterances: list[Utterance] = [*index_recordings(audio, problems)]
    paths = [entry.path for entry in arrays]
    indexed = index_files(paths, _inspect, kind="features", problems=problems)
    for entry in arrays:
        if (facts := indexed.get(entry.path)) is None:
            continue
        frames, width = facts["shape"]
        if width == feature_width:
            utterances.append(
                FeatureFile(
                    entry.path, entry.name, entry.speaker, entry.row, frames, facts["digest"]
                )
            )
        else:
            cause = f"its frames have {width} features, and the model takes {feature_width}"
            remedy = "Set model.features to the front end that made it."
            problems.add(InputError(cause, path=entry.path, remedy=remedy))
    return utterances


def _inspect(path: Path) -> Facts:
    array = _mapped(path)
    if array.ndim != 2 or array.dtype.kind != "f" or len(array) < _FEWEST_FRAMES:
        cause = f"it holds {array.dtype} of shape {array.shape}, not frames of features"
        raise InputError(cause, path=path, remedy=_REMEDY)
    for start in range(0, len(array), _FRAMES_CHECKED_AT_ONCE):
        if not np.isfinite(array[start : start + _FRAMES_CHECKED_AT_ONCE]).all():
            raise InputError("it holds NaN or infinite values", path=path, remedy=_REMEDY)
    return {"shape": list(array.shape)}


def _mapped(path: Path) -> np.ndarray:
    """The array, left on disk. Pickled objects cannot be mapped, so no code in the file runs."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # a damaged header fails in many ways
        raise InputError(f"it is not an array ({error})", path=path, remedy=_REMEDY) from error
