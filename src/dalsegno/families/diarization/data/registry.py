"""pyannote.database's `database.yml`: where audio lies, and which protocols exist."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dalsegno.config.yaml_files import read_yaml
from dalsegno.errors import InputError, suggest

logger = logging.getLogger(__name__)

_SECTIONS = ("Requirements", "Databases", "Protocols")
_TASKS = ("SpeakerDiarization", "SpeakerVerification", "Segmentation", "Collection", "Protocol")


@dataclass(frozen=True)
class Node:
    """A value in a registry that knows where it is written."""

    value: Any
    path: Path
    key: str
    lines: dict[str, int]

    def error(self, cause: str, remedy: str) -> InputError:
        return InputError(cause, path=self.path, line=self.lines.get(self.key), remedy=remedy)

    def children(self) -> dict[str, "Node"]:
        if self.value is not None and not isinstance(self.value, dict):
            raise self.error(
                f"{self.key or 'it'} should hold keys", "Write `key: value` lines under it."
            )
        return {
            str(name): Node(value, self.path, f"{self.key}.{name}".lstrip("."), self.lines)
            for name, value in (self.value or {}).items()
        }

    def texts(self) -> list[str]:
        """One value or a list of them."""
        values = self.value if isinstance(self.value, list) else [self.value]
        if not values or not all(isinstance(value, str | int | float) for value in values):
            raise self.error(
                f"{self.key} should be text or a list of texts",
                "Put quotes around a path that starts with { or *.",
            )
        return [str(value) for value in values]

    def text(self) -> str:
        first, *others = self.texts()
        if others:
            raise self.error(f"{self.key} should be one value, not a list", "Keep one.")
        return first


def registry_in(place: Path) -> Path | None:
    """The registry that `--data` names or holds."""
    if place.is_dir():
        files = (place / name for name in ("database.yml", "database.yaml"))
        return next((path for path in files if path.is_file()), None)
    return place if place.suffix.lower() in (".yml", ".yaml") else None


def customary_registries() -> list[Path]:
    """The files that pyannote.database loads unasked."""
    named = filter(None, os.environ.get("PYANNOTE_DATABASE_CONFIG", "").split(";"))
    paths = [Path("~/.pyannote/database.yml"), Path("database.yml"), *map(Path, named)]
    return [path.expanduser() for path in paths if path.expanduser().is_file()]


class Registry:
    """Several files read in turn. A later definition replaces an earlier one."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.databases: dict[str, Node] = {}
        self.protocols: dict[str, Node] = {}
        self._loading: set[Path] = set()
        self._loaded: dict[Path, dict[str, Node]] = {}
        for path in paths:
            self._load(path, again=True)

    def protocol(self, name: str) -> Node:
        if name not in self.protocols:
            remedy = suggest(name, self.protocols) if self.protocols else "Pass --data with one."
            raise InputError(f"no database.yml defines the protocol {name!r}", remedy=remedy)
        return self.protocols[name]

    def _load(self, path: Path, *, again: bool) -> None:
        """A requirement is read once. A file that the user names always has the last word."""
        identity = path.resolve()
        if identity in self._loading or (identity in self._loaded and not again):
            return
        self._loading.add(identity)
        content, lines = read_yaml(path)
        sections = self._loaded[identity] = Node(content, path.absolute(), "", lines).children()
        for name, node in sections.items():
            if name not in _SECTIONS and name.lower().rstrip("s") + "s" in map(
                str.lower, _SECTIONS
            ):
                raise node.error(f"{name} is not a section", suggest(name, _SECTIONS))
        if "Requirements" in sections and sections["Requirements"].value:
            for text in sections["Requirements"].texts():
                required = path.parent / Path(text).expanduser()
                if not required.is_file():
                    cause = f"there is no file {text!r}"
                    raise sections["Requirements"].error(cause, "Give it relative to this file.")
                self._load(required, again=False)
        if "Databases" in sections:
            _define(self.databases, sections["Databases"].children().items())
        if "Protocols" in sections:
            _define(self.protocols, _protocols(sections["Protocols"]))
        self._loading.remove(identity)


def _protocols(section: Node) -> Iterator[tuple[str, Node]]:
    for database, tasks in section.children().items():
        for task, protocols in tasks.children().items():
            if task not in _TASKS:
                raise protocols.error(f"{task} is not a task", suggest(task, _TASKS))
            for name, protocol in protocols.children().items():
                yield f"{database}.{task}.{name}", protocol


def _define(known: dict[str, Node], definitions: Iterable[tuple[str, Node]]) -> None:
    for name, node in definitions:
        if name in known and known[name].path.resolve() != node.path.resolve():
            logger.warning("%s redefines %s of %s.", node.path, name, known[name].path)
        known[name] = node
