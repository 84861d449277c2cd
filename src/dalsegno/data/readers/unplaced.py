"""The last check on a folder: no file that was left unread says that a training item is held out.

People state splits in more forms than can be read. Such a file still names its items, which is
enough to stop, and to ask for a form that can be read.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data.folders import Folder
from dalsegno.data.kind import Reading
from dalsegno.data.manifest import Batch, Manifest, column
from dalsegno.data.readers.folder_files import FolderFiles, parent_of
from dalsegno.data.readers.lines import read_blocks
from dalsegno.data.readers.lists import LIST_SUFFIXES
from dalsegno.data.splits import (
    HELD_OUT_CELL,
    folder_of,
    has_split_cells,
    is_bare,
    mentions_splitting,
    split_of_word,
    stem_of,
)
from dalsegno.errors import InputError

_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".mat", ".npy")
_TEXT_SUFFIXES = (
    *(suffix for suffix in LIST_SUFFIXES if suffix != ".parquet"),
    *(".yaml", ".yml", ".toml", ".xml", ".uem", ".manifest", ".dat"),
)
_MOST_FILES = 100
_BLOCKS_READ = 4
_TOKEN = re.compile(r"""[^\s,;|"'\[\]{}:]+""")
_SHORT_NUMBER = re.compile(r"[0-9.]{1,4}")
_REMEDY = (
    "List the held-out items in test.txt and val.txt, with a path on each line, or in a CSV with "
    "the columns path and split. If this file states no split, move it out of the folder."
)


def require_placed(items: Manifest, files: FolderFiles, reading: Reading) -> None:
    """An error where training takes all that is left. A training folder gets only a warning."""
    suspects = list(islice(_suspects(files), _MOST_FILES))
    if not suspects:
        return
    is_used = items.among("passed_over", [None])
    is_unstated = is_used & items.among("split", [None])
    is_listed = items.compute(lambda batch: column(batch, "listing").is_valid())
    is_exposed = is_unstated | (is_used & items.among("split", ["train"]) & ~is_listed)
    is_held_out = items.among("split", ["val", "test"])
    stated = [None, *items.distinct("split").to_pylist()]
    deciding = set(
        items.distinct(lambda batch: column(batch, "listing").cast(pa.string())).to_pylist()
    )
    for name in suspects if is_exposed.any() else ():
        if (place := files.folder.blob(name).file) in deciding:
            continue
        is_named = np.zeros(len(items), bool)
        if not name.lower().endswith(_BINARY_SUFFIXES):
            reading.notes.watch(place)
            named = _named(_held_out_lines(name, files.folder), reading.kind.suffixes)
            is_named = _matching(items, named, is_held_out) & is_exposed
        elif is_bare(_title(name)) and _split_of(name) not in stated and is_unstated.any():
            cause = "it looks like a held-out split, but is in a format that is not read"
            raise InputError(cause, path=place, remedy=_REMEDY)
        if is_named.any():
            first = items[int(is_named.argmax())].blob
            cause = f"it seems to hold out {first}, but was not read as a list of a split"
            if (is_named & is_unstated).any():
                faults = (each for each in reading.notes.problems if each.path == place)
                raise next(faults, InputError(cause, path=place, remedy=_REMEDY))
            reading.notes.warn(f"{place}: {cause}. That item is trained on.")
        elif mentions_splitting(_title(name)) and not is_held_out.any():
            reading.notes.warn(f"{place} is named like a list of splits, but gave none.")


def _suspects(files: FolderFiles) -> Iterator[str]:
    """Those that are named as held out or as splits, and then all other lists."""
    held_out = {top for top, split in files.filled_splits.items() if split != "train"}
    names = [
        name
        for name in files.lone_others
        if (name.lower().endswith(_TEXT_SUFFIXES + _BINARY_SUFFIXES) or not stem_of(name))
        and not folder_of(name, held_out)
    ]
    names.sort(key=lambda name: name.count("/"))
    named = {name: None for name in names if _split_of(name) or mentions_splitting(_title(name))}
    yield from named
    yield from (name for name in names if name not in named and name.endswith(_TEXT_SUFFIXES))


def _title(name: str) -> str:
    return stem_of(name) or posixpath.basename(name)


def _split_of(name: str) -> str | None:
    """The held-out split that a file's name states, or else the name of its folder."""
    folder = posixpath.basename(parent_of(name))
    split = split_of_word(_title(name)) or (split_of_word(folder) if is_bare(folder) else None)
    return None if split == "train" else split


def _held_out_lines(name: str, folder: Folder) -> list[str]:
    """From the start of the file. Where its name says enough, they need no word of their own."""
    text = ""
    with suppress(InputError):  # it is no text
        text = "".join(islice(read_blocks(folder.blob(name)), _BLOCKS_READ))
    has_cells = has_split_cells(text)
    is_tabular = has_cells and not name.endswith((".json", ".yaml", ".yml"))
    if _split_of(name) or (mentions_splitting(_title(name)) and not is_tabular):
        return text.splitlines()
    return list(filter(HELD_OUT_CELL.search, text.splitlines())) if has_cells else []


def _named(lines: list[str], suffixes: tuple[str, ...]) -> set[str]:
    """The stems of the items' files, and each line's first word, which may be an id or a folder."""
    found: set[str] = set()
    for line in lines:
        words = [posixpath.basename(each.replace("\\", "/")) for each in _TOKEN.findall(line)]
        found.update(stem_of(word) for word in words if word.lower().endswith(suffixes))
        is_id = len(words) == 1 or HELD_OUT_CELL.search(line)
        if words and (is_id or not _SHORT_NUMBER.fullmatch(words[0])):
            found.add(words[0])
    return found - {""}


def _matching(items: Manifest, words: set[str], is_held_out: np.ndarray) -> np.ndarray:
    """Which items have a word as their stem or speaker, unless a held-out one has it too."""

    def stems(batch: Batch) -> pa.Array:
        return pc.replace_substring_regex(batch["name"], r"^.*/|\.[^./]*$", "")

    def speakers(batch: Batch) -> pa.Array:
        return column(batch, "speaker")

    def having(values: Callable[[Batch], pa.Array], chosen: pa.Array) -> np.ndarray:
        return items.compute(lambda batch: pc.is_in(values(batch), chosen))

    is_named = np.zeros(len(items), bool)
    for values in (stems, speakers) if words else ():
        chosen = pa.array(words, pa.string())
        placed = items.where(is_held_out & having(values, chosen)).distinct(values)
        is_named |= having(values, chosen.filter(pc.invert(pc.is_in(chosen, placed))))
    return is_named
