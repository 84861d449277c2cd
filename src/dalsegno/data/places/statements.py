"""Files that hold items out and are no lists of them, such as `test_speakers.txt`.

People state splits in more forms than can be read. Such a file still names its items or speakers.
They are placed if there is one name on each line. Otherwise the start is refused.
"""

import posixpath
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import split_names
from dalsegno.data.blob import Blob
from dalsegno.data.kind import Reading
from dalsegno.data.manifest import Batch, Manifest, column
from dalsegno.data.places.folder_files import FolderFiles, parent_of
from dalsegno.data.places.naming import with_split
from dalsegno.data.readers.lines import read_blocks
from dalsegno.data.readers.rows import LIST_SUFFIXES
from dalsegno.data.split_names import Split, is_bare, mentions_splitting, split_of_word, stem_of
from dalsegno.errors import InputError
from dalsegno.media.text import composed


def _cell(words: Iterable[str]) -> re.Pattern[str]:
    """One of the words as a whole cell, a whole text in quotes, or the last word of a line."""
    word = "|".join(words)
    return re.compile(rf"""(?im)(^|[,;|\t"']) *({word}) *[,;|\t"':]|[,;|\t ]({word}) *$""")


_SPLIT_CELL, _HELD_OUT_CELL = _cell(split_names.ALL_WORDS), _cell(split_names.HELD_OUT_WORDS)
_SPLIT_KEY = re.compile(rf'"split" *:|"({"|".join(split_names.ALL_WORDS)})" *: *\[')
_SPLIT_COLUMN = re.compile(r"(?i)\A.*\b(is_?(val|valid|dev|test|train)|partition|split)\b")
_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".mat", ".npy", ".parquet")
_TEXT_SUFFIXES = (*LIST_SUFFIXES, ".yaml", ".yml", ".toml", ".xml", ".uem", ".manifest", ".dat")
_TOKEN = re.compile(r"""[^\s,;|"'\[\]{}:]+""")
_SHORT_NUMBER = re.compile(r"[0-9.]{1,4}")
_OF_SPEAKERS = re.compile(r"(?i)speaker|spk|subject|talker")
_MOST_FILES = 100
_BLOCKS_READ = 4


def with_statements(
    items: Manifest, files: FolderFiles, reading: Reading, read: Collection[str]
) -> Manifest:
    """`read` names the files that were read as lists."""
    held_out = {top for top, split in files.filled_splits.items() if split != "train"}
    names = [
        name
        for name in files.lone_others
        if (name.lower().endswith(_TEXT_SUFFIXES + _BINARY_SUFFIXES) or not stem_of(name))
        and not (name in read or split_names.folder_of(name, held_out))
    ]
    stated = {name: reading.splits.of_file(name) for name in names}
    names.sort(key=lambda n: (not (stated[n] or _split_of(n) or _is_about_splits(n)), n.count("/")))
    for name in names[:_MOST_FILES] if reading.splits.refuses_doubt else ():
        if stated[name] != "train":
            items = _with_statement(items, name, stated[name], files, reading)
    return items


def states_splits(blob: Blob) -> bool:
    """Whether its name or its first lines show it."""
    text = _start_of(blob, 1)
    return _is_about_splits(blob.file) or _has_split_cells(text) or bool(_SPLIT_COLUMN.match(text))


