"""Tells from their names which of a folder's files are lists, and what part each plays."""

import re
from collections import defaultdict
from typing import NamedTuple

from dalsegno.data.readers.folder_files import FolderFiles
from dalsegno.data.readers.lists import LIST_SUFFIXES, PLAIN_SUFFIXES
from dalsegno.data.splits import (
    Split,
    folder_of,
    is_bare,
    is_sure,
    mentions_splitting,
    split_among,
    split_of_word,
    stem_of,
)

# The lists of known layouts. Where a folder has several, the earliest is read.
_KNOWN = [
    re.compile(pattern)
    for pattern in (
        r"metadata(_\w+)?\.(csv|tsv|jsonl|json|parquet)",
        r"wav\.scp",
        r"(\w+_)?cuts.*\.jsonl?",
        r"(\w+_)?supervisions.*\.jsonl?",
        r"(\w+_)?recordings.*\.jsonl?",
        r"(\w+_)?manifest\.(csv|tsv|jsonl|json)",
        r"captions(_\w+)?\.(csv|tsv|jsonl|json|txt)",
        r"flickr8k\.token\.txt|results_\d+\.token",
        r"validated\.tsv",
    )
]
_SUFFIX_ORDER = (".csv", ".jsonl", ".scp", ".tsv", ".json")
_DEEPEST_SPLIT_LIST = 2


class FolderLists(NamedTuple):
    of_splits: dict[str, Split]
    """Those named after a split, such as `train.csv` and `cuts_dev.jsonl`."""
    known: list[str]
    """Those that a known layout reads its folder through, such as `metadata.csv`."""
    others: list[str]
    """Tables at the top, or at the top of a split's folder."""
    further: list[str]
    """Those of `others`, and all remaining lists at any depth."""


def find_lists(files: FolderFiles) -> FolderLists:
    split_folders = files.splits
    candidates = [name for name in files.lone_others if name.lower().endswith(LIST_SUFFIXES)]

    def may_state_a_split(name: str) -> bool:
        """Inside a split's folder, only a list that holds part of training out does."""
        if (top := folder_of(name, split_folders)) is None:
            return name.count("/") <= _DEEPEST_SPLIT_LIST or _folder(name) not in files.item_folders
        stem = stem_of(name)
        is_held_out = is_sure(stem) and split_of_word(stem) != "train"
        return is_held_out and split_folders[top] == "train" and _folder(name) == top

    of_splits = _split_lists(list(filter(may_state_a_split, candidates)))
    rest = [
        name
        for name in candidates
        if not _split_of(name) or (folder_of(name, split_folders) and name not in of_splits)
    ]
    known: dict[str, str] = {}
    for name in sorted(filter(_is_known, rest), key=lambda name: (name.count("/"), _rank(name))):
        folder = _folder(name)
        is_copy = name.endswith("wav.scp") and folder_of(folder, known)  # Kaldi's split4/1/
        if folder not in known and not is_copy:
            known[folder] = name
    others = [
        name
        for name in rest
        if _folder(name) in ("", *split_folders)
        and _folder(name) not in known
        and not name.lower().endswith(PLAIN_SUFFIXES)
    ]
    further = [name for name in rest if known.get(_folder(name)) != name]
    return FolderLists(of_splits, sorted(known.values()), others, further)


def _split_lists(names: list[str]) -> dict[str, Split]:
    """One list may come in several formats, and as Lhotse's three parts: one of each is read."""
    splits = split_among(stem_of(name) for name in names if _split_of(name))
    by_split = defaultdict(list)
    for name in sorted(names, key=_preference):
        if split := splits.get(stem_of(name)):
            by_split[split].append(name)
    states_training = any(is_bare(stem_of(name)) for name in by_split.get("train", ()))
    chosen: dict[str, Split] = {}
    for split, lists in by_split.items():
        if is_bare(stem_of(lists[0])) and (states_training or split == "train"):
            lists = [name for name in lists if is_bare(stem_of(name))]
            lists = [name for name in lists if name.count("/") == lists[0].count("/")]
        elif _is_known(lists[0]):
            lists = [name for name in lists if _rank(name) == _rank(lists[0])]
        firsts = {(_folder(name), stem_of(name).lower()): name for name in reversed(lists)}
        chosen.update(dict.fromkeys(firsts.values(), split))
    return dict(sorted(chosen.items()))


def _split_of(name: str) -> Split | None:
    """`test_split.csv` has one split, and `train_test_split.csv` and `eval_partition.txt` all."""
    stem = stem_of(name).lower().replace("split", "")
    return None if mentions_splitting(stem) else split_of_word(stem_of(name))


def _preference(name: str) -> tuple[bool, int, int, int, str]:
    suffix = "." + name.lower().removesuffix(".gz").rpartition(".")[2]
    place = _SUFFIX_ORDER.index(suffix) if suffix in _SUFFIX_ORDER else len(_SUFFIX_ORDER)
    return not is_bare(stem_of(name)), _rank(name), name.count("/"), place, name


def _rank(name: str) -> int:
    base = name.rpartition("/")[2].lower().removesuffix(".gz")
    return next((rank for rank, form in enumerate(_KNOWN) if form.fullmatch(base)), len(_KNOWN))


def _is_known(name: str) -> bool:
    return _rank(name) < len(_KNOWN)


def _folder(name: str) -> str:
    return name.rpartition("/")[0]
