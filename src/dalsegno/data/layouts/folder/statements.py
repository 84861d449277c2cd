"""Files that hold items out and are no lists of them, such as `test_speakers.txt`.

People state splits in more forms than can be read. Such a file still names its items or speakers.
They are placed if there is one name on each line. Otherwise the start is refused.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import islice

import numpy as np

from dalsegno.data import split_names
from dalsegno.data.layouts.folder.files import FolderFiles, parent_of
from dalsegno.data.lists.lines import read_blocks
from dalsegno.data.lists.rows import LIST_SUFFIXES
from dalsegno.data.manifest import Manifest, column, translated
from dalsegno.data.naming import with_split
from dalsegno.data.split_names import Split, is_bare, is_sure, split_of_word, stem_of
from dalsegno.errors import InputError
from dalsegno.media.text import composed
from dalsegno.stores.blob import Blob


def _cell(words: Iterable[str]) -> re.Pattern[str]:
    """One of the words as a whole cell, a whole text in quotes, or the last word of a line."""
    word = "|".join(words)
    return re.compile(rf"""(?im)(^|[,;|\t"']) *({word}) *[,;|\t"':]|[,;|\t ]({word}) *$""")


_SPLIT_CELL, _HELD_OUT_CELL = _cell(split_names.ALL_WORDS), _cell(split_names.HELD_OUT_WORDS)
_SPLIT_KEY = re.compile(rf'"split" *:|"({"|".join(split_names.ALL_WORDS)})" *: *\[')
_SPLIT_COLUMN = re.compile(r"(?i)\A.*\b(is_?(val|valid|dev|test|train)|partition|split)\b")
_SUFFIXES = (
    *(*LIST_SUFFIXES, ".yaml", ".yml", ".toml", ".xml", ".uem", ".manifest", ".dat"),
    *(".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".mat", ".npy"),
)
_TOKEN = re.compile(r"""[^\s,;|"'\[\]{}:]+""")
_SHORT_NUMBER = re.compile(r"\W*[0-9.]{1,4}[\s,;|]")  # a step in a log is no id
_OF_SPEAKERS = re.compile(r"(?i)speaker|spk|subject|talker")
_MOST_FILES = 100


def with_statements(items: Manifest, files: FolderFiles, read: Collection[str]) -> Manifest:
    """`read` names the files that were read as lists."""
    held_out = {top for top, split in files.filled_splits.items() if split != "train"}
    names = [n for n in files.lone_others if n.lower().endswith(_SUFFIXES) or not stem_of(n)]
    names = [n for n in names if not (n in read or split_names.folder_of(n, held_out))]
    stated = {name: files.reading.splits.of_file(name) for name in names}
    names.sort(key=lambda n: (not (stated[n] or _split_of(n) or _is_about_splits(n)), n.count("/")))
    for name in names[:_MOST_FILES] if files.reading.splits.refuses_doubt else ():
        if stated[name] != "train":
            items = _with_statement(items, files, name, stated[name])
    return items


def states_splits(blob: Blob) -> bool:
    """Whether its name or its first lines show it."""
    text = _start_of(blob, 1)
    return _is_about_splits(blob.file) or _has_split_cells(text) or bool(_SPLIT_COLUMN.match(text))


def _with_statement(
    items: Manifest, files: FolderFiles, name: str, stated: Split | None
) -> Manifest:
    blob, split, title = files.folder.blob(name), stated or _split_of(name), _title(name)
    files.reading.notes.watch(blob.file)
    lines = _held_out_lines(blob, is_all=bool(split))
    if not (lines or split):
        return items
    stems, firsts = _named(lines, files.reading.kind.suffixes)
    is_of_speakers = bool(split and _OF_SPEAKERS.search(title))
    speakers = set() if stems else {*firsts, *lines}
    by_speaker = items.among("speaker", list(speakers))
    by_speaker |= _having(items, _speakers, speakers if is_of_speakers else set())
    is_held_out, is_unstated = items.among("split", ["val", "test"]), items.among("split", [None])
    placed = items.where(is_held_out & _having(items, _stems, stems | firsts))
    by_stem = _having(items, _stems, (stems | firsts) - {_stems(x.name)[0] for x in placed})
    # A list of training items outweighs the other ways to divide them that may lie beside it.
    by_stem &= is_unstated | bool(stated) | items.compute(lambda b: column(b, "listing").is_null())
    is_named = (by_speaker | by_stem) & ~is_held_out & items.among("skip_reason", [None])

    if is_named.any():
        known = set(items.where(by_speaker).distinct("speaker").to_pylist())
        is_plain = is_sure(title) and all(x in known or _TOKEN.fullmatch(x) for x in lines)
        # Speakers who are in a held-out folder too may be in both on purpose.
        if split and (stated or (is_plain and not (by_speaker & is_held_out).any())):
            return with_split(items, is_named, split)
        first = items[int(is_named.argmax())]
        cause = f"it seems to hold out {first.blob}, in a form that is not read"
    elif stated or is_of_speakers or (split and is_bare(title) and is_unstated.any()):
        if items.among("split", [split]).any():
            return items
        cause = f"it should give the {split} split, but names no item in a form that is read"
    else:
        return items
    remedy = (
        "Name the held-out speakers, folders or lists, as in 'data.splits={test: [ann, bo]}', or "
        "list the items in test.txt and val.txt. Then, or if this file holds nothing out, pass it "
        f"over with 'data.splits={{train: [{name}]}}'."
    )
    for fault in (each for each in files.reading.notes.problems if each.path == blob.file):
        remedy = f"{fault.remedy} {remedy}"
        raise InputError(fault.cause, path=fault.path, line=fault.line, remedy=remedy)
    raise InputError(cause, path=blob.file, remedy=remedy)


def _held_out_lines(blob: Blob, *, is_all: bool) -> list[str]:
    """Where the file's name says enough, they need no word of their own."""
    text = _start_of(blob, 256 if is_all else 4)
    lines = [line.strip() for line in composed(text).splitlines() if line.strip()]
    has_cells = _has_split_cells(text)
    is_tabular = has_cells and not blob.file.endswith((".json", ".yaml", ".yml"))
    if is_all or (_is_about_splits(blob.file) and not is_tabular):
        return lines
    return list(filter(_HELD_OUT_CELL.search, lines)) if has_cells else []


def _title(name: str) -> str:
    return stem_of(name) or posixpath.basename(name)


def _is_about_splits(name: str) -> bool:
    return split_names.mentions_splitting(_title(name))


def _split_of(name: str) -> Split | None:
    """The held-out split that a file's name states, or else the name of its folder."""
    folder = posixpath.basename(parent_of(name))
    split = split_of_word(_title(name)) or (split_of_word(folder) if is_bare(folder) else None)
    return None if split == "train" else split


def _start_of(blob: Blob, blocks: int) -> str:
    with suppress(InputError):  # it is no text
        return "".join(islice(read_blocks(blob), blocks))
    return ""


def _has_split_cells(text: str) -> bool:
    """Whether it names splits row after row, and not by chance in a sentence."""
    lines = text.splitlines()[:100]
    count = sum(bool(_SPLIT_CELL.search(line)) for line in lines)
    return bool(_SPLIT_KEY.search(text)) or 2 * count > len(lines)


def _named(lines: list[str], suffixes: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """The stems of the items' files, and lines' first words, which may be ids or speakers."""
    stems, firsts = set[str](), set[str]()
    for line in lines:
        words = [posixpath.basename(w.replace("\\", "/").rstrip("/")) for w in _TOKEN.findall(line)]
        stems.update(stem_of(word) for word in words if word.lower().endswith(suffixes))
        if _HELD_OUT_CELL.match(line) or line.startswith("- "):  # as in YAML
            firsts.update(words[1:])
        elif len(words) == 1 or _HELD_OUT_CELL.search(line) or not _SHORT_NUMBER.match(line):
            firsts.update(words[:1])
    return stems - {""}, firsts - {""}


def _stems(name: str) -> list[str]:
    return [stem_of(name) or name]


def _speakers(name: str) -> list[str]:
    """A speaker may also be a folder at any depth, or the start of a file's name."""
    *folders, base = name.split("/")
    return [*folders, re.split(r"[-_.]", base)[0]]


def _having(items: Manifest, parts: Callable[[str], list[str]], wanted: set[str]) -> np.ndarray:
    """Which items have a name of which one of the `parts` is wanted."""
    if not wanted:
        return np.zeros(len(items), bool)
    return items.compute(lambda x: translated(x["name"], lambda n: not wanted.isdisjoint(parts(n))))