def _with_statement(
    items: Manifest, name: str, stated: Split | None, files: FolderFiles, reading: Reading
) -> Manifest:
    blob, split = files.folder.blob(name), stated or _split_of(name)

    def refusal(cause: str) -> InputError:
        remedy = (
            "Name the held-out speakers, folders or lists, as in 'data.splits={test: [ann, bo]}', "
            "or list the items in test.txt and val.txt. Then, or if this file holds nothing out, "
            f"pass it over with 'data.splits={{train: [{name}]}}'."
        )
        own = (each for each in reading.notes.problems if each.path == blob.file)
        return next(own, InputError(cause, path=blob.file, remedy=remedy))

    if name.lower().endswith(_BINARY_SUFFIXES):
        if stated or (split and is_bare(_title(name)) and not items.among("split", [split]).any()):
            raise refusal("it looks like a held-out split, but is in a format that is not read")
        return items
    reading.notes.watch(blob.file)
    text = _start_of(blob, None if split else _BLOCKS_READ)
    lines = [line.strip() for line in composed(text).splitlines() if line.strip()]
    is_tabular = _has_split_cells(text) and not name.endswith((".json", ".yaml", ".yml"))
    if not split and (is_tabular or not _is_about_splits(name)):
        lines = list(filter(_HELD_OUT_CELL.search, lines)) if _has_split_cells(text) else []
    file_stems, firsts = _named(lines, reading.kind.suffixes)
    if not (file_stems or firsts):
        return items

    is_used = items.among("passed_over", [None])
    is_held_out = items.among("split", ["val", "test"])
    speakers = [] if file_stems else [*firsts, *lines]
    by_speaker = items.among("speaker", speakers)
    if is_of_speakers := split is not None and bool(_OF_SPEAKERS.search(_title(name))):
        by_speaker |= _with_a_part(items, {*speakers})
    by_speaker &= is_used
    # A list of training items outweighs the other ways to divide them that may lie beside it.
    is_listed = items.compute(lambda batch: column(batch, "listing").is_valid())
    is_listed &= items.among("split", ["train"]) & (stated is None)
    by_stem = _having(items, file_stems | firsts) & is_used & ~is_listed
    by_stem &= ~_having(items, items.where(by_stem & is_held_out).distinct(_stems).to_pylist())
    is_named = (by_speaker | by_stem) & ~is_held_out
    if not is_named.any():
        if (stated or is_of_speakers) and not items.among("split", [split]).any():
            raise refusal(f"it should give the {split} split, and names none of the data's items")
        return items
    known = set(items.where(by_speaker).distinct("speaker").to_pylist())
    is_plain = all(line in known or _TOKEN.fullmatch(line) for line in lines)
    # Speakers who are in a held-out folder too may be in both on purpose.
    is_clear = split_names.is_sure(_title(name)) and not (by_speaker & is_held_out).any()
    if split and (stated or (is_plain and is_clear)):
        return with_split(items, is_named, split)
    first = items[int(is_named.argmax())].blob
    raise refusal(f"it seems to hold out {first}, but was not read as a list of a split")


def _title(name: str) -> str:
    return stem_of(name) or posixpath.basename(name)


def _is_about_splits(name: str) -> bool:
    return mentions_splitting(_title(name))


def _split_of(name: str) -> Split | None:
    """The held-out split that a file's name states, or else the name of its folder."""
    folder = posixpath.basename(parent_of(name))
    split = split_of_word(_title(name)) or (split_of_word(folder) if is_bare(folder) else None)
    return None if split == "train" else split


def _start_of(blob: Blob, blocks: int | None) -> str:
    with suppress(InputError):  # it is no text
        return "".join(islice(read_blocks(blob), blocks or 64 * _BLOCKS_READ))
    return ""


def _has_split_cells(text: str) -> bool:
    """Whether it names splits row after row, and not by chance in a sentence."""
    lines = text.splitlines()[:100]
    count = sum(bool(_SPLIT_CELL.search(line)) for line in lines)
    return bool(_SPLIT_KEY.search(text)) or 2 * count > len(lines)


def _named(lines: list[str], suffixes: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """The stems of the items' files, and lines' first words, which may be ids or speakers."""
    stems, firsts = set(), set()
    for line in lines:
        words = [posixpath.basename(w.replace("\\", "/").rstrip("/")) for w in _TOKEN.findall(line)]
        stems.update(stem_of(word) for word in words if word.lower().endswith(suffixes))
        if words and _HELD_OUT_CELL.match(line):  # test: [ann, bo]
            firsts.update(words[1:])
        elif words and (len(words) == 1 or _HELD_OUT_CELL.search(line)):
            firsts.add(words[0])
        elif words and words[0] == "-":  # an entry of a list in YAML
            firsts.add(words[1])
        elif words and not _SHORT_NUMBER.fullmatch(words[0]):
            firsts.add(words[0])
    return stems - {""}, firsts - {""}


def _stems(batch: Batch) -> pa.Array:
    return pc.replace_substring_regex(batch["name"], r"^.*/|\.[^./]*$", "")


def _with_a_part(items: Manifest, speakers: set[str]) -> np.ndarray:
    """Which items have one of them as a folder at any depth, or as the start of their name."""

    def has_one(name: str) -> bool:
        *folders, base = name.split("/")
        return not speakers.isdisjoint([*folders, re.split(r"[-_.]", base)[0]])

    return items.compute(lambda batch: list(map(has_one, batch["name"].to_pylist())))


def _having(items: Manifest, stems: Collection[str]) -> np.ndarray:
    wanted = pa.array(stems, pa.string())
    return items.compute(lambda batch: pc.is_in(_stems(batch), wanted))
