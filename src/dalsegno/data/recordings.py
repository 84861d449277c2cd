"""Indexed audio: what audio recipes build their sources from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from dalsegno.config.data import DataConfig
from dalsegno.data.audio_lists import SPLIT_LIST_SUFFIXES, AudioEntry, list_audio
from dalsegno.data.index import index_files
from dalsegno.data.manifests import Span
from dalsegno.data.splits import Split, read_split, shared_listing
from dalsegno.data.tables import Row
from dalsegno.errors import InputError
from dalsegno.media.audio.files import (
    AUDIO_SUFFIXES,
    AudioInfo,
    inspect_audio,
    read_audio,
    read_crop,
)
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json


@dataclass(frozen=True, slots=True)
class Recording:
    """An audio file that is known to decode, or the part of one that a manifest names."""

    path: Path
    name: str
    speaker: str | None
    row: Row | None
    info: AudioInfo
    digest: str
    span: Span | None = None
    """Where in the file it lies. `info`, `digest` and the reading methods are of this part."""

    @property
    def group(self) -> str:
        return self.speaker or self.name

    def read(self, rate: int) -> np.ndarray:
        if self.span is None:
            return read_audio(self.path, rate)
        return self.read_crop(rate, 0, self.info.length(rate))

    def read_crop(self, rate: int, start: int, length: int) -> np.ndarray:
        if self.span is None:
            return read_crop(self.path, rate, start, length)
        crop = read_crop(self.path, rate, round(self.span.start * rate) + start, length)
        crop[max(self.info.length(rate) - start, 0) :] = 0
        return crop


def index_recordings(entries: Sequence[AudioEntry], problems: Problems) -> list[Recording]:
    """The entries that decode, in their order. The others go to `problems`."""
    indexed = index_files(
        [entry.path for entry in entries],
        lambda path: asdict(inspect_audio(path)),
        kind="audio",
        problems=problems,
    )
    recordings = []
    for entry in entries:
        if facts := indexed.get(entry.path):
            info = AudioInfo(facts["frames"], facts["rate"])
            try:
                recordings.append(_recording(entry, info, facts["digest"]))
            except InputError as problem:
                problems.add(problem)
    return recordings


def _recording(entry: AudioEntry, info: AudioInfo, digest: str) -> Recording:
    span = entry.span
    if span is not None:
        # Manifests round their times, so an end a little past the file's is ordinary.
        times = (span.start, span.end or info.seconds)
        first, last = (round(min(seconds, info.seconds) * info.rate) for seconds in times)
        if last <= first:
            raise InputError(
                f"the part from {span.start:g} s holds nothing of {entry.path.name}, "
                f"which lasts {info.seconds:g} s",
                path=entry.row.table if entry.row else entry.path,
                line=entry.row.line if entry.row else None,
                remedy="Check that the times are in seconds and belong to this file.",
            )
        if last - first == info.frames:
            span = None
        else:
            info, digest = AudioInfo(last - first, info.rate), digest_json([digest, first, last])
    return Recording(entry.path, entry.name, entry.speaker, entry.row, info, digest, span)


def find_recordings(place: Path, problems: Problems) -> list[Recording]:
    """The usable recordings of a folder or list. There is at least one."""
    recordings = shared_listing(
        ("recordings", place),
        lambda: index_recordings(list_audio(place, problems), problems),
        problems,
    )
    if not recordings:
        raise nothing_found(place, problems)
    return recordings


def nothing_found(place: Path, problems: Problems) -> InputError:
    """Why a folder or list gave no usable audio."""
    if problems:
        return problems.as_error()
    return InputError(
        "it holds no audio files" if place.exists() else "there is no such file or folder",
        path=place,
        remedy=f"Name a folder or a list of files that end in {', '.join(AUDIO_SUFFIXES)}.",
    )


def recordings_of_split(data: DataConfig, split: Split, problems: Problems) -> list[Recording]:
    return read_split(
        data.root,
        split,
        lambda place: find_recordings(place, problems),
        holdout=data.holdout,
        list_suffixes=SPLIT_LIST_SUFFIXES,
    )


def fingerprint_recordings(recordings: Sequence[Recording]) -> str:
    return digest_json([[recording.speaker, recording.digest] for recording in recordings])


def describe_recordings(recordings: Sequence[Recording]) -> dict[str, float]:
    speakers = {recording.speaker for recording in recordings} - {None}
    hours = sum(recording.info.seconds for recording in recordings) / 3600
    return {"files": len(recordings), "hours": round(hours, 4), "speakers": len(speakers)}
