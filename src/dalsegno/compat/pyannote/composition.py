"""Composes a config as Hydra does: the defaults list, the groups' files, then the overrides."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dalsegno.compat.foreign import Foreign, read_mapping
from dalsegno.compat.pyannote.choices import CHOICES, DEFAULT_CHOICES
from dalsegno.config.layers import COMMAND_LINE
from dalsegno.errors import InputError, suggest
from dalsegno.media.text import read_text

NOW = "\ue000"
"""Stands for `${now:...}` until the run's name is known."""

MAX_FILES = 50
_MAX_REFERENCES = 20
_REFERENCE = re.compile(r"\$\{([^${}]*)\}")
_GLOBAL_PACKAGE = re.compile(r"^#\s*@package\s+_global_\s*$", re.MULTILINE)
_NAME = re.compile(r"[\w.+ -]{1,100}(/[\w.+ -]{1,100}){0,9}")

Assignment = tuple[str, str, Any]
"""An override's sign, its key and one value."""


@dataclass(frozen=True)
class _File:
    path: Path
    package: str
    values: dict[str, Any]
    lines: dict[str, int]


class Composer:
    def __init__(self, folders: Sequence[Path], name: str | None) -> None:
        self._folders = folders
        self._primary = self._find(name or "config")
        if self._primary is None and name not in (None, "config"):
            remedy = "Pass its folder as --config-dir."
            raise InputError(f"there is no config {name!r}", path=COMMAND_LINE, remedy=remedy)

    def is_group(self, key: str) -> bool:
        on_disk = _NAME.fullmatch(key) and any((each / key).is_dir() for each in self._folders)
        return key in CHOICES or bool(on_disk)

    def compose(self, assignments: Sequence[Assignment]) -> Foreign:
        choices: dict[str, str | None] = dict(DEFAULT_CHOICES)
        files: list[_File] = []
        if self._primary is not None:
            self._include(self._primary, "", choices, files, ())
        typed = {
            key: None if sign == "~" or value is None else str(value)
            for sign, key, value in assignments
            if self.is_group(key) and not isinstance(value, dict)
        }
        choices |= typed
        # An experiment's file may choose for other groups, so it is read before theirs.
        chosen: dict[str, list[_File]] = {}
        while pending := [group for group in choices if group not in chosen]:
            group = min(pending, key=lambda group: group in CHOICES)
            chosen[group] = self._files_of(group, choices)
            choices |= typed

        foreign = Foreign()
        for group, choice in choices.items():
            if choice is not None and not chosen[group]:
                foreign.lay(CHOICES[group][choice], None, under=group)
        for file in [
            *(file for group in chosen if group in CHOICES for file in chosen[group]),
            *files,
            *(file for group in chosen if group not in CHOICES for file in chosen[group]),
        ]:
            foreign.lay(file.values, file.path, file.lines, under=file.package)
        for sign, key, value in assignments:
            if sign == "~":
                foreign.remove(key)
            elif key not in typed or isinstance(value, dict):
                foreign.lay({key: value}, COMMAND_LINE)
        _resolve(foreign)
        return foreign

    def _find(self, name: str) -> Path | None:
        stem = name.strip("/").removesuffix(".yaml").removesuffix(".yml")
        paths = (each / f"{stem}.{end}" for each in self._folders for end in ("yaml", "yml"))
        return next(filter(Path.is_file, paths), None) if _NAME.fullmatch(stem) else None

    def _files_of(self, group: str, choices: dict[str, str | None]) -> list[_File]:
        """Empty for a built-in choice, or for none."""
        choice, files = choices[group], list[_File]()
        if choice is not None and (path := self._find(f"{group}/{choice}")):
            self._include(path, group, choices, files, ())
        elif choice is not None and choice not in CHOICES.get(group, {}):
            known = [*CHOICES.get(group, {})]
            if _NAME.fullmatch(group):
                known += [
                    file.stem for each in self._folders for file in (each / group).glob("*.y*ml")
                ]
            remedy = suggest(choice, known) if known else "Pass its folder as --config-dir."
            raise InputError(f"there is no {group} {choice!r}", remedy=remedy)
        return files

    def _include(
        self,
        path: Path,
        group: str,
        choices: dict[str, str | None],
        files: list[_File],
        trail: tuple[Path, ...],
    ) -> None:
        """Add the files that this one's defaults list names, and then itself."""
        values, lines = read_mapping(path)
        is_global = _GLOBAL_PACKAGE.search(read_text(path)) is not None
        package = "" if is_global else group.replace("/", ".")

        def error(cause: str, remedy: str) -> InputError:
            return InputError(cause, path=path, line=lines.get("defaults"), remedy=remedy)

        if path in trail or len(files) + len(trail) > MAX_FILES:
            cause = f"its defaults go in a circle, or through more than {MAX_FILES} files"
            raise error(cause, "Remove the entry that leads back to it.")
        defaults = values.pop("defaults", None) or []
        for entry in defaults if isinstance(defaults, list) else [None]:
            if isinstance(entry, Mapping) and len(entry) == 1:
                ((name, choice),) = entry.items()
                name = str(name).split(" ")[-1].strip("/")
                if name.startswith("hydra/"):  # its plug-ins, which are listed as unused
                    values[name.replace("/", ".") + ".name"] = choice
                else:
                    choices[name] = None if choice is None else str(choice)
            elif not isinstance(entry, str):
                raise error("defaults should list `group: Choice` or a config's name", "Fix it.")
            elif (found := self._find(f"{group}/{entry}")) and found != path:
                self._include(found, group, choices, files, (*trail, path))
            elif entry in CHOICES.get(group, {}):
                files.append(_File(path, package, CHOICES[group][entry], {}))
            elif entry not in ("_self_", "config"):
                raise error(f"there is no config {entry!r}", "Put it in the --config-dir.")
        files.append(_File(path, package, values, lines))


