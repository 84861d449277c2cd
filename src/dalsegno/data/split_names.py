"""The only place that knows what splits are called: by custom, and in `data.splits`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

from dalsegno.errors import InputError
from dalsegno.media.text import composed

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
_FIRST_NAMES = {"dev", "val"}
# With only these and numbers beside it, a split's word leaves no doubt.
_QUALIFIERS = {
    *("clean", "other", "h", "public", "private", "final"),
    *("set", "data", "dataset", "split", "list", "filelist", "files"),
    *("wav", "wavs", "audio", "images", "recordings", "clips", "speakers"),
}
_GLUED = re.compile(rf"\b({'|'.join(_WORDS)})({'|'.join(_QUALIFIERS - {'h'})})\b")
_LETTERS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

FLAGS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "y"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "n"), False),
}
HELD_OUT_WORDS = [word for word, split in _WORDS.items() if split != "train"]
ALL_WORDS = list(_WORDS)


class SplitNames:
    """The splits of folders, lists, cells and speakers. `data.splits` overrules custom."""

    def __init__(
        self, stated: Mapping[Any, Sequence[str]] | None = None, *, refuses_doubt: bool = False
    ) -> None:
        self._decided = set(stated or ())
        self._stated = {
            _folded(name): split for split, names in (stated or {}).items() for name in names
        }
        self.refuses_doubt = refuses_doubt
        """False where every item is wanted, whatever its split."""
        self._found: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._stated)

    def stated(self, *spellings: str) -> Split | None:
        """What `data.splits` says of a thing that goes by these names."""
        for name in map(_folded, spellings) if self._stated else ():
            if name in self._stated:
                self._found.add(name)
                return self._stated[name]
        return None

    def unfound(self) -> list[str]:
        """The names in `data.splits` that nothing has answered to."""
        return [name for name in self._stated if name not in self._found]

    def of_file(self, name: str) -> Split | None:
        """What it says of a file, by its relative path, its name or its stem."""
        return self.stated(name, name.rpartition("/")[2], stem_of(name))

    def of_cell(self, word: str) -> Split | None:
        flag = FLAGS.get(word.lower())
        return self.stated(word, word.removesuffix(".0"), *([] if flag is None else [str(flag)]))

    def of_cells(self, words: Collection[str]) -> dict[str, Split | None]:
        """Where `data.splits` names only held-out values of a column, the others train."""
        stated = {word: self.of_cell(word) for word in words}
        is_named = bool(self._found) and "train" not in self._decided
        rest: Split | None = "train" if is_named else None
        return {word: split or split_of_word(word) or rest for word, split in stated.items()}

    def of_folders(self, names: Iterable[str]) -> dict[str, Split]:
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
        for parent, own in children.items() if self._stated else ():
            for child in list(own):
                if split := self.stated(folder := f"{parent}/{child}".lstrip("/"), child):
                    own.remove(child)
                    if split != "train" or split_of_word(child) in (None, "train"):
                        found[folder] = split  # `train: [blood_test]` only makes it ordinary
        parents = [""]
        for parent in parents:
            splits = self._of_siblings(parent, children[parent], has_files=parent in folders)
            for child in sorted(children[parent]):
                folder = f"{parent}/{child}".lstrip("/")
                inner = split_among(filter(is_sure, children[folder]))
                wraps = len(splits) == 1 and {*inner.values()} > {"train"}
                if child not in splits or wraps:
                    parents.append(folder)
                    continue
                found[folder] = splits[child]
                for name, split in inner.items() if splits[child] == "train" else ():
                    if split not in ("train", *splits.values()):
                        found[f"{folder}/{name}"] = split
        return found

    def of_parents(self, parents: Collection[str]) -> dict[str, Split | None]:
        """For the folders of the paths in a list or a tar. Empty if they are all of one split."""
        folders = self.of_folders(parents)
        splits = {parent: split_at(parent, folders) for parent in parents}
        return splits if len({each or "train" for each in splits.values()}) > 1 else {}

    def _of_siblings(self, parent: str, names: set[str], *, has_files: bool) -> dict[str, Split]:
        """`Dev_Patel` is a speaker and `train_station` a class, unless the others say otherwise."""
        splits = split_among(names)
        sure = {name for name in splits if is_sure(name) or not split_of_word(name)}
        held = {name for name, split in splits.items() if split != "train"}
        if len(splits) == len(names) and len(set(splits.values())) > 1:
            return splits
        if len(splits) == len(names) and not (sure or has_files):
            return {}  # test-voice-0 and test-voice-1 divide nothing
        for name, split in splits.items():  # my_train is as sure as my_test beside it
            others = (each for each in splits if splits[each] != split)
            if name not in sure and any(_rest(each) == _rest(name) for each in others):
                sure.add(name)
        if sure - held and (not parent or sure & held):  # training has a folder of its own
            sure |= held
        for name in sorted(held - sure) if self.refuses_doubt else ():
            may_be_a_person = set(_words(name)) & set(_WORDS) <= _FIRST_NAMES
            if splits[name] not in self._decided and (sure or not may_be_a_person):
                folder = f"{parent}/{name}".lstrip("/")
                raise InputError(
                    f"the folder {folder} may be the {splits[name]} split, or a speaker or a class",
                    remedy=f"Hold it out with 'data.splits={{{splits[name]}: [{folder}]}}', or "
                    f"train on it with 'data.splits={{train: [{folder}]}}'.",
                )
        is_class = parent and not sure & held and len(sure) < len(names)  # vehicles/train
        return {} if is_class else {name: splits[name] for name in sure}


def split_of_word(word: str) -> Split | None:
    """The split that a name states, such as `Dev`, `test-clean` or `cuts_train_100`."""
    words = _words(word)
    splits = [_WORDS[each] for each in words if each in _WORDS]
    if "train" in splits:  # Kaldi's train_dev is carved out of train
        return "val" if set(splits) == {"train", "val"} and "dev" in words else "train"
    return next(iter(splits), None)


def split_of_file(name: str) -> Split | None:
    """`test_split.csv` has one split, and `train_test_split.csv` and `eval_partition.txt` all."""
    stem = stem_of(name)
    return None if mentions_splitting(stem.lower().replace("split", "")) else split_of_word(stem)


def is_sure(name: str) -> bool:
    """Whether it names a split and nothing else that matters, as `test-clean` does."""
    return split_of_word(name) is not None and set(_rest(name)) <= _QUALIFIERS


def is_bare(word: str) -> bool:
    """Whether it is a split's name and nothing else."""
    return word.lower() in _WORDS and word.lower() not in ("trainval", "restval")


