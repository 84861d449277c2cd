"""Tells from their names which of a folder's files are lists, and what part each plays."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from dalsegno.data.readers.lists import LIST_SUFFIXES, PLAIN_SUFFIXES
from dalsegno.data.splits import Split, folder_of, is_bare, split_among, stem_of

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


def find_lists(
    names: list[str], item_stems: Collection[str], split_folders: Mapping[str, Split]
) -> FolderLists:
    """`names` are the files that are no items. One with an item's stem labels that item."""
    candidates = [
        name
        for name in names
        if name.lower().endswith(LIST_SUFFIXES)
        and (stem_of(name) not in item_stems or not name.lower().endswith((".txt", ".json")))
        and not name.endswith(".trans.txt")
    ]
    of_splits = _split_lists(
        [
            name
            for name in candidates
            if name.count("/") <= _DEEPEST_SPLIT_LIST and not folder_of(name, split_folders)
        ]
    )
    rest = [
        name
        for name in candidates
        if not split_among([stem_of(name)]) or folder_of(name, split_folders)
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
    return FolderLists(of_splits, sorted(known.values()), others)


def _split_lists(names: list[str]) -> dict[str, Split]:
    """One list may come in several formats, and as Lhotse's three parts: one of each is read."""
    splits = split_among(map(stem_of, names))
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