def _resolve(foreign: Foreign) -> None:
    """Fill in `${key}`, `${oc.env:NAME}` and `${now:...}`. Other resolvers are code."""
    for key, entry in foreign.entries.items():
        if not key.startswith("hydra.") or key in ("hydra.run.dir", "hydra.sweep.dir"):
            foreign.entries[key] = entry._replace(value=_filled(entry.value, key, foreign))
    for key, entry in foreign.entries.items():
        if entry.value == "???":
            raise foreign.error(key, f"{key} is not set", f"Pass {key}=VALUE.")


def _filled(value: Any, key: str, foreign: Foreign) -> Any:
    if isinstance(value, list):
        return [_filled(item, key, foreign) for item in value]
    if isinstance(value, dict):
        return {name: _filled(item, key, foreign) for name, item in value.items()}
    for _ in range(_MAX_REFERENCES):
        match = _REFERENCE.search(value) if isinstance(value, str) else None
        if match is None:
            return value
        found = _look_up(match[1], key, foreign)
        value = (
            found if match[0] == value else f"{value[: match.start()]}{found}{value[match.end() :]}"
        )
    cause = f"{key} refers to itself, or to more than {_MAX_REFERENCES} values"
    raise foreign.error(key, cause, "Write its value out.")


def _look_up(reference: str, key: str, foreign: Foreign) -> Any:
    resolver, colon, argument = reference.partition(":")
    name, comma, default = argument.partition(",")
    if resolver == "now" and colon:
        return NOW
    if reference == "hydra:runtime.cwd":
        return str(Path.cwd())
    if resolver == "oc.env" and name.isidentifier() and (comma or name in os.environ):
        return os.environ.get(name, default.strip())
    if (value := foreign.get(reference)) is not None:
        return value
    raise foreign.error(
        key,
        f"{key} refers to ${{{reference}}}, which has no value here",
        "Refer to a key, or to a variable as ${oc.env:NAME}. Other resolvers are never run.",
    )
