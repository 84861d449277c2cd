"""Finds families, recipes and models by name, without importing torch until one is needed.

Runs and model folders store names such as `speech/masked`, not module paths, so that code can
move between releases. Each family maps its names to classes in its `RECIPES` and `MODELS`.
`CONFIGS` has each recipe's keys, so that a wrong one is refused before torch is imported.
"""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Literal

from dalsegno.errors import InputError, suggest

FAMILIES_FOLDER = Path(__file__).parent / "families"

Table = Literal["RECIPES", "CONFIGS", "MODELS"]

FIT = "fit"
"""What a run or a model that `dalsegno.fit` made is stored as."""
_OF_FIT = {"RECIPES": "stored:FittedRun", "CONFIGS": "config:FitConfig", "MODELS": "stored:Weights"}

_given_classes: dict[str, type] = {}
"""Those that this process has had in hand, which need no import: a script's or a notebook's."""


def families() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules([str(FAMILIES_FOLDER)]))


def family_package(family: str) -> str:
    return f"dalsegno.families.{family}"


def find_class(table: Table, name: str, *, trust_code: bool) -> type:
    """The class with this built-in name, or a user's own `package.module:Class`."""
    if ":" in name:
        if trust_code and name in _given_classes:
            return _given_classes[name]
        return _import_users_class(name, trust_code)
    built_in = _built_in(table)
    if name not in built_in:
        kinds = "models" if table == "MODELS" else "recipes"
        raise InputError(
            f"{name!r} is none of the built-in {kinds}", remedy=suggest(name, built_in)
        )
    return pkgutil.resolve_name(built_in[name])


def name_of(table: Table, cls: type) -> str:
    """The name under which `find_class` finds `cls`."""
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    location = f"{module}:{cls.__qualname__}"
    names = {place: name for name, place in _built_in(table).items()}
    if location not in names:
        _given_classes[location] = cls
    return names.get(location, location)


def add_import_folder(folder: Path) -> None:
    """Let users keep a recipe's module in this folder without installing it."""
    entry = str(folder.resolve())
    if entry not in sys.path:
        sys.path.append(entry)


def _built_in(table: Table) -> dict[str, str]:
    locations = {FIT: f"dalsegno.fitting.{_OF_FIT[table]}"}
    for family in families():
        package = family_package(family)
        for name, location in getattr(importlib.import_module(package), table, {}).items():
            locations[f"{family}/{name}"] = f"{package}.{location}"
    return locations


def _import_users_class(name: str, trust_code: bool) -> type:
    if not trust_code:
        raise InputError(
            f"this needs {name}, which is not part of Dalsegno, and importing it runs its code",
            remedy="If you trust it, pass --trust-code (trust_code=True in Python).",
        )
    add_import_folder(Path.cwd())
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{name} cannot be imported: {error}",
            remedy="Install its package, or run the command from the folder that holds it.",
        ) from error
    if not isinstance(found, type):
        raise InputError(f"{name} is not a class", remedy="Write it as package.module:Class.")
    return found