def mentions_splitting(name: str) -> bool:
    """As `data_split`, `Partition` and `train_test` do, which name no one split."""
    words = set(_words(name))
    has_both = {"train", "test"} <= {_WORDS.get(word) for word in words}
    return has_both or not words.isdisjoint(("split", "splits", "partition"))


def split_among(names: Iterable[str]) -> dict[str, Split]:
    """The splits of names that stand together. `eval` validates if only `test` is beside it."""
    names = list(names)
    splits = {name: split for name in names if (split := split_of_word(name))}
    if not splits:  # all names must be initials, since `tr` and `et` are also languages
        initials = {name: _INITIALS.get("".join(_words(name)[:1])) for name in names}
        splits = {name: split for name, split in initials.items() if split}
        return splits if len(splits) == len(names) and len(set(splits.values())) == 3 else {}
    evaluations = [name for name in splits if {*_words(name)} & {*_WORDS} <= {"eval", "evaluation"}]
    if {splits[name] for name in splits if name not in evaluations} - {"train"} == {"test"}:
        splits.update(dict.fromkeys(evaluations, "val"))
    return splits


def split_by_prefix(names: Sequence[str]) -> dict[str, Split]:
    """The splits of files that are all named like `train_1.wav` and `test_1.wav`, or else none."""
    prefixes = {}
    for name in names:
        prefixes[name] = word = next(iter(_words(stem_of(name))), "")
        if word not in _WORDS:
            return {}
    splits = split_among(set(prefixes.values()))
    is_divided = set(splits.values()) > {"train"}
    return {name: splits[word] for name, word in prefixes.items()} if is_divided else {}


def stem_of(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".gz").rpartition(".")[0]


def folder_of(name: str, folders: Collection[str]) -> str | None:
    """The innermost of `folders` in which a relative name lies."""
    while name and name not in folders:
        name = name.rpartition("/")[0]
    return name or None


def split_at(name: str, folders: Mapping[str, Split]) -> Split | None:
    return folders.get(folder_of(name, folders) or "")


def _rest(name: str) -> list[str]:
    return [word for word in _words(name) if word not in _WORDS]


def _folded(name: str) -> str:
    return composed(name).casefold().removeprefix("./").strip("/")


def _words(name: str) -> list[str]:
    """`TestSet01`, `testset` and `test_set` are alike, and so are `held-out` and `heldout`."""
    if (lower := name.lower()) in _WORDS:
        return [lower]
    spaced = _GLUED.sub(r"\1 \2", " ".join(_LETTERS.findall(name)).lower())
    return re.sub(r"\b(held|hold) out\b", r"\1out", spaced).split()
