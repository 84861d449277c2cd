"""What a folder's files say by their paths alone: the items, their splits and their speakers."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache, cached_property

from dalsegno.data.item import Item
from dalsegno.data.lists.lines import read_lines
from dalsegno.data.lists.rows import DataPath
from dalsegno.data.manifest import Manifest
from dalsegno.data.split_names import Split, folder_of, split_at, split_by_prefix, stem_of

# A folder with one of these may be a split, though its items lie elsewhere.
_LIST_MARKS = (".scp", ".csv", ".jsonl", ".jsonl.gz")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".scp", ".lst", ".parquet", ".gz")


class FolderFiles:
    def __init__(self, source: DataPath) -> None:
        folder, reading = self.folder, self.reading = source.folder, source.reading
        media = list(filter(self.is_item, folder.names))
        outputs = folder.outputs()
        if outputs.issuperset(media):  # then the outputs are what the user means
            outputs = set()
        reading.notes.skip("written by dalsegno commands", len(outputs))
        reading.notes.skip("folders of runs", folder.runs)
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

    def source(self, name: str) -> DataPath:
        return DataPath(self.folder.blob(name), self.reading, self.folder)

    def has_folder(self, name: str, split: Split) -> bool:
        """Whether a folder of that split's items lies beside a file, or around it."""
        return split_at(name, self.filled_splits) == split or parent_of(name) in self._homes[split]

    def manifest(self) -> Manifest:
        transcripts, placing = self._transcripts(), cache(self._placing)
        by_prefix = {} if self.filled_splits else split_by_prefix(self.media)

        def item(name: str) -> Item:
            parent, _, base = name.rpartition("/")
            split, start, speaker, reason = placing(parent)
            return Item(
                self.folder.blob(name),
                start + base,
                by_prefix.get(name, split),
                speaker if self.reading.kind.is_timed else None,
                labels=transcripts.get(stem_of(name), {}),
                skip_reason=reason,
            )

        return Manifest.of(map(item, self.media))

    def count_unused(self, used: Collection[str]) -> None:
        suffixes = (posixpath.splitext(name)[1].lower() for name in self.others if name not in used)
        for suffix, count in sorted(Counter(suffixes).items()):
            reason = f"not {self.reading.kind.noun} ({suffix[:12] or 'no extension'})"
            self.reading.notes.skip(reason, count)

    def _placing(self, parent: str) -> tuple[Split | None, str, str | None, str | None]:
        """For a folder's files: the split, the start of their names, the speaker, why to skip."""
        if (top := folder_of(parent, self.splits)) is None:
            homes = self._homes["train"]
            reason = "in no split's folder" if "" in homes or folder_of(parent, homes) else None
            return None, parent and f"{parent}/", parent.partition("/")[0] or None, reason
        split, below = self.splits[top], parent.removeprefix(top).lstrip("/")
        above = parent_of(top) if len(self._homes[split]) > 1 else ""
        if not below and self.reading.splits.stated(top, name := posixpath.basename(top)):
            below = name  # it may be a speaker's or a class's
        speaker = below.partition("/")[0] or above.rpartition("/")[2] or None
        return split, "".join(f"{each}/" for each in (above, below) if each), speaker, None

    @cached_property
    def _homes(self) -> dict[str, set[str]]:
        """For each split, the folders in which its own folders lie."""
        homes: dict[str, set[str]] = defaultdict(set)
        for top, split in self.filled_splits.items():
            homes[split].add(parent_of(top))
        return homes

    def _transcripts(self) -> dict[str, dict[str, str]]:
        """LibriSpeech's, which has a file of ids and texts for each chapter."""
        found = {}
        for name in self.others:
            if name.endswith(".trans.txt"):
                self.reading.notes.watch((blob := self.folder.blob(name)).file)
                for line in read_lines(blob):
                    key, _, text = line.strip().partition(" ")
                    found[key] = {"transcript": text}
        return found


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]
