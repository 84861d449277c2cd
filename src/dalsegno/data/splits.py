"""The only place that knows the names of splits, and the holdout."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from json.encoder import encode_basestring_ascii
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import numpy as np

if TYPE_CHECKING:
    from dalsegno.data.manifest import Manifest

Split = Literal["train", "val", "test", "all"]
"""A part of the data. `all` is everything under the path, for evaluating data with no splits.

>>> split: Split = "val"
>>> source = AudioSource(DataConfig(path="audio"), split, rate=16_000, seconds=1)
"""

_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trn", "trainval", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "vali"), "val"),
    **dict.fromkeys(("dev", "devel", "development"), "val"),
    **dict.fromkeys(("test", "testing", "tests", "tst", "eval", "evaluation"), "test"),
    **dict.fromkeys(("heldout", "holdout"), "test"),
}
# WSJ0-2mix's and CHiME's, which mean something only beside `tr`.
_INITIALS: dict[str, Split] = {"tr": "train", "cv": "val", "dt": "val", "tt": "test", "et": "test"}
ANY_WORD = "|".join([*_WORDS, "held.out", "hold.out", r"\btr[\d/]"])
"""A regular expression. A path that it does not match, in any case, states no split."""
_EVALUATION = ("eval", "evaluation")
# With only these and numbers beside it, a split's word leaves no doubt.
_QUALIFIERS = {
    *("clean", "other", "h", "public", "private"),
    *("set", "data", "dataset", "split", "list", "filelist", "files"),
    *("wav", "wavs", "audio", "images"),
}
_GLUED = re.compile(rf"\b({'|'.join(_WORDS)})({'|'.join(_QUALIFIERS - {'h'})})\b")


def _cell(words: Iterable[str]) -> re.Pattern[str]:
    """One of the words as a whole cell, a whole text in quotes, or the last word of a line."""
    word = "|".join(words)
    return re.compile(rf"""(?im)(^|[,;|\t"']) *({word}) *[,;|\t"':]|[,;|\t ]({word}) *$""")


_SPLIT_CELL = _cell(_WORDS)
_SPLIT_KEY = re.compile(rf'"split" *:|"({"|".join(_WORDS)})" *: *\[')
HELD_OUT_CELL = _cell(word for word, split in _WORDS.items() if split != "train")
_LETTERS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MOST_SIBLINGS = 20  # more folders than this are speakers or classes
_FEWEST_GROUPS = 5
_LINES_SAMPLED = 100


def split_of_word(word: str) -> Split | None:
    """The split that a name states, such as `Dev`, `test-clean` or `cuts_train_100`."""
    splits = {_WORDS[each] for each in _words(word) if each in _WORDS}
    if "train" in splits:  # Kaldi's train_dev is carved out of train
        return "val" if splits == {"train", "val"} and "dev" in _words(word) else "train"
    return next((_WORDS[each] for each in _words(word) if each in _WORDS), None)


def is_sure(name: str) -> bool:
    """Whether it names a split and nothing else that matters, as `test-clean` does."""
    return split_of_word(name) is not None and set(_words(name)) <= {*_WORDS, *_QUALIFIERS}


def mentions_splitting(name: str) -> bool:
    """As `data_split`, `Partition` and `train_test` do, which name no one split."""
    words = set(_words(name))
    has_both = {"train", "test"} <= {_WORDS.get(word) for word in words}
    return has_both or not words.isdisjoint(("split", "splits", "partition"))


def has_split_cells(text: str) -> bool:
    """Whether the start of a list names splits row after row, and not by chance in a sentence."""
    lines = text.splitlines()[:_LINES_SAMPLED]
    return bool(_SPLIT_KEY.search(text)) or 2 * sum(
        map(bool, map(_SPLIT_CELL.search, lines))
    ) > len(lines)


def split_by_prefix(names: Sequence[str]) -> dict[str, Split]:
    """The splits of files that are all named like `train_1.wav` and `test_1.wav`, or else none."""
    prefixes = {}
    for name in names:
        prefixes[name] = word = next(iter(_words(stem_of(name))), "")
        if word not in _WORDS:
            return {}
    splits = split_among(set(prefixes.values()))
    is_divided = "train" in splits.values() and len(set(splits.values())) > 1
    return {name: splits[word] for name, word in prefixes.items()} if is_divided else {}


def stem_of(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".gz").rpartition(".")[0]


def is_bare(word: str) -> bool:
    """Whether it is a split's name and nothing else."""
    return word.lower() in _WORDS and word.lower() not in ("trainval", "restval")


def split_among(words: Iterable[str]) -> dict[str, Split]:
    """The splits of names that stand together. `eval` validates if only `test` is beside it."""
    words = list(words)
    splits = {word: split for word in words if (split := split_of_word(word))}
    if not splits:
        return _split_by_initials(words)
    evaluations = [word for word in splits if set(_words(word)) & set(_WORDS) <= set(_EVALUATION)]
    if {splits[word] for word in splits if word not in evaluations} - {"train"} == {"test"}:
        splits.update(dict.fromkeys(evaluations, "val"))
    return splits


def _split_by_initials(names: list[str]) -> dict[str, Split]:
    """All names must be such, since `tr` and `et` are also languages."""
    splits = {name: _INITIALS.get("".join(_words(name)[:1])) for name in names[:_MOST_SIBLINGS]}
    found = {name: split for name, split in splits.items() if split}
    return found if len(found) == len(names) and len(set(found.values())) == 3 else {}


def split_folders(names: Iterable[str]) -> dict[str, Split]:
    """The folders that state a split, at any depth, given the files' relative names.

    The outermost counts, unless it only wraps splits, as in `training_data/test`.
    """
    children: dict[str, set[str]] = defaultdict(set)
    folders = {name.rpartition("/")[0] for name in names}
    for folder in folders:
        while folder:
            parent, _, child = folder.rpartition("/")
            children[parent].add(child)
            folder = "" if len(children[parent]) > 1 else parent
    found: dict[str, Split] = {}
    parents = [""]
    for parent in parents:
        splits = _split_siblings(children[parent], is_top=not parent)
        if not parent and "" not in folders and _are_named_alike(children[parent]):
            splits = {}
        for child in sorted(children[parent]):
            folder = f"{parent}/{child}" if parent else child
            if child not in splits:
                parents.append(folder)
                continue
            inner = split_among(filter(is_sure, children[folder]))
            lacking = set(inner.values()) - {"train", *splits.values()}
            if len(splits) == 1 and "train" in inner.values() and len(set(inner.values())) > 1:
                parents.append(folder)
                continue
            found[folder] = splits[child]
            if splits[child] == "train":
                found |= {
                    f"{folder}/{name}": each for name, each in inner.items() if each in lacking
                }
    return found


def folder_of(name: str, folders: Collection[str]) -> str | None:
    """The one of `folders` in which a relative name lies."""
    while name and name not in folders:
        name = name.rpartition("/")[0]
    return name or None


def _are_named_alike(folders: set[str]) -> bool:
    """As the speakers `test-voice-0` and `test-voice-1` are, which divide nothing."""
    splits = set(map(split_of_word, folders))
    is_one_split = len(splits) == 1 and None not in splits
    return len(folders) > 1 and is_one_split and not any(map(is_sure, folders))


def _split_siblings(folders: set[str], *, is_top: bool) -> dict[str, Split]:
    """`Dev_Patel` is a speaker and `train_station` a class, unless the others say otherwise."""
    splits = split_among(folders)
    sure = {name for name in splits if is_sure(name) or not split_of_word(name)}
    held = {name for name, split in splits.items() if split != "train"}
    are_few = len(folders) <= _MOST_SIBLINGS or 2 * len(splits) >= len(folders)
    if are_few or sure:
        sure |= {name for name in held if splits[name] == "test"}
    if are_few and sure & held:
        sure |= held
    if (
        are_few
        and held
        and held != set(splits)
        and (sure - held or 2 * len(splits) >= len(folders))
    ):
        sure = set(splits)
    if not is_top and not sure & held and len(sure) < len(folders):  # vehicles/train
        return {}
    return {name: splits[name] for name in sure}


def _words(name: str) -> list[str]:
    """`TestSet01`, `testset` and `test_set` are alike, and so are `held-out` and `heldout`."""
    if (lower := name.lower()) in _WORDS:
        return [lower]
    spaced = _GLUED.sub(r"\1 \2", " ".join(_LETTERS.findall(name)).lower())
    return re.sub(r"\b(held|hold) out\b", r"\1out", spaced).split()


class Grouped(Protocol):
    @property
    def name(self) -> str:
        """What identifies it, wherever the data is moved."""

    @property
    def group(self) -> str | None:
        """Those of one group, such as a speaker, are held out together."""


def hold_out(items: Sequence[Grouped], share: float) -> set[str]:
    """The names of about `share` of the items: at least one, and never all.

    Groups are chosen by a hash of their name, so that adding data moves few across the line. With
    too few groups to spare one, items are chosen singly.
    """
    groups = [item.group or getattr(item, "speaker", None) or item.name for item in items]
    units = groups if len(set(groups)) >= _FEWEST_GROUPS else [item.name for item in items]
    chosen = _chosen(_draws(units), share)
    return {item.name for item, is_chosen in zip(items, chosen, strict=True) if is_chosen}


def held_out(manifest: Manifest, share: float) -> np.ndarray:
    """`hold_out` for a manifest, as a mask."""
    import pyarrow.compute as pc  # the command line imports this module

    def units(batch: Any, columns: Sequence[str]) -> Any:
        return pc.coalesce(*(batch[name] for name in columns if name in batch.schema.names))

    def draws(batch: Any) -> np.ndarray:
        encoded = units(batch, columns).dictionary_encode()
        return _draws(encoded.dictionary.to_pylist())[encoded.indices.to_numpy()]

    if share == 0:
        return np.zeros(len(manifest), bool)
    columns: Sequence[str] = ("group", "speaker", "name")
    groups: set[str] = set()
    for batch in manifest.scan():
        groups.update(pc.unique(units(batch, columns))[:_FEWEST_GROUPS].to_pylist())
        if len(groups) >= _FEWEST_GROUPS:
            break
    else:
        columns = ("name",)
    return _chosen(manifest.compute(draws, np.uint32), share)


def _draws(units: list[str]) -> np.ndarray:
    """The first 32 bits of `digest_json` of each."""
    digests = [hashlib.sha256(encode_basestring_ascii(unit).encode()).digest() for unit in units]
    return np.frombuffer(b"".join(digests), ">u4")[::8].astype(np.uint32)


def _chosen(draws: np.ndarray, share: float) -> np.ndarray:
    if share == 0 or not len(draws):
        return np.zeros(len(draws), bool)
    return ((draws < share * 2**32) | (draws == draws.min())) & (draws < draws.max())


Result = TypeVar("Result")

_listings: ContextVar[dict[Hashable, Any] | None] = ContextVar("listings", default=None)


@contextmanager
def sharing_listings() -> Iterator[None]:
    """In this block, splits that are cut from one folder or list need to read it only once."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def shared(key: Hashable, compute: Callable[[], Result]) -> Result:
    """What `compute` gives, once for each key within `sharing_listings`."""
    listings = _listings.get()
    if listings is None:
        return compute()
    if key not in listings:
        listings[key] = compute()
    return listings[key]
