"""Lists the audio files that a folder or a list file names, without opening them."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from dalsegno.media.audio import AUDIO_SUFFIXES
from dalsegno.media.folders import find_files
from dalsegno.media.problems import Problems
from dalsegno.media.tables import TABLE_SUFFIXES, Row, read_table
from dalsegno.media.text import composed, find_listed_file, read_text

PATH_COLUMNS = ("path", "file", "file_path", "filepath", "filename", "file_name", "audio", "wav")
SPEAKER_COLUMNS = ("speaker", "speaker_id", "spk", "client_id")
LIST_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".lst")


@dataclass(frozen=True)
class AudioEntry:
    path: Path
    name: str
    """The same wherever the data is moved."""
    speaker: str | None = None
    """From the list's speaker column, or else the first subfolder's name."""
    row: Row | None = field(default=None, compare=False)
    """The table row that named the file, with its other columns."""


def list_audio(place: Path, problems: Problems) -> list[AudioEntry]:
    """The entries of a folder, a table with a path column, a file of paths, or one audio file."""
    suffix = place.suffix.lower()
    if place.is_dir():
        files = find_files(place, AUDIO_SUFFIXES)
        return [AudioEntry(path, name, _first_folder(name)) for name, path in files.items()]
    if suffix in TABLE_SUFFIXES:
        return _from_table(place, problems)
    if suffix in LIST_SUFFIXES:
        return _from_lines(place, problems)
    return [AudioEntry(place, composed(place.name))]


def _from_table(table: Path, problems: Problems) -> list[AudioEntry]:
    entries = []
    for row in read_table(table, PATH_COLUMNS):
        with problems.noting():
            path = row.file(PATH_COLUMNS)
            entries.append((path, row.first_of(SPEAKER_COLUMNS) or None, row))
    names = _portable_names([path for path, _, _ in entries])
    return [AudioEntry(path, names[path], speaker, row) for path, speaker, row in entries]


def _from_lines(listing: Path, problems: Problems) -> list[AudioEntry]:
    paths = []
    for line, text in enumerate(read_text(listing).split("\n"), start=1):
        if text.strip() and not text.lstrip().startswith("#"):
            with problems.noting():
                paths.append(find_listed_file(text.strip(), path=listing, line=line))
    names = _portable_names(paths)
    return [AudioEntry(path, names[path], _first_folder(names[path])) for path in paths]


def _portable_names(paths: list[Path]) -> dict[Path, str]:
    """Each path below the folder that all of them share."""
    if not paths:
        return {}
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    shared = os.path.commonpath([path.parent for path in absolute.values()])
    return {path: composed(absolute[path].relative_to(shared).as_posix()) for path in paths}


def _first_folder(name: str) -> str | None:
    parts = PurePosixPath(name).parts
    return parts[0] if len(parts) > 1 else None
