"""Lists the audio files that a folder or a list file names, without opening them."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dalsegno.data.folders import find_files
from dalsegno.data.manifests import JSON_SUFFIXES, Listed, Span, read_json_lines, read_kaldi
from dalsegno.data.tables import TABLE_SUFFIXES, Row, read_table
from dalsegno.errors import InputError
from dalsegno.media.audio.files import AUDIO_SUFFIXES
from dalsegno.media.problems import Problems
from dalsegno.media.text import composed, find_listed_file, read_text

PATH_COLUMNS = ("path", "file", "file_path", "filepath", "filename", "file_name", "audio", "wav")
SPEAKER_COLUMNS = ("speaker", "speaker_id", "spk", "client_id")
LIST_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".lst")
SPLIT_LIST_SUFFIXES = (*TABLE_SUFFIXES, ".jsonl", ".scp")
"""The lists that make a split by their name alone, such as `train.jsonl`."""


@dataclass(frozen=True, slots=True)
class AudioEntry:
    path: Path
    name: str
    """The same wherever the data is moved."""
    speaker: str | None = None
    """From the list's speaker column, or else the first subfolder's name."""
    row: Row | None = field(default=None, compare=False)
    """The table row that named the file, with its other columns."""
    span: Span | None = None
    """The part of the file that a manifest names."""


def list_audio(
    place: Path, problems: Problems, *, audio_root: Path | None = None
) -> list[AudioEntry]:
    """The entries of a folder, a table with a path column, a manifest, or a file of paths.

    Any other file is taken for audio. Relative paths in a list start at `audio_root`, or else at
    the list's own folder.
    """
    name = place.name.lower()
    if place.is_dir():
        files = find_files(place, AUDIO_SUFFIXES)
        if files or not (place / "wav.scp").is_file():
            return [AudioEntry(path, name, _first_folder(name)) for name, path in files.items()]
        listed = read_kaldi(place / "wav.scp", problems)
    elif name.endswith(TABLE_SUFFIXES):
        rows = read_table(place, PATH_COLUMNS)
        listed = [Listed(row.first_of(PATH_COLUMNS), row) for row in rows]
    elif name.endswith(".scp"):
        listed = read_kaldi(place, problems)
    elif name.endswith(JSON_SUFFIXES):
        listed = read_json_lines(place, problems)
    elif name.endswith(LIST_SUFFIXES):
        return _from_lines(place, problems, audio_root)
    else:
        return [AudioEntry(place, composed(place.name))]
    return _entries(listed, problems, audio_root)


def _entries(listed: list[Listed], problems: Problems, root: Path | None) -> list[AudioEntry]:
    found = []
    for file, row, span in listed:
        with problems.noting():
            found.append((_find_file(file, row.table, row.line, root), row, span))
    names = portable_names([path for path, _, _ in found])
    return [
        AudioEntry(
            path, f"{names[path]}{span or ''}", row.first_of(SPEAKER_COLUMNS) or None, row, span
        )
        for path, row, span in found
    ]


def _from_lines(listing: Path, problems: Problems, root: Path | None) -> list[AudioEntry]:
    paths = []
    for line, text in enumerate(read_text(listing).split("\n"), start=1):
        if text.strip() and not text.lstrip().startswith("#"):
            with problems.noting():
                paths.append(_find_file(text.strip(), listing, line, root))
    names = portable_names(paths)
    return [AudioEntry(path, names[path], _first_folder(names[path])) for path in paths]


def _find_file(text: str, listing: Path, line: int, root: Path | None) -> Path:
    if root is None:
        return find_listed_file(text, path=listing, line=line)
    with suppress(InputError):
        return find_listed_file(text, path=root / listing.name, line=line)
    # A model remembers its training data's root, and may be evaluated on a list from elsewhere.
    try:
        return find_listed_file(text, path=listing, line=line)
    except InputError as error:
        raise InputError(
            f"{error.cause} in {root}", path=listing, line=line, remedy="Check data.audio_root."
        ) from None


def portable_names(paths: list[Path]) -> dict[Path, str]:
    """Each path below the folder that all of them share."""
    if not paths:
        return {}
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    shared = os.path.commonpath([path.parent for path in absolute.values()])
    return {path: composed(absolute[path].relative_to(shared).as_posix()) for path in paths}


def _first_folder(name: str) -> str | None:
    first, slash, _ = name.partition("/")
    return first if slash else None
