"""Finds the audio that an id names, and hints at mistyped ones."""

import difflib
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path, PurePosixPath

from dalsegno.errors import InputError

_MOST_COMPARED = 2000


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    """Like `errors.suggest`, for sets of names that are too large to list."""
    by_lower_case = {each.lower(): each for each in islice(known, _MOST_COMPARED)}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[nearest[0]]}? {otherwise}" if nearest else otherwise


class AudioFinder:
    """Finds the audio that an id names: by any ending of its path, nearest to the label file."""

    def __init__(self, ids: Mapping[Path, str]) -> None:
        self.has_failed = False
        self._by_place: dict[tuple[Path, str], list[Path]] = {}
        self._by_ending: dict[str, list[Path]] = {}
        for path, name in ids.items():
            parts = PurePosixPath(name).parts
            self._by_place.setdefault((path.parent, parts[-1]), []).append(path)
            for first in range(len(parts)):
                self._by_ending.setdefault("/".join(parts[first:]), []).append(path)

    def candidates(self, name: str, label_file: Path) -> list[Path]:
        if beside := self._by_place.get((label_file.parent, name)):
            return beside
        parts = name.split("/")
        endings = ("/".join(parts[first:]) for first in range(len(parts)))
        paths = next((self._by_ending[each] for each in endings if each in self._by_ending), [])
        nearness = [sum(map(path.is_relative_to, label_file.parents)) for path in paths]
        nearest = max(nearness, default=0)
        return [path for path, near in zip(paths, nearness, strict=True) if near == nearest]

    def find(self, name: str, label_file: Path, line: int | None) -> Path:
        paths = self.candidates(name, label_file)
        if len(paths) == 1:
            return paths[0]
        self.has_failed = True
        if paths:
            cause = f"{name!r} could be {paths[0]} or {paths[1]}"
            remedy = "Remove one of them, or write the id with its folder."
        else:
            cause = f"the id {name!r} matches no audio file"
            remedy = did_you_mean(name, self._by_ending, "An id is its audio file's name.")
        raise InputError(cause, path=label_file, line=line, remedy=remedy)
