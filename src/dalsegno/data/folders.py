"""Finds the files in a folder or under a URL, in an order that is the same on every machine."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from dalsegno import stores
from dalsegno.data.split_names import split_of_word
from dalsegno.media.text import composed
from dalsegno.outputs.ledger import LEDGER_FILE, Ledger
from dalsegno.stores.blob import Blob

_RUN_FILES = {"run.json", "config.yaml", "metrics.jsonl", "timing.jsonl", "train.log"}
_COMMANDS_THAT_MAKE_DATA = ("speech align", "speech prepare")


def is_clutter(name: str) -> bool:
    """Hidden files, and what macOS adds to archives."""
    return name.startswith(".") or name == "__MACOSX"


def is_result(path: Path, ledger: Ledger) -> bool:
    """Whether a command wrote the file, other than as data, and nobody has edited it since."""
    by = ledger.authorship(path)
    return bool(by and not by.is_edited and by.writer.command not in _COMMANDS_THAT_MAKE_DATA)


def find_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files under `folder` that end in one of `suffixes`, sorted by their relative name.

    Suffixes match in any case. Links are followed, and each folder is visited once in each split.
    """
    found, endings = Folder(str(folder)), tuple(suffixes)
    names = (name for name in found.names if name.lower().endswith(endings))
    return {name: Path(found.blob(name).file) for name in names}


class Folder:
    """Every file under a path, except in runs. `visit` hears of each local folder first."""

    def __init__(self, uri: str, visit: Callable[[str], None] = lambda _: None) -> None:
        self.uri = uri
        self.prefix = uri.rstrip("/") + "/"
        self.runs = 0
        self._etags: dict[str, int] = {}
        self._with_ledgers: set[str] = set()
        found = self._list() if stores.is_url(uri) else self._walk(visit)
        self.names = dict(sorted((composed(name), name) for name in found))
        """The relative names with their accents composed, and how each is spelt in the folder."""

    def blob(self, name: str) -> Blob:
        spelling = self.names[name]
        return Blob(self.prefix + spelling, self._etags.get(spelling))

    def outputs(self) -> set[str]:
        """The files that a command wrote as its result, and that nobody has edited since."""
        ledger, names = Ledger(), self.names if self._with_ledgers else ()
        recorded = (name for name in names if name[: name.rfind("/") + 1] in self._with_ledgers)
        return {name for name in recorded if is_result(Path(self.blob(name).file), ledger)}

    def _list(self) -> list[str]:
        objects = stores.list_objects(self.uri)
        paths = (name.rpartition("/") for name in objects)
        marks = Counter(folder for folder, _, name in paths if folder and name in _RUN_FILES)
        runs = tuple(f"{folder}/" for folder, count in marks.items() if count > 1)
        self.runs = len(runs)
        self._etags = {name: found.etag for name, found in objects.items()}
        return [
            n for n in objects if not (n.startswith(runs) or any(map(is_clutter, n.split("/"))))
        ]

    def _walk(self, visit: Callable[[str], None]) -> Iterator[str]:
        visited: set[tuple[str, str | None]] = set()
        pending: list[tuple[str, str | None, tuple[str, ...]]] = [
            ("", None, tuple(map(str, Path(self.uri).resolve().parents)))
        ]
        while pending:
            prefix, split, above = pending.pop()
            here = self.prefix + prefix
            if (real := os.path.realpath(here)) in above or (real, split) in visited:
                continue
            visited.add((real, split))
            if prefix and sum(os.path.lexists(here + name) for name in _RUN_FILES) > 1:
                self.runs += 1
                continue
            visit(here)
            try:
                with os.scandir(here) as entries:
                    is_folder = {  # `is_dir` would raise for a loop of links
                        x.name: os.path.isdir(x) if x.is_symlink() else x.is_dir()  # noqa: PTH112
                        for x in entries
                    }
            except OSError as error:
                raise stores.unreadable(here.rstrip("/"), error) from error
            if LEDGER_FILE in is_folder:
                self._with_ledgers.add(composed(prefix))
            names = [name for name in is_folder if not is_clutter(name)]
            yield from (prefix + name for name in names if not is_folder[name])
            pending += [
                (f"{prefix}{name}/", split or split_of_word(name), (*above, real))
                for name in sorted(filter(is_folder.get, names), key=composed, reverse=True)
            ]
