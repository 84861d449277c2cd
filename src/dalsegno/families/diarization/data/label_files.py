"""Gives the recordings that the data layer found their turns, from label files anywhere near."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from dalsegno.data.item import Item
from dalsegno.data.kind import Notes
from dalsegno.data.split_names import Split, SplitNames, folder_of, is_bare, split_among, stem_of
from dalsegno.errors import InputError
from dalsegno.families.diarization.data.entries import Entry, Field
from dalsegno.families.diarization.data.names import AudioFinder
from dalsegno.media.problems import Problems
from dalsegno.media.text import composed, decode_text
from dalsegno.media.turns import annotations
from dalsegno.media.turns.annotations import Labels, Turn, recording_id
from dalsegno.stores.blob import Blob

T = TypeVar("T")

LABEL_SUFFIXES = ("rttm", ".uem", ".lab", ".map", ".txt")  # Kaldi's is called just `rttm`


def read_blob(read: Callable[[Path, Problems, str], T], blob: Blob, problems: Problems) -> T:
    path = Path(blob.file)
    return read(path, problems, decode_text(blob.read_bytes(), path))


def attach_labels(items: Sequence[Item], files: Mapping[str, Blob], notes: Notes) -> list[Item]:
    """One item for each recording, named by its id. `files` are by their names in the folder."""
    name, blob = next(iter(files.items()))
    root = composed(blob.file).removesuffix(name)
    recordings = _whole_recordings([item for item in items if item.problem is None], root, notes)
    found = _LabelFiles(recordings, files, notes)
    listed = {item.split for item in items if item.listing and not item.skip_reason}
    labelled = []
    for path, (item, part_regions) in recordings.items():
        item = _placed(item, found.splits.get(path, set()), listed, notes)
        # With an id mistyped, a recording that only the UEM names may not be a silent one.
        is_silent = path in found.regions and not found.audio.has_failed
        if path in found.turns or is_silent:
            regions = found.regions.get(path) or part_regions
            entry = Entry(found.turns.get(path), regions, fields=found.fields.get(path, {}))
            item = entry.attached(item)
        labelled.append(item)
    return [*labelled, *(item for item in items if item.problem is not None)]


def _whole_recordings(
    items: Iterable[Item], root: str, notes: Notes
) -> dict[Path, tuple[Item, Labels | None]]:
    """Label files time whole recordings, so a list's parts of one can only say what was labelled.

    Parts with a speaker are utterances, and the silence between them is needed too.
    """
    found: dict[Path, tuple[Item, Labels | None]] = {}
    for item in sorted(items, key=lambda item: composed(item.blob.file)):
        file = composed(item.blob.file)
        name = recording_id(file.removeprefix(root) if file.startswith(root) else item.name)
        whole = replace(item, name=name, speaker=None, start=None, end=None, frames=None)
        first, regions = found.setdefault(Path(file), (whole, None))
        if (first.split, first.channel) != (item.split, item.channel):
            cause = f"{Path(file).name} is listed for two splits or channels, with one set of turns"
            refused = first.refused(cause, "Cut it into a file for each, with labels of its own.")
            found[Path(file)] = (refused, None)
        elif item.start is not None and (_names_speaker(item) or item.counts_frames):
            notes.skip("listed utterances, whose recordings are used whole")
        elif item.start is not None:
            regions = regions or Labels(Path(item.listing or file), item.line)
            regions.turns.append(Turn(item.start, item.end or annotations.LATEST_SECONDS, ""))
            found[Path(file)] = (first, regions)
    return found


def _names_speaker(item: Item) -> bool:
    """Without a column for it, the data layer takes a folder's name for the speaker."""
    return item.speaker is not None and item.speaker not in Path(item.blob.file).parts


def _placed(item: Item, stated: set[Split], listed: set[str | None], notes: Notes) -> Item:
    """In the split that its label files state, unless a list has decided."""
    if not stated:
        return item
    claims = sorted({*stated, *filter(None, [item.split])}, key=lambda split: split == "train")
    is_decided = item.listing is not None and item.split is not None and not item.skip_reason
    split = item.split if is_decided else claims[0]
    if len(claims) > 1:
        notes.warn(f"{item.blob} is in both {claims[0]} and {claims[1]}. It is used in {split}.")
    return (
        item
        if split in listed and item.skip_reason
        else replace(item, split=split, skip_reason=None)
    )


