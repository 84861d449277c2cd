"""What a folder's files say by their paths alone: the items, their splits and their speakers."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from dalsegno.data.lists.lines import read_lines
from dalsegno.data.lists.rows import Place
from dalsegno.data.manifest import BATCH_ROWS, Batch, Manifest, with_columns
from dalsegno.data.split_names import Split, folder_of, split_by_prefix, stem_of
from dalsegno.media.text import storable

# A folder with one of these may be a split, though its items lie elsewhere.
_LIST_MARKS = (".scp", ".csv", ".jsonl", ".jsonl.gz")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".scp", ".lst", ".parquet", ".gz")


class _Placing(NamedTuple):
    """What holds for all the files of one folder."""

    split: Split | None
    name_start: str
    speaker: str | None
    passed_over: str | None = None


class FolderFiles:
    def __init__(self, place: Place) -> None:
        folder, reading = self.folder, self.reading = place.folder, place.reading
        media = list(filter(self.is_item, folder.names))
        outputs = folder.outputs()
        if outputs.issuperset(media):  # then the outputs are what the user means
            outputs = set()
        reading.notes.pass_over("written by dalsegno commands", len(outputs))
        reading.notes.pass_over("folders of runs", folder.runs)
        self.media = [name for name in media if name not in outputs]
        self.others = sorted(set(folder.names).difference(media, outputs))
        marks = [name for name in self.others if name.endswith(_LIST_MARKS)]
        self.splits = reading.splits.of_folders([*self.media, *marks])
        """By the folder that states them."""
        tops = {folder_of(each, self.splits) for each in set(map(parent_of, self.media))}
        self.filled_splits = {top: split for top, split in self.splits.items() if top in tops}
        """Those of them whose folder holds items."""

    @cached_property
    def lone_others(self) -> list[str]:
        """The files that are neither items nor the labels of one item or one chapter."""
        stems = set(map(stem_of, self.others)).intersection(map(stem_of, self.media))
        return [
            name
            for name in self.others
            if not name.endswith(".trans.txt")
            and (stem_of(name) not in stems or name.lower().endswith(_TABLE_SUFFIXES))
        ]

    def is_item(self, name: str) -> bool:
        return name.lower().endswith(self.reading.kind.suffixes)

    def place(self, name: str) -> Place:
        return Place(self.folder.blob(name), self.reading, self.folder)

    def split_of(self, name: str) -> Split | None:
        """That of the folder in which a file lies."""
        return self.splits.get(folder_of(name, self.splits) or "")

    def has_folder(self, name: str, split: Split) -> bool:
        """Whether a folder of that split's items lies beside a file, or around it."""
        is_around = self.filled_splits.get(folder_of(name, self.filled_splits) or "") == split
        return is_around or parent_of(name) in self._homes[split]

    def manifest(self) -> Manifest:
        return Manifest.collect(self._batches())

    def count_unused(self, used: Collection[str]) -> None:
        suffixes = (posixpath.splitext(name)[1].lower() for name in self.others if name not in used)
        for suffix, count in sorted(Counter(suffixes).items()):
            reason = f"not {self.reading.kind.noun} ({suffix[:12] or 'no extension'})"
            self.reading.notes.pass_over(reason, count)

    def _batches(self) -> Iterator[Batch]:
        transcripts, placing_of = self._transcripts(), cache(self._placing)
        by_prefix = {} if self.filled_splits else split_by_prefix(self.media)
        for first in range(0, len(self.media), BATCH_ROWS):
            names = self.media[first : first + BATCH_ROWS]
            blobs = [self.folder.blob(name) for name in names]
            paths = [name.rpartition("/") for name in names]
            placings = [placing_of(parent) for parent, _, _ in paths]
            splits, starts, speakers, reasons = map(list, zip(*placings, strict=True))
            yield with_columns(
                None,
                file=[storable(blob.file) for blob in blobs],
                stamp=[blob.stamp for blob in blobs],
                name=[start + path[2] for start, path in zip(starts, paths, strict=True)],
                split=[by_prefix[name] for name in names] if by_prefix else splits,
                speaker=speakers if self.reading.kind.is_timed else None,
                passed_over=reasons,
                labels=[transcripts.get(stem_of(name)) for name in names] if transcripts else None,
            )

    def _placing(self, parent: str) -> _Placing:
        if (top := folder_of(parent, self.splits)) is None:
            homes = self._homes["train"]
            reason = "in no split's folder" if "" in homes or folder_of(parent, homes) else None
            return _Placing(None, parent and f"{parent}/", parent.partition("/")[0] or None, reason)
        split, below = self.splits[top], parent.removeprefix(top).lstrip("/")
        above = parent_of(top) if len(self._homes[split]) > 1 else ""
        if not below and self.reading.splits.stated(top, name := posixpath.basename(top)):
            below = name  # it may be a speaker's or a class's
        speaker = below.partition("/")[0] or above.rpartition("/")[2] or None
        return _Placing(split, "".join(f"{each}/" for each in (above, below) if each), speaker)

    @cached_property
    def _homes(self) -> dict[str, set[str]]:
        """For each split, the folders in which its own folders lie."""
        homes: dict[str, set[str]] = defaultdict(set)
        for top, split in self.filled_splits.items():
            homes[split].add(parent_of(top))
        return homes

    def _transcripts(self) -> dict[str, list[tuple[str, str]]]:
        """LibriSpeech's, which has a file of ids and texts for each chapter."""
        found = {}
        for name in self.others:
            if name.endswith(".trans.txt"):
                self.reading.notes.watch((blob := self.folder.blob(name)).file)
                for line in read_lines(blob):
                    key, _, text = line.strip().partition(" ")
                    found[key] = [("transcript", text)]
        return found


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]
