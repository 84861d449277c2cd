"""The lists in a folder. One either decides which items there are, or adds its columns to them.

The first of these decides: lists named after splits that have no folder of items; a list that a
layout knows by name, such as `metadata.csv`; a table at the top with splits, times or channels.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache

import numpy as np

from dalsegno.data import layouts
from dalsegno.data.item import Item
from dalsegno.data.layouts.folder.files import FolderFiles, parent_of
from dalsegno.data.layouts.folder.statements import states_splits
from dalsegno.data.lists.cells import Ambiguous
from dalsegno.data.lists.rows import LIST_SUFFIXES, PLAIN_SUFFIXES
from dalsegno.data.manifest import Manifest, translated, with_columns
from dalsegno.data.naming import in_split, join, parents_of
from dalsegno.data.split_names import (
    Split,
    folder_of,
    is_bare,
    split_among,
    split_at,
    split_of_file,
    stem_of,
)
from dalsegno.errors import InputError
from dalsegno.media.text import composed

_SUFFIX_ORDER = ("csv", "jsonl", "scp", "tsv", "json")
_MOST_FURTHER_LISTS = 100


class FolderLists:
    def __init__(self, files: FolderFiles) -> None:
        self._files, self._reading = files, files.reading
        self._names = [n for n in files.lone_others if n.lower().endswith(LIST_SUFFIXES)]
        self._rows = cache(self._read)
        self.names_read: set[str] = set()
        """Those that turned out to list items."""

    def applied_to(self, items: Manifest) -> Manifest:
        files, splits = self._files, self._lists_of_splits()
        rest = [n for n in self._names if n not in splits]
        rest = [name for name in rest if split_at(name, files.splits) or not split_of_file(name)]
        known = self._known_lists(rest)
        for name in list(known):  # as in Kaldi's data/train/, whose audio lies elsewhere
            if (top := folder_of(name, files.splits)) and top not in files.filled_splits:
                splits[name] = files.splits[top]
                known.remove(name)
        adding = {name: split for name, split in splits.items() if files.has_folder(name, split)}
        items = self._with_splits_replaced(items, {n: splits[n] for n in splits if n not in adding})
        is_described = items.has("listing") and items.label_names()
        for name, split in adding.items():
            items = join(items, self._rows(name, split))
        if not is_described:
            items = self._with_tables(items, known, decide=not items.has("listing"))
        if not adding and not items.has("listing"):
            items = self._with_top_tables(items, rest, set(map(parent_of, known)))
        return self._with_missing_splits(items, [n for n in rest if n not in self.names_read])

    def _lists_of_splits(self) -> dict[str, Split]:
        """One list may come in several formats, and as Lhotse's three parts: one is read."""
        stated = {name: s for name in self._names if (s := self._reading.splits.of_file(name))}
        # `train: [test_tones.csv]` only makes a list ordinary.
        chosen = {n: s for n, s in stated.items() if s != "train" or split_of_file(n) in (None, s)}
        names = [name for name in self._names if name not in stated and split_of_file(name)]
        names = [name for name in names if split_at(name, self._files.splits) in (None, "train")]
        splits, by_split = split_among(map(stem_of, names)), defaultdict(list)
        for name in sorted(names, key=self._preference):
            by_split[splits[stem_of(name)]].append(name)
        for split in by_split.keys() - set(chosen.values()):
            best = self._preference(by_split[split][0])[:2]
            lists = [name for name in by_split[split] if self._preference(name)[:2] == best]
            chosen |= dict.fromkeys({n.rpartition(".")[0]: n for n in lists[::-1]}.values(), split)
        return dict(sorted(chosen.items()))

    def _preference(self, name: str) -> tuple[int, int, bool, int]:
        """`train.csv` comes before `train_small.csv`, and cuts before their recordings."""
        is_plain, rank = is_bare(stem_of(name)), layouts.rank_of(name)
        rank = -1 if is_plain else len(layouts.NAMES) if rank is None else rank
        is_unwanted = (
            bool(self._reading.data.layout) and self._layout(name) != self._reading.data.layout
        )
        suffix = name.lower().removesuffix(".gz").rpartition(".")[2]
        return rank, is_plain * name.count("/"), is_unwanted, (*_SUFFIX_ORDER, suffix).index(suffix)

    def _known_lists(self, names: list[str]) -> list[str]:
        """One for each folder. Two of different layouts are for `data.layout` to choose from."""
        by_folder: dict[str, list[str]] = defaultdict(list)
        ranks = {name: rank for name in names if (rank := layouts.rank_of(name)) is not None}
        for name in sorted(ranks, key=lambda name: (name.count("/"), ranks[name])):
            if not (name.endswith("wav.scp") and folder_of(parent_of(parent_of(name)), by_folder)):
                by_folder[parent_of(name)].append(name)  # but not Kaldi's split4/1/wav.scp
        for rivals in (each for each in by_folder.values() if len(each) > 1):
            usable = {self._layout(name): name for name in reversed(rivals) if self._rows(name)}
            wanted = [usable[name] for name in usable if name == self._reading.data.layout]
            rivals[:] = wanted or sorted(usable.values())
            if len(rivals) > 1:
                choices = " or ".join(f"data.layout={self._layout(name)}" for name in rivals)
                raise self._ambiguous(rivals, f"Choose with {choices}, or pass one as --data.")
        return sorted(name for each in by_folder.values() for name in each)

    def _with_splits_replaced(self, items: Manifest, splits: dict[str, Split]) -> Manifest:
        lists = {name: rows for name, split in splits.items() if (rows := self._rows(name, split))}
        if not lists:
            return items
        listed, replaced = Manifest.joined(lists.values()), [splits[name] for name in lists]
        is_replaced, is_unstated = items.among("split", replaced), items.among("split", [None])
        if "train" in replaced:  # a list's word counts for more than that of a folder far below
            is_replaced |= ~self._below(items, [t for t in self._files.splits if "/" not in t])
        elif "train" not in self._files.filled_splits.values():
            # Training takes all that is left, which may be what a faulty row was meant to name.
            listed = listed.without_problems(self._reading.notes.problems)
        is_listed = items.among("file", listed.distinct("file"))
        left = items.where(is_replaced & ~is_listed)
        left = left.map(lambda batch: with_columns(batch, skip_reason=_not_in(lists)))
        kept = items.where(~is_replaced & ~(is_listed & is_unstated))
        return Manifest.joined([listed, kept, left])

    def _with_tables(self, items: Manifest, names: Collection[str], *, decide: bool) -> Manifest:
        """All at once, as a data set may have one in each of many folders."""
        lists = {name: rows for name in names if (rows := self._rows(name))}
        splits = {name: split_at(name, self._files.splits) for name in lists}
        rows = Manifest.joined(in_split(lists[name], splits[name]) for name in lists)
        if not (rows and items and decide):
            return join(items, rows) if items else rows
        # A list speaks for its own folder or, if that holds no items, for all.
        decides = self._below(items, map(parent_of, lists))
        return join(items, rows, decides | ~decides.any(), _not_in(lists))

    def _with_top_tables(self, items: Manifest, names: list[str], taken: set[str]) -> Manifest:
        def changes_examples(rows: Manifest) -> bool:
            has_splits = rows.has("split") or "split" in rows[0].labels
            return (has_splits and not self._files.filled_splits) or rows.has("start", "channel")

        names = [name for name in names if parent_of(name) in {"", *self._files.splits} - taken]
        names = [n for n in names if not n.lower().endswith(PLAIN_SUFFIXES) and self._rows(n)]
        deciding = [name for name in names if not items or changes_examples(self._rows(name))]
        if len(set(map(parent_of, deciding))) < len(deciding):
            raise self._ambiguous(deciding)
        for rows in () if deciding else map(self._rows, names):
            items = join(items, rows if self._reading.kind.one_item_per_file else rows.firsts())
        return self._with_tables(items, deciding, decide=True)

    def _with_missing_splits(self, items: Manifest, names: list[str]) -> Manifest:
        missing = [split for split in ("val", "test") if not items.among("split", [split]).any()]
        names = [n for n in names if missing and not self._reading.splits.of_file(n)]
        names = sorted(names, key=lambda name: name.count("/"))[:_MOST_FURTHER_LISTS]
        tables = {n: self._rows(n) for n in names if states_splits(self._files.folder.blob(n))}
        tables = {
            n: held for n, x in tables.items() if (held := x.where(x.among("split", missing)))
        }
        if len(tables) > 1 and len(missing) > 1:
            raise self._ambiguous(tables)
        self.names_read -= set(names) - (set(tables) if len(tables) == 1 else set())
        for rows in tables.values() if len(tables) == 1 else ():
            rows = rows.without_problems(self._reading.notes.problems)
            if rows.has("start"):  # the items that they overlap leave training later
                return Manifest.joined([items, rows])
            return join(items, rows.firsts().map(lambda batch: batch.select(["file", "split"])))
        return items

    def _read(self, name: str, split: Split | None = None) -> Manifest:
        """Empty for a log or a result. A list with a split's bare name must be right."""
        source, must_be_right = self._files.source(name), bool(split) and is_bare(stem_of(name))
        try:
            rows = layouts.read_layout(source)
        except Ambiguous:
            raise
        except InputError as problem:
            is_other = isinstance(problem, layouts.NoLayout) or name.endswith((".json", ".txt"))
            if split and (must_be_right or not is_other):
                return Manifest.of([Item(source.blob, name, split, problem=problem)])
            if not is_other and (layouts.rank_of(name) is not None or "UTF" not in problem.cause):
                self._reading.notes.problems.add(problem)
            elif not isinstance(problem, layouts.NoLayout):
                self._reading.notes.warn(f"Not read: {problem.summary}.")
            return Manifest()
        if rows.among("problem", [None]).any():
            self.names_read.add(name)
        elif not (must_be_right or any(self._files.is_item(row.blob.file) for row in rows[:1])):
            return Manifest()
        return in_split(rows, split)

    def _layout(self, name: str) -> str | None:
        with suppress(InputError):
            return layouts.layout_of(self._files.source(name))
        return None

    def _ambiguous(self, names: Iterable[str], remedy: str = "Pass one as --data.") -> InputError:
        cause = f"both {' and '.join(sorted(names)[:2])} say how its files are to be used"
        return InputError(cause, path=self._files.folder.uri, remedy=remedy)

    def _below(self, items: Manifest, folders: Iterable[str]) -> np.ndarray:
        """Which items lie in these relative folders."""
        starts = {composed(self._files.folder.prefix + each).rstrip("/") for each in folders}

        def is_below(parent: str) -> bool:
            return folder_of(composed(parent), starts) is not None

        return items.compute(lambda batch: translated(parents_of(batch["file"]), is_below))


def _not_in(lists: Collection[str]) -> str:
    return f"not in {' or '.join(lists) if len(lists) <= 3 else f'{min(lists)} or the other lists'}"
