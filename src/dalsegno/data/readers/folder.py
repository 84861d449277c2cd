"""A folder: its files, the subfolders that state splits, and the lists that lie in it."""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.blob import Blob
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Reading
from dalsegno.data.manifest import BATCH_ROWS, Batch, Item, Manifest, with_columns
from dalsegno.data.readers.folder_lists import find_lists
from dalsegno.data.readers.joining import join
from dalsegno.data.readers.lines import read_lines
from dalsegno.data.readers.lists import in_split, name_rows, read_list
from dalsegno.data.splits import Split, folder_of, is_bare, split_folders, stem_of
from dalsegno.errors import InputError


class FolderReader:
    def __init__(self, folder: Folder, reading: Reading) -> None:
        self._folder, self._reading, self._notes = folder, reading, reading.notes
        suffixes = reading.kind.suffixes
        self.media = [name for name in folder.names if name.lower().endswith(suffixes)]
        self._others = [name for name in folder.names if not name.lower().endswith(suffixes)]
        markers = [
            name for name in self._others if name.endswith((".scp", ".csv", ".jsonl", ".jsonl.gz"))
        ]
        self._split_folders = split_folders([*self.media, *markers])
        stems = {stem_of(name) for name in self._others}.intersection(map(stem_of, self.media))
        self.lists = find_lists(self._others, stems, self._split_folders)

    def read(self) -> Manifest:
        items = Manifest.collect(self._file_batches())
        items, beside = self._with_split_lists(items)
        is_described = items.has("listing") and items.has("labels")
        for rows, name in beside:
            items = join(items, rows, decides=None, reason=name)
        if not is_described:
            items = self._with_known_lists(items)
        if not (is_described or beside or items.has("listing")):
            items = self._with_other_lists(items)
        items = self._with_companions(items)
        self.count_unused(set(self._used()))
        return items

    def count_unused(self, used: set[str]) -> None:
        for suffix, count in sorted(Counter(map(_suffix, set(self._others) - used)).items()):
            self._notes.pass_over(f"not {self._reading.kind.noun} ({suffix})", count)

    def _used(self) -> Iterator[str]:
        return (name for name in self._others if self._folder.blob(name).file in self._notes.stamps)

    def _file_batches(self) -> Iterator[Batch]:
        folders = self._split_folders
        with_media = {folder_of(each, folders) for each in {_parent(name) for name in self.media}}
        trained = [each for each in folders if folders[each] == "train" and each in with_media]
        beside_training = {_parent(each) for each in trained}
        transcripts = self._transcripts()

        @cache
        def placed(parent: str) -> tuple[Split | None, str, str | None, str | None]:
            """Its files' split, the start of their names, their speaker, and why not."""
            if (top := folder_of(parent, folders)) is None:
                is_outside = "" in beside_training or folder_of(parent, beside_training)
                reason = "in no split's folder" if is_outside else None
                return None, parent, parent.partition("/")[0] or None, reason
            above, below = _parent(top), parent.removeprefix(top).lstrip("/")
            if len({_parent(each) for each in folders if folders[each] == folders[top]}) == 1:
                above = ""
            speaker = below.partition("/")[0] or above.rpartition("/")[2] or None
            return folders[top], posixpath.join(above, below).rstrip("/"), speaker, None

        for first in range(0, len(self.media), BATCH_ROWS):
            names = self.media[first : first + BATCH_ROWS]
            blobs = [self._folder.blob(name) for name in names]
            splits, starts, speakers, reasons = zip(
                *(placed(_parent(each)) for each in names), strict=True
            )
            bases = [name.rpartition("/")[2] for name in names]
            yield with_columns(
                None,
                file=[blob.file for blob in blobs],
                stamp=[blob.stamp for blob in blobs],
                name=[
                    f"{start}/{base}" if start else base
                    for start, base in zip(starts, bases, strict=True)
                ],
                split=list(splits),
                speaker=list(speakers) if self._reading.kind.is_timed else None,
                passed_over=list(reasons),
                labels=[transcripts.get(stem_of(name)) for name in names] if transcripts else None,
            )

    def _transcripts(self) -> dict[str, list[tuple[str, str]]]:
        """LibriSpeech's, which has a file of ids and texts for each chapter."""
        found = {}
        for name in self._others:
            if name.endswith(".trans.txt"):
                self._notes.watch((blob := self._folder.blob(name)).file)
                for line in read_lines(blob):
                    key, _, text = line.strip().partition(" ")
                    found[key] = [("transcript", text)]
        return found

    def _with_split_lists(self, items: Manifest) -> tuple[Manifest, list[tuple[Manifest, str]]]:
        """Also the lists that stand beside their split's folder, and so only add columns."""
        with_media = {
            folder_of(each, self._split_folders) for each in {_parent(name) for name in self.media}
        }
        beside_folders = {(_parent(each), self._split_folders[each]) for each in with_media if each}
        beside, deciding = [], {}
        for name, split in self.lists.of_splits.items():
            if (_parent(name), split) not in beside_folders:
                if (rows := self._split_rows(name, split)) is not None:
                    deciding[name] = name_rows(
                        rows, self._folder.blob(name).file, self._reading.kind
                    )
            elif (rows := self._usable_rows(name)) is not None:
                beside.append((in_split(rows, split), name))
        if not deciding:
            return items, beside
        listed = Manifest.joined(deciding.values())
        splits = {self.lists.of_splits[name] for name in deciding}
        is_replaced = items.among("split", [*splits, *([None] if "train" in splits else [])])
        if "train" in splits:  # a list's word counts for more than that of a folder far below
            tops = [
                self._folder.blob(each).file + "/"
                for each in self._split_folders
                if "/" not in each
            ]
            is_replaced |= ~_below(items, tops)
        is_listed = items.among("file", listed.distinct("file"))
        reason = f"not in {_some_of(list(deciding))}"
        left = items.where(is_replaced & ~is_listed).map(
            lambda batch: with_columns(batch, passed_over=reason)
        )
        return Manifest.joined([listed, items.where(~is_replaced), left]), beside

    def _split_rows(self, name: str, split: Split) -> Manifest | None:
        """A list with a split's bare name must be right. Others may be logs or results."""
        if not is_bare(stem_of(name)):
            rows = self._usable_rows(name, may_be_unfound=not self.media)
            return None if rows is None else in_split(rows, split)
        blob = self._folder.blob(name)
        try:
            rows = in_split(read_list(blob, self._reading, self._folder), split)
        except InputError as problem:
            rows = Manifest.of([Item(blob, name, split, problem=problem)])
        states_training = "train" in (*self.lists.of_splits.values(), *self._split_folders.values())
        if len(rows) and not _has_usable(rows) and not states_training:
            problem = rows[0].problem
            raise InputError(
                f"{problem.cause}, so its items cannot be kept out of training",
                path=problem.path,
                line=problem.line,
                remedy=f"{problem.remedy} If it is no list of items, rename it.",
            )
        return rows

    def _usable_rows(self, name: str, *, may_be_unfound: bool = False) -> Manifest | None:
        """None for a file that lists no items, though its name suggested so."""
        blob = self._folder.blob(name)
        try:
            rows = read_list(blob, self._reading, self._folder)
        except InputError as problem:
            if "no header" not in problem.cause or may_be_unfound:
                self._notes.warn(f"Not read: {problem.summary}.")
            self._notes.pass_over("lists that could not be read")
            return None
        if _has_usable(rows) or (may_be_unfound and _names_files(rows, self._reading)):
            return rows
        if _names_files(rows, self._reading):
            self._notes.warn(f"Not read: {rows[0].problem.summary}, nor any other that it names.")
        self._notes.pass_over(f"lists that name no {self._reading.kind.noun}")
        return None

    def _with_known_lists(self, items: Manifest) -> Manifest:
        """All at once, as a data set may have one in each of many folders."""
        lists = {}
        for name in self.lists.known:
            if (rows := self._usable_rows(name, may_be_unfound=not self.media)) is not None:
                top = folder_of(name, self._split_folders)
                lists[name] = in_split(rows, self._split_folders[top]) if top else rows
        if not lists:
            return items
        if not len(items):
            blobs = {name: self._folder.blob(name) for name in lists}
            kind = self._reading.kind
            return Manifest.joined(name_rows(lists[name], blobs[name].file, kind) for name in lists)
        rows = Manifest.joined(lists.values())
        if items.has("listing"):  # lists of ids have decided already
            return join(items, rows, decides=None, reason="")
        # A list speaks for its own folder, and for those that hold its files.
        homes = {_parent(self._folder.blob(name).file) + "/" for name in lists}
        is_apart = not _below(items, homes).any()
        decides = np.ones(len(items), bool) if is_apart else _below(items, homes)
        return join(items, rows, decides=decides, reason=f"not in {_some_of(list(lists))}")

    def _with_other_lists(self, items: Manifest) -> Manifest:
        """A table that states splits or parts decides, as does the only source of items."""
        lists = {
            name: self._usable_rows(name, may_be_unfound=not self.media)
            for name in self.lists.others
        }
        tables = {name: rows for name, rows in lists.items() if rows is not None}
        deciding = [
            name
            for name, rows in tables.items()
            if not len(items)
            or rows.has("start")
            or rows.has("channel")
            or (rows.has("split") and not self._split_folders)
        ]
        if len({_parent(name) for name in deciding}) < len(deciding):
            raise InputError(
                f"both {deciding[0]} and {deciding[1]} say how its files are to be used",
                path=self._folder.place,
                remedy="Pass one of them as --data.",
            )
        for name, rows in tables.items():
            if name in deciding:
                decides = _below(items, [_parent(self._folder.blob(name).file) + "/"])
                items = join(items, rows, decides=decides, reason=f"not in {name}")
            elif not deciding:
                is_first = np.asarray(
                    pc.index_in(files := rows.table("file")["file"], files.combine_chunks())
                ) == np.arange(len(rows))
                once = rows if self._reading.kind.one_item_per_file else rows.where(is_first)
                items = join(items, once, decides=None, reason=name)
        return items

    def _with_companions(self, items: Manifest) -> Manifest:
        kind, used = self._reading.kind, set(self._used())
        names = [name for name in self._others if name.lower().endswith(kind.companions)]
        files: dict[str, Blob] = {
            name: self._folder.blob(name) for name in names if name not in used
        }
        if kind.pair is None or not files:
            return items
        for blob in files.values():
            self._notes.watch(blob.file)
        return Manifest.of(kind.pair(list(items), files, self._notes))


def _has_usable(rows: Manifest) -> bool:
    return bool(rows.among("problem", [None]).any())


def _names_files(rows: Manifest, reading: Reading) -> bool:
    return len(rows) > 0 and rows[0].blob.file.lower().endswith(reading.kind.suffixes)


def _below(items: Manifest, prefixes: Collection[str]) -> np.ndarray:
    def is_below(batch: Batch) -> pa.Array:
        folders = pc.replace_substring_regex(batch["file"], "[^/]*$", "").dictionary_encode()
        answers = [each.startswith(starts) for each in folders.dictionary.to_pylist()]
        return pa.array(answers).take(folders.indices)

    starts = tuple(prefixes)
    return items.compute(is_below)


def _some_of(names: list[str]) -> str:
    return " or ".join(names) if len(names) <= 3 else f"{names[0]} or the other lists"


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()[:12] or "no extension"
