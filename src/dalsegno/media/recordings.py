"""Indexed audio: what audio recipes build their sources from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from dalsegno.config.schema import DataConfig
from dalsegno.errors import InputError
from dalsegno.media.audio import AUDIO_SUFFIXES, AudioInfo, inspect_audio, read_audio, read_crop
from dalsegno.media.audio_lists import AudioEntry, list_audio
from dalsegno.media.index import index_files
from dalsegno.media.problems import Problems
from dalsegno.media.splits import Split, read_split
from dalsegno.media.tables import Row
from dalsegno.storage import digest_json


@dataclass(frozen=True)
class Recording:
    """An audio file that is known to decode."""

    path: Path
    name: str
    speaker: str | None
    row: Row | None
    info: AudioInfo
    digest: str

    @property
    def group(self) -> str:
        return self.speaker or self.name

    def read(self, rate: int) -> np.ndarray:
        return read_audio(self.path, rate)

    def read_crop(self, rate: int, start: int, length: int) -> np.ndarray:
        return read_crop(self.path, rate, start, length)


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
            recordings.append(
                Recording(entry.path, entry.name, entry.speaker, entry.row, info, facts["digest"])
            )
    return recordings


def find_recordings(place: Path, problems: Problems) -> list[Recording]:
    """The usable recordings of a folder or list. There is at least one."""
    recordings = index_recordings(list_audio(place, problems), problems)
    if not recordings:
        if problems:
            raise problems.as_error()
        raise InputError(
            "it holds no audio files",
            path=place,
            remedy=f"Name a folder or a list of files that end in {', '.join(AUDIO_SUFFIXES)}.",
        )
    return recordings


def recordings_of_split(data: DataConfig, split: Split, problems: Problems) -> list[Recording]:
    return read_split(
        data.root, split, lambda place: find_recordings(place, problems), holdout=data.holdout
    )


def fingerprint_recordings(recordings: Sequence[Recording]) -> str:
    return digest_json([[recording.speaker, recording.digest] for recording in recordings])


def describe_recordings(recordings: Sequence[Recording]) -> dict[str, float]:
    speakers = {recording.speaker for recording in recordings} - {None}
    hours = sum(recording.info.seconds for recording in recordings) / 3600
    return {"files": len(recordings), "hours": round(hours, 4), "speakers": len(speakers)}
