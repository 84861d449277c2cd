"""A plain folder of audio and label files, which may lie anywhere under it."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from dalsegno.data.folders import find_files
from dalsegno.data.splits import Split, split_location
from dalsegno.errors import InputError
from dalsegno.families.diarization.data.config import Scope
from dalsegno.families.diarization.data.conversations import Entry, Field
from dalsegno.families.diarization.data.names import did_you_mean
from dalsegno.media.audio.files import AUDIO_SUFFIXES
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import (
    Labels,
    read_lab,
    read_lst,
    read_map,
    read_rttm,
    read_uem,
    recording_id,
)

_SPLITS: tuple[Split, ...] = ("test", "val", "train")


def has_files(folder: Path, *suffixes: str) -> bool:
    return folder.is_dir() and bool(find_files(folder, suffixes))


def read_folder(root: Path, scope: Scope, problems: Problems) -> dict[Split, list[Entry]]:
    """The entries of each split that the folder has. Those of no split are for training."""
    audio = _AudioFinder(root)
    turns, regions = _read_labels(root, audio, problems)
    # With an id mistyped, a recording that only the UEM names may not be a silent one.
    silent = () if audio.has_failed else regions
    fields: dict[Path, dict[str, Field]] = {path: {} for path in audio.names}
    _read_lab_files(root, audio, turns, fields, problems)
    for path in find_files(root, (".map",)).values():
        for name, value in read_map(path, problems).items():
            for found in audio.candidates(name, path):
                fields[found][path.stem] = value
    listed, lists = _read_lists(root, audio, problems)
    places = {split: split_location(root, split, (".rttm",)) for split in _SPLITS}

    entries: dict[Split, list[Entry]] = {}
    for path, name in audio.names.items():
        labels = turns.get(path)
        split = listed.get(path) or _split_by_place(path, labels, places)
        if path not in listed and split in lists:
            continue
        if labels is None and path not in silent:
            remedy = "Add its turns. If it holds no speech, put an empty RTTM of its name by it."
            problems.add(InputError("no RTTM file names it", path=path, remedy=remedy))
            continue
        entry = Entry(name, path, labels, regions.get(path), scope=scope, fields=fields[path])
        entries.setdefault(split, []).append(entry)
    return entries


class _AudioFinder:
    """Finds the audio that an id names: by any ending of its path, nearest to the label file."""

    def __init__(self, root: Path) -> None:
        files = find_files(root, AUDIO_SUFFIXES)
        if not files:
            remedy = "Name a folder that holds both the audio and its RTTM files."
            raise InputError("it holds no audio files", path=root, remedy=remedy)
        self.names = {path: recording_id(name) for name, path in files.items()}
        self.has_failed = False
        self._by_place: dict[tuple[Path, str], list[Path]] = {}
        self._by_ending: dict[str, list[Path]] = {}
        for path, name in self.names.items():
            parts = PurePosixPath(name).parts
            self._by_place.setdefault((path.parent, parts[-1]), []).append(path)
            for first in range(len(parts)):
                self._by_ending.setdefault("/".join(parts[first:]), []).append(path)

    def candidates(self, name: str, label_file: Path) -> list[Path]:
        if beside := self._by_place.get((label_file.parent, name)):
            return beside
        parts = name.split("/")
        endings = ("/".join(parts[first:]) for first in range(len(parts)))
        paths = next((self._by_ending[each] for each in endings if each in self._by_ending), [])
        nearness = [len(Path(os.path.commonpath([path, label_file])).parts) for path in paths]
        nearest = max(nearness, default=0)
        return [path for path, near in zip(paths, nearness, strict=True) if near == nearest]

    def find(self, name: str, label_file: Path, line: int | None) -> Path:
        paths = self.candidates(name, label_file)
        if len(paths) == 1:
            return paths[0]
        self.has_failed = True
        if paths:
            cause = f"{name!r} could be {paths[0]} or {paths[1]}"
            remedy = "Remove one of them, or write the id with its folder."
        else:
            cause = f"the id {name!r} matches no audio file"
            remedy = did_you_mean(name, self._by_ending, "An id is its audio file's name.")
        raise InputError(cause, path=label_file, line=line, remedy=remedy)


def _read_labels(
    root: Path, audio: _AudioFinder, problems: Problems
) -> Iterator[dict[Path, Labels]]:
    """The turns by audio file, then the regions."""
    for suffix, read in ((".rttm", read_rttm), (".uem", read_uem)):
        found: dict[Path, Labels] = {}
        for path in find_files(root, (suffix,)).values():
            with problems.noting():
                said = read(path, problems)
                if not said and suffix == ".rttm":
                    for silent in audio.candidates(recording_id(path.stem), path):
                        found.setdefault(silent, Labels(path, None))
                for name, labels in said.items():
                    with problems.noting():
                        _add_once(found, audio.find(name, path, labels.line), labels)
        yield found


def _add_once(found: dict[Path, Labels], audio: Path, labels: Labels) -> None:
    """Two files may repeat each other. If they differ, one is probably a system's output."""
    earlier = found.setdefault(audio, labels)
    if earlier is labels:
        return
    if earlier.path == labels.path or not earlier.turns:
        is_damaged = earlier.is_damaged or labels.is_damaged
        found[audio] = replace(labels, turns=earlier.turns + labels.turns, is_damaged=is_damaged)
    elif sorted(earlier.turns) != sorted(labels.turns):
        raise InputError(
            f"{earlier.path} also labels {audio.name}, and differently",
            path=labels.path,
            line=labels.line,
            remedy="Keep a recording's labels in one file, and move the other out of the folder.",
        )


def _read_lab_files(
    root: Path,
    audio: _AudioFinder,
    turns: dict[Path, Labels],
    fields: Mapping[Path, dict[str, Field]],
    problems: Problems,
) -> None:
    """`NAME.lab` holds the turns where no RTTM does, and `NAME.FIELD.lab` holds a field."""
    for path in find_files(root, (".lab",)).values():
        with problems.noting():
            name = recording_id(path.stem)
            owner, _, field = name.rpartition(".")
            if owner and not audio.candidates(name, path):
                fields[audio.find(owner, path, None)][field] = read_lab(path, problems)
            elif (found := audio.find(name, path, None)) not in turns:
                turns[found] = read_lab(path, problems)


def _read_lists(
    root: Path, audio: _AudioFinder, problems: Problems
) -> tuple[dict[Path, Split], Collection[Split]]:
    """The split of each listed file, and the splits that have a list."""
    listed: dict[Path, Split] = {}
    lists = []
    for split in _SPLITS:
        path = split_location(root, split, (".lst",))
        if path is None or path.is_dir():
            continue
        lists.append(split)
        for name, line in read_lst(path).items():
            with problems.noting():
                found = audio.find(recording_id(name), path, line)
                if listed.setdefault(found, split) != split:
                    cause = f"{name!r} is also in the {listed[found]} list"
                    raise InputError(cause, path=path, line=line, remedy="Keep it in one list.")
    return listed, lists


def _split_by_place(
    audio: Path, labels: Labels | None, places: Mapping[Split, Path | None]
) -> Split:
    files = [audio, labels.path] if labels else [audio]
    for split, place in places.items():
        if place is not None and any(path.is_relative_to(place) for path in files):
            return split
    return "train"
