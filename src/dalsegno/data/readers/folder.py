"""A folder, read through the lists that lie in it."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.index.survey import without_problems
from dalsegno.data.kind import Reading
from dalsegno.data.manifest import Batch, Item, Manifest, with_columns
from dalsegno.data.readers.folder_files import FolderFiles, parent_of
from dalsegno.data.readers.folder_lists import find_lists
from dalsegno.data.readers.joining import join
from dalsegno.data.readers.lines import read_blocks
from dalsegno.data.readers.lists import NotAList, in_split, name_rows, read_list
from dalsegno.data.readers.naming import parents_of
from dalsegno.data.splits import (
    Split,
    folder_of,
    has_split_cells,
    is_bare,
    mentions_splitting,
    stem_of,
)
from dalsegno.errors import InputError
from dalsegno.media.text import composed

_MOST_FURTHER_LISTS = 100


class FolderReader:
    def __init__(self, files: FolderFiles, reading: Reading) -> None:
        self._files, self._folder = files, files.folder
        self._reading, self._notes = reading, reading.notes
        self.lists = find_lists(files)
        # Those that say which items a split has, as no folder of that split stands beside them.
        filled = {(parent_of(top), split) for top, split in files.filled_splits.items()}
        self._deciding: dict[str, Split] = {
            name: split
            for name, split in self.lists.of_splits.items()
            if (parent_of(name), split) not in filled
        }
        for name in self.lists.known:
            if (top := folder_of(name, files.splits)) and top not in files.filled_splits:
                self._deciding[name] = files.splits[top]

    def read(self) -> Manifest:
        items = self._with_split_lists(self._files.manifest())
        is_described = items.has("listing") and items.has("labels")
        beside = {
            name: each for name, each in self.lists.of_splits.items() if name not in self._deciding
        }
        for name, split in beside.items():
            if (rows := self._rows(name)) is not None:
                items = join(items, in_split(rows, split))
        if not is_described:
            items = self._with_known_lists(items)
        if not beside and not items.has("listing"):
            items = self._with_other_lists(items)
        items = self._with_companions(self._with_further_splits(items))
        self._files.count_unused(self._read_names())
        return items

    def _with_split_lists(self, items: Manifest) -> Manifest:
        read = {name: self._split_rows(name, split) for name, split in self._deciding.items()}
        lists = {name: rows for name, rows in read.items() if rows is not None}
        if not lists:
            return items
        listed = Manifest.joined(self._named(rows, name) for name, rows in lists.items())
        splits = {self._deciding[name] for name in lists}
        is_replaced = items.among("split", [*splits, *([None] if "train" in splits else [])])
        if "train" in splits:  # a list's word counts for more than that of a folder far below
            tops = [f"{top}/" for top in self._files.splits if "/" not in top]
            is_replaced |= ~self._below(items, tops)
        unlisted = items.where(is_replaced & ~items.among("file", listed.distinct("file")))
        reason = f"not in {_some_of(list(lists))}"
        left = unlisted.map(lambda batch: with_columns(batch, passed_over=reason))
        return Manifest.joined([listed, items.where(~is_replaced), left])

    def _split_rows(self, name: str, split: Split) -> Manifest | None:
        """A list with a split's bare name must be right. Others may be logs or results."""
        blob, is_sure = self._folder.blob(name), is_bare(stem_of(name))
        try:
            rows = read_list(blob, self._reading, self._folder)
        except InputError as problem:
            if not is_sure and (isinstance(problem, NotAList) or name.endswith((".json", ".txt"))):
                return self._pass_over()
            rows, is_sure = Manifest.of([Item(blob, name, problem=problem)]), True
        if not (is_sure or _has_usable(rows) or self._names_items(rows)):
            return self._pass_over()
        stated = (*self._deciding.values(), *self._files.filled_splits.values())
        if "train" not in stated and rows.has("problem"):
            # Training takes all that is left, which may be what a faulty row was meant to name.
            if not _has_usable(rows):
                first = rows[0].problem
                raise InputError(
                    f"{first.cause}, so its items cannot be kept out of training",
                    path=first.path,
                    line=first.line,
                    remedy=f"{first.remedy} If it is no list of items, rename it.",
                )
            rows = without_problems(rows, self._notes.problems)
        return in_split(rows, split)

    def _with_known_lists(self, items: Manifest) -> Manifest:
        """All at once, as a data set may have one in each of many folders."""
        lists, splits = {}, self._files.splits
        for name in self.lists.known:
            if name not in self._deciding and (rows := self._rows(name)) is not None:
                top = folder_of(name, splits)
                lists[name] = in_split(rows, splits[top]) if top else rows
        if not lists:
            return items
        if not len(items):
            return Manifest.joined(self._named(rows, name) for name, rows in lists.items())
        rows = Manifest.joined(lists.values())
        if items.has("listing"):  # lists of bare paths have decided already
            return join(items, rows)
        # A list speaks for its own folder or, if that holds no items, for all.
        decides = self._below(items, [name[: name.rfind("/") + 1] for name in lists])
        return join(items, rows, decides | ~decides.any(), f"not in {_some_of(list(lists))}")

    def _with_other_lists(self, items: Manifest) -> Manifest:
        """A table that states splits or parts decides, as does the only source of items."""
        tables = {
            name: rows for name in self.lists.others if (rows := self._rows(name)) is not None
        }
        deciding = [
            name for name in tables if not len(items) or self._changes_examples(tables[name])
        ]
        if len(set(map(parent_of, deciding))) < len(deciding):
            raise self._ambiguous(deciding)
        for name in deciding:
            decides = self._below(items, [name[: name.rfind("/") + 1]])
            items = join(items, tables[name], decides, f"not in {name}")
        for rows in () if deciding else tables.values():
            items = join(items, rows if self._reading.kind.one_item_per_file else _first_rows(rows))
        return items

    def _with_further_splits(self, items: Manifest) -> Manifest:
        """A table anywhere else may hold items out, for a split that the folder lacks so far."""
        stated = items.distinct("split").to_pylist()
        lacking = [split for split in ("val", "test") if split not in stated]
        read = self._read_names()
        names = [name for name in self.lists.further if name not in read] if lacking else []
        names.sort(key=lambda name: name.count("/"))
        tables: dict[str, Manifest] = {}
        for name in names[:_MOST_FURTHER_LISTS]:
            blob = self._folder.blob(name)
            with suppress(InputError):  # `require_placed` stops at one that matters
                is_text = not name.endswith(".parquet")
                if mentions_splitting(stem_of(name)) or (
                    is_text and has_split_cells(next(read_blocks(blob), ""))
                ):
                    rows = read_list(blob, self._reading, self._folder)
                    held_out = rows.where(rows.among("split", lacking))
                    tables |= {name: held_out} if _has_usable(held_out) else {}
        if len(tables) > 1 and not stated:
            raise self._ambiguous(list(tables))
        if len(tables) != 1:
            return items
        [rows] = tables.values()
        if rows.has("start"):  # the items that they overlap leave training later
            return Manifest.joined([items, self._named(rows, *tables)])
        rows = without_problems(rows, self._notes.problems)
        return join(items, _first_rows(rows).map(lambda batch: batch.select(["file", "split"])))

    def _ambiguous(self, names: list[str]) -> InputError:
        return InputError(
            f"both {names[0]} and {names[1]} say how its files are to be used",
            path=self._folder.place,
            remedy="Pass one of them as --data.",
        )

    def _with_companions(self, items: Manifest) -> Manifest:
        kind, lists = self._reading.kind, self._read_names()
        names = [name for name in self._files.others if name.lower().endswith(kind.companions)]
        files = {name: self._folder.blob(name) for name in names if name not in lists}
        if kind.pair is None or not files:
            return items
        for blob in files.values():
            self._notes.watch(blob.file)
        return Manifest.of(kind.pair(list(items), files, self._notes))

    def _rows(self, name: str) -> Manifest | None:
        """None for a file that lists none of the items, though its name suggested so."""
        try:
            rows = read_list(self._folder.blob(name), self._reading, self._folder)
        except NotAList:
            return self._pass_over()
        except InputError as problem:
            if name.lower().endswith(".json") or (
                name in self.lists.others and "UTF" in problem.cause
            ):
                self._notes.warn(f"Not read: {problem.summary}.")
            else:
                self._notes.problems.add(problem)
            return self._pass_over()
        if _has_usable(rows):
            return rows
        if self._names_items(rows):
            if not self._files.media or self._changes_examples(rows):
                return rows
            self._notes.warn(f"Not read: {rows[0].problem.summary}, nor any other that it names.")
        return self._pass_over()

    def _pass_over(self) -> Manifest | None:
        self._notes.pass_over(f"not lists of these {self._reading.kind.noun}")
        return None

    def _changes_examples(self, rows: Manifest) -> bool:
        has_splits = rows.has("split") or "split" in rows[0].labels
        states_splits = has_splits and not self._files.filled_splits
        return states_splits or rows.has("start") or rows.has("channel")

    def _names_items(self, rows: Manifest) -> bool:
        return len(rows) > 0 and rows[0].blob.file.lower().endswith(self._reading.kind.suffixes)

    def _named(self, rows: Manifest, name: str) -> Manifest:
        return name_rows(rows, self._folder.blob(name).file, self._reading.kind)

    def _read_names(self) -> set[str]:
        read = self._notes.stamps
        return {name for name in self._files.others if self._folder.blob(name).file in read}

    def _below(self, items: Manifest, folders: Collection[str]) -> np.ndarray:
        """Which items lie in these relative folders, each of which is empty or ends in a slash."""

        def is_below(batch: Batch) -> pa.Array:
            parents = parents_of(batch["file"]).dictionary_encode()
            own = map(composed, parents.dictionary.to_pylist())
            answers = [folder_of(each, starts) is not None for each in own]
            return pa.array(answers).take(parents.indices)

        starts = {composed(self._folder.prefix + each).rstrip("/") for each in folders}
        return items.compute(is_below)


def _has_usable(rows: Manifest) -> bool:
    return bool(rows.among("problem", [None]).any())


def _first_rows(rows: Manifest) -> Manifest:
    """One for each file."""
    files = rows.table("file")["file"]
    return rows.where(
        np.asarray(pc.index_in(files, files.combine_chunks())) == np.arange(len(rows))
    )


def _some_of(names: list[str]) -> str:
    return " or ".join(names) if len(names) <= 3 else f"{names[0]} or the other lists"