class _LabelFiles:
    """What a folder's label files say, by audio file."""

    def __init__(
        self,
        recordings: Mapping[Path, tuple[Item, Labels | None]],
        files: Mapping[str, Blob],
        notes: Notes,
    ) -> None:
        self.audio = AudioFinder({path: item.name for path, (item, _) in recordings.items()})
        self.turns: dict[Path, Labels] = {}
        self.regions: dict[Path, Labels] = {}
        self.fields: dict[Path, dict[str, Field]] = {}
        self.splits: dict[Path, set[Split]] = {}
        self._files, self._notes, self._problems = files, notes, notes.problems
        self._split_folders = SplitNames().of_folders(files)
        stems = {stem_of(name) for name in files if name.lower().endswith(".rttm")}
        own = {path.stem for path in recordings}
        self._split_stems = split_among(each for each in stems if each not in own or is_bare(each))
        for suffixes, read in (
            ((".rttm", "/rttm"), self._read_rttm),
            ((".uem",), self._read_uem),
            ((".lab", ".txt"), self._read_track),
            ((".map",), self._read_map),
        ):
            for name, blob in files.items():
                if f"/{name}".lower().endswith(suffixes):
                    with self._problems.noting():
                        read(name, blob, Path(composed(blob.file)))

    def _read_rttm(self, name: str, blob: Blob, path: Path) -> None:
        said = read_blob(annotations.read_rttm, blob, self._problems)
        for silent in () if said else self.audio.candidates(recording_id(path.stem), path):
            self._add_turns(silent, Labels(path, None), name)
        for audio, labels in self._found(said, path):
            with self._problems.noting():
                self._add_turns(audio, labels, name)

    def _read_uem(self, name: str, blob: Blob, path: Path) -> None:
        for audio, labels in self._found(
            read_blob(annotations.read_uem, blob, self._problems), path
        ):
            with self._problems.noting():
                _add_once(self.regions, audio, labels)

    def _read_track(self, name: str, blob: Blob, path: Path) -> None:
        """`NAME.lab` holds the turns where no RTTM does, and `NAME.FIELD.lab` holds a field."""
        if path.suffix.lower() == ".txt" and not annotations.is_label_track(blob.read_bytes()):
            self._notes.skip("text files that are no label tracks")
            return
        stem = recording_id(path.stem)
        owner, _, field = stem.rpartition(".")
        if owner and not self.audio.candidates(stem, path):
            values = read_blob(annotations.read_lab, blob, self._problems)
            self.fields.setdefault(self.audio.find(owner, path, None), {})[field] = values
        elif (audio := self.audio.find(stem, path, None)) in self.turns:
            self._notes.skip("label tracks of recordings that another file labels")
        else:
            self._add_turns(audio, read_blob(annotations.read_lab, blob, self._problems), name)

    def _read_map(self, name: str, blob: Blob, path: Path) -> None:
        for key, value in read_blob(annotations.read_map, blob, self._problems).items():
            for audio in self.audio.candidates(key, path):
                self.fields.setdefault(audio, {})[path.stem] = value

    def _found(self, said: Mapping[str, Labels], path: Path) -> Iterator[tuple[Path, Labels]]:
        for key, labels in said.items():
            with self._problems.noting():
                yield self.audio.find(key, path, labels.line), labels

    def _add_turns(self, audio: Path, labels: Labels, name: str) -> None:
        _add_once(self.turns, audio, labels)
        folder = folder_of(name, self._split_folders)
        split = self._split_folders[folder] if folder else self._split_stems.get(stem_of(name))
        if split is not None:
            self.splits.setdefault(audio, set()).add(split)


def _add_once(found: dict[Path, Labels], audio: Path, labels: Labels) -> None:
    """Two files may repeat each other. If they differ, one is probably a system's output."""
    earlier = found.setdefault(audio, labels)
    if earlier is labels or (labels.line is None and not labels.turns):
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
