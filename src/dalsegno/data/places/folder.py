"""A folder, read through the lists that lie in it. Each list is read once, in one of two roles.

A list *decides* which items there are, or it only *adds* its columns and splits to the items that
the folder or another list gave. Whatever is left unread goes to `statements.py`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from dalsegno.data import layouts
from dalsegno.data.index.survey import without_problems
from dalsegno.data.kind import Reading
from dalsegno.data.manifest import Item, Manifest, translated, with_columns
from dalsegno.data.places.cells import Ambiguous
from dalsegno.data.places.folder_files import FolderFiles, parent_of
from dalsegno.data.places.joining import join
from dalsegno.data.places.lists import NotAList, in_split, name_rows, read_list
from dalsegno.data.places.naming import parents_of
from dalsegno.data.places.statements import states_splits
from dalsegno.data.readers.rows import LIST_SUFFIXES, PLAIN_SUFFIXES, ListFile
from dalsegno.data.split_names import (
    Split,
    folder_of,
    is_bare,
    is_sure,
    mentions_splitting,
    split_among,
    split_of_word,
    stem_of,
)
from dalsegno.errors import InputError
from dalsegno.media.text import composed

_SUFFIX_ORDER = ("csv", "jsonl", "scp", "tsv", "json")
_DEEPEST_SPLIT_LIST = 2
_MOST_FURTHER_LISTS = 100


class FolderReader:
    def __init__(self, files: FolderFiles, reading: Reading) -> None:
        self._files, self._reading, self._notes = files, reading, reading.notes
        self.read_lists: set[str] = set()
        """Those that turned out to list items."""
        names = [name for name in files.lone_others if name.lower().endswith(LIST_SUFFIXES)]
        names = [] if reading.layout == "folder" else names
        self.of_splits = self._split_lists(names)
        """Those named after a split, such as `train.csv` and `cuts_dev.jsonl`."""
        self._rest = [
            name
            for name in names
            if name not in self.of_splits and (folder_of(name, files.splits) or not _split_of(name))
        ]
        self.known: dict[str, list[str]] = {}
        """By their folder, those that a layout calls by name, such as `metadata.csv`."""
        for name in sorted(filter(_is_known, self._rest), key=lambda n: (n.count("/"), _rank(n))):
            if not (name.endswith("wav.scp") and folder_of(parent_of(parent_of(name)), self.known)):
                self.known.setdefault(parent_of(name), []).append(name)  # not Kaldi's split4/1/

    def read(self) -> Manifest:
        files, known = self._files, self._known_lists()
        filled = {(parent_of(top), split) for top, split in files.filled_splits.items()}
        adding = {n: s for n, s in self.of_splits.items() if (parent_of(n), s) in filled}
        deciding = {n: s for n, s in self.of_splits.items() if n not in adding}
        for name in known:
            if (top := folder_of(name, files.splits)) and top not in files.filled_splits:
                deciding[name] = files.splits[top]
        items = self._with_split_lists(files.manifest(), deciding, known)
        is_described = items.has("listing") and items.has("labels")
        for name, split in adding.items():
            if rows := self._rows(name):
                items = join(items, in_split(rows, split))
        if known and not is_described:
            items = self._with_known_lists(items, known)
        if not adding and not items.has("listing"):
            items = self._with_other_lists(items)
        return self._with_further_splits(items)

    def _split_lists(self, names: list[str]) -> dict[str, Split]:
        """One list may come in several formats, and as Lhotse's three parts: one is read."""
        files, by_split = self._files, defaultdict(list)

        def may_state_a_split(name: str) -> bool:
            """Inside a split's folder, only a list that holds part of training out does."""
            if (top := folder_of(name, files.splits)) is None:
                is_near = name.count("/") <= _DEEPEST_SPLIT_LIST
                return is_near or parent_of(name) not in files.item_folders
            is_held_out = is_sure(stem_of(name)) and _split_of(name) != "train"
            return is_held_out and files.splits[top] == "train" and parent_of(name) == top

        stated = {name: split for name in names if (split := self._reading.splits.of_file(name))}
        names = [n for n in names if n not in stated and _split_of(n) and may_state_a_split(n)]
        splits = split_among(map(stem_of, names))
        for name in sorted(names, key=self._preference):
            by_split[splits[stem_of(name)]].append(name)
        has_bare_training = any(is_bare(stem_of(name)) for name in by_split.get("train", ()))
        # `train: [test_tones.csv]` only makes a list ordinary.
        chosen = {n: s for n, s in stated.items() if s != "train" or _split_of(n) in (None, s)}
        for split in by_split.keys() - set(chosen.values()):
            best, *_ = lists = by_split[split]
            if is_bare(stem_of(best)) and has_bare_training:
                lists = [
                    n for n in lists if is_bare(stem_of(n)) and n.count("/") == best.count("/")
                ]
            elif _is_known(best):
                lists = [name for name in lists if _rank(name) == _rank(best)]
            firsts = {(parent_of(name), stem_of(name).lower()): name for name in reversed(lists)}
            chosen |= dict.fromkeys(firsts.values(), split)
        return dict(sorted(chosen.items()))

    def _preference(self, name: str) -> tuple[bool, int, int, bool, int, str]:
        suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
        is_unwanted = bool(self._reading.layout) and self._layout(name) != self._reading.layout
        order = (*_SUFFIX_ORDER, suffix).index(suffix)
        return not is_bare(stem_of(name)), _rank(name), name.count("/"), is_unwanted, order, name

    def _known_lists(self) -> dict[str, Manifest | None]:
        """One for each folder, with its rows if they had to be read for the choice."""
        chosen: dict[str, Manifest | None] = {}
        for names in self.known.values():
            if len(names) == 1:
                chosen[names[0]] = None
                continue
            rivals = {self._layout(name): name for name in reversed(names)}
            wanted = [rivals[each] for each in rivals if each == self._reading.layout]
            lists = {name: rows for name in wanted or rivals.values() if (rows := self._rows(name))}
            if len(lists) > 1:
                choices = " or ".join(f"data.layout={self._layout(name)}" for name in sorted(lists))
                raise self._ambiguous(lists, f"Choose with {choices}, or pass one as --data.")
            chosen |= lists
        return dict(sorted(chosen.items()))

    def _with_split_lists(
        self, items: Manifest, deciding: dict[str, Split], known: dict[str, Manifest | None]
    ) -> Manifest:
        has_training = "train" in (*deciding.values(), *self._files.filled_splits.values())
        lists = {}
        for name, split in deciding.items():
            if rows := known.pop(name, None) or self._split_rows(name, has_training):
                lists[name] = in_split(rows, split)
        if not lists:
            return items
        listed = Manifest.joined(self._named(rows, name) for name, rows in lists.items())
        splits = {deciding[name] for name in lists}
        is_replaced = items.among("split", [*splits, *([None] if "train" in splits else [])])
        if "train" in splits:  # a list's word counts for more than that of a folder far below
            is_replaced |= ~self._below(
                items, [top for top in self._files.splits if "/" not in top]
            )
        is_listed = items.among("file", listed.distinct("file"))
        left = items.where(is_replaced & ~is_listed)
        left = left.map(lambda batch: with_columns(batch, passed_over=_not_in(lists)))
        is_kept = ~is_replaced & ~(is_listed & items.among("split", [None]))
        return Manifest.joined([listed, items.where(is_kept), left])

    def _split_rows(self, name: str, has_training: bool) -> Manifest | None:
        """A list with a split's bare name must be right. Others may be logs or results."""
        rows, must_be_right = self._read(name), is_bare(stem_of(name))
        if isinstance(rows, InputError):
            if not must_be_right and (
                isinstance(rows, NotAList) or name.endswith((".json", ".txt"))
            ):
                return None
            unread = Item(self._files.folder.blob(name), name, problem=rows)
            rows, must_be_right = Manifest.of([unread]), True
        if _has_usable(rows):
            self.read_lists.add(name)
        elif not (must_be_right or self._names_items(rows)):
            return None
        if has_training or not rows.has("problem"):
            return rows
        # Training takes all that is left, which may be what a faulty row was meant to name.
        if not _has_usable(rows) and (first := rows[0].problem):
            raise InputError(
                f"{first.cause}, so its items cannot be kept out of training",
                path=first.path,
                line=first.line,
                remedy=f"{first.remedy} If it holds nothing out, pass "
                f"'data.splits={{train: [{name}]}}'.",
            )
        return without_problems(rows, self._notes.problems)

    def _with_known_lists(self, items: Manifest, known: dict[str, Manifest | None]) -> Manifest:
        """All at once, as a data set may have one in each of many folders."""
        lists, splits = {}, self._files.splits
        for name, read in known.items():
            if rows := read or self._rows(name):
                top = folder_of(name, splits)
                lists[name] = in_split(rows, splits[top]) if top else rows
        if not lists or not len(items):
            return items or Manifest.joined(self._named(lists[name], name) for name in lists)
        rows = Manifest.joined(lists.values())
        if items.has("listing"):  # lists of bare paths have decided already
            return join(items, rows)
        # A list speaks for its own folder or, if that holds no items, for all.
        decides = self._below(items, map(parent_of, lists))
        return join(items, rows, decides | ~decides.any(), _not_in(lists))

    def _with_other_lists(self, items: Manifest) -> Manifest:
        """A table that states splits or parts decides, as does the only source of items."""
        tops = {"", *self._files.splits} - set(self.known)
        names = [n for n in self._rest if parent_of(n) in tops]
        names = [name for name in names if not name.lower().endswith(PLAIN_SUFFIXES)]
        tables = {name: rows for name in names if (rows := self._rows(name))}
        deciding = [n for n in tables if not len(items) or self._changes_examples(tables[n])]
        if len(set(map(parent_of, deciding))) < len(deciding):
            raise self._ambiguous(deciding)
        for name in deciding:
            items = join(
                items, tables[name], self._below(items, [parent_of(name)]), _not_in([name])
            )
        for rows in () if deciding else tables.values():
            items = join(items, rows if self._reading.kind.one_item_per_file else _first_rows(rows))
        return items

    def _with_further_splits(self, items: Manifest) -> Manifest:
        """A table anywhere else may hold items out, for a split that the folder lacks so far."""
        stated = items.distinct("split").to_pylist()
        lacking = [split for split in ("val", "test") if split not in stated]
        names = [name for name in self._rest if lacking and name not in self.read_lists]
        tables: dict[str, Manifest] = {}
        for name in sorted(names, key=lambda name: name.count("/"))[:_MOST_FURTHER_LISTS]:
            blob = self._files.folder.blob(name)
            if self._reading.splits.of_file(name) is None and states_splits(blob):
                rows = self._read(name)  # `statements.py` stops at an unreadable one that matters
                if isinstance(rows, InputError):
                    continue
                if _has_usable(held_out := rows.where(rows.among("split", lacking))):
                    tables[name] = held_out
        if len(tables) > 1 and not stated:
            raise self._ambiguous(tables)
        if len(tables) != 1:
            return items
        [(name, rows)] = tables.items()
        self.read_lists.add(name)
        if rows.has("start"):  # the items that they overlap leave training later
            return Manifest.joined([items, self._named(rows, name)])
        rows = without_problems(rows, self._notes.problems)
        return join(items, _first_rows(rows).map(lambda batch: batch.select(["file", "split"])))

    def _rows(self, name: str) -> Manifest | None:
        """None for a file that lists none of the items, though its name suggested so."""
        if isinstance(rows := self._read(name), NotAList):
            return None
        if isinstance(rows, InputError):
            if name.lower().endswith(".json") or (not _is_known(name) and "UTF" in rows.cause):
                self._notes.warn(f"Not read: {rows.summary}.")
            else:
                self._notes.problems.add(rows)
            return None
        if _has_usable(rows):
            self.read_lists.add(name)
        elif not self._names_items(rows):
            return None
        elif self._files.media and not self._changes_examples(rows):
            self._notes.warn(f"Not read: {name}, as none of the files that it names is there.")
            return None
        return rows

    def _read(self, name: str) -> Manifest | InputError:
        try:
            return read_list(self._files.folder.blob(name), self._reading, self._files.folder)
        except Ambiguous:
            raise
        except InputError as problem:
            return problem

    def _layout(self, name: str) -> str | None:
        with suppress(InputError):
            return layouts.layout_of(ListFile(self._files.folder.blob(name), self._reading))
        return None

    def _ambiguous(self, names: Iterable[str], remedy: str = "Pass one as --data.") -> InputError:
        cause = f"both {' and '.join(sorted(names)[:2])} say how its files are to be used"
        return InputError(cause, path=self._files.folder.place, remedy=remedy)

    def _changes_examples(self, rows: Manifest) -> bool:
        has_splits = rows.has("split") or "split" in rows[0].labels
        states_splits = has_splits and not self._files.filled_splits
        return states_splits or rows.has("start") or rows.has("channel")

    def _names_items(self, rows: Manifest) -> bool:
        return len(rows) > 0 and rows[0].blob.file.lower().endswith(self._reading.kind.suffixes)

    def _named(self, rows: Manifest, name: str) -> Manifest:
        return name_rows(rows, self._files.folder.blob(name).file, self._reading.kind)

    def _below(self, items: Manifest, folders: Iterable[str]) -> np.ndarray:
        """Which items lie in these relative folders."""
        starts = {composed(self._files.folder.prefix + each).rstrip("/") for each in folders}
        return items.compute(
            lambda batch: translated(
                parents_of(batch["file"]), lambda each: bool(folder_of(composed(each), starts))
            )
        )


def _split_of(name: str) -> Split | None:
    """`test_split.csv` has one split, and `train_test_split.csv` and `eval_partition.txt` all."""
    stem = stem_of(name)
    return None if mentions_splitting(stem.lower().replace("split", "")) else split_of_word(stem)


def _rank(name: str) -> int:
    return len(layouts.NAMES) if (rank := layouts.rank_of(name)) is None else rank


def _is_known(name: str) -> bool:
    return layouts.rank_of(name) is not None


def _has_usable(rows: Manifest) -> bool:
    return bool(rows.among("problem", [None]).any())


def _first_rows(rows: Manifest) -> Manifest:
    """One for each file."""
    files = rows.table("file")["file"]
    firsts = np.asarray(pc.index_in(files, files.combine_chunks()))
    return rows.where(firsts == np.arange(len(rows)))


def _not_in(lists: Collection[str]) -> str:
    return f"not in {' or '.join(lists) if len(lists) <= 3 else f'{min(lists)} or the other lists'}"
