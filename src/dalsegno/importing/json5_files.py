"""JSON5 files, and the chain of `base_config` parents that a config is laid over."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import json5

from dalsegno.config.yaml_files import MAX_DEPTH
from dalsegno.errors import InputError
from dalsegno.media.text import read_text

MAX_BYTES = 100_000
MAX_PARENTS = 20

_TOKEN = re.compile(
    r"""
    //[^\n]* | /\*.*?(?:\*/|\Z)  # comments
    | "(?:\\.|[^"\\])*"? | '(?:\\.|[^'\\])*'?  # strings
    | [\w$]+ | [][{}:\n]
    """,
    re.VERBOSE | re.DOTALL,
)
_POSITION = re.compile(r"<string>:(\d+) ")


def read_chain(path: Path) -> list[tuple[Path, dict[str, Any], dict[str, int]]]:
    """Each file with its values and their lines, from the first parent down to `path`."""
    chain = [(path, *read_json5(path))]
    while (name := chain[-1][1].pop("base_config", None)) is not None:
        child, _, lines = chain[-1]
        parent = require_named_file("base_config", name, child, lines.get("base_config"))
        files = [file for file, _, _ in chain]
        is_cycle = any(parent.samefile(file) for file in files)
        if is_cycle or len(chain) > MAX_PARENTS:
            route = " -> ".join(str(file) for file in [*files, parent])
            raise InputError(
                f"base_config goes in a circle: {route}"
                if is_cycle
                else f"base_config leads through more than {MAX_PARENTS} files",
                path=child,
                line=lines.get("base_config"),
                remedy="Remove this base_config.",
            )
        chain.append((parent, *read_json5(parent)))
    return chain[::-1]


def read_json5(path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """The file's object, and the line of each dotted key in it."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"it is larger than {MAX_BYTES:,} bytes, the limit for JSON5",
            path=path,
            remedy="Check that you named the right file.",
        )
    text = read_text(path)
    places = _key_places(text, path)

    def without_conflicts(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in pairs:
            if name in values and values[name] != value:
                raise _conflict(name, places, path)
            values[name] = value
        return values

    try:
        values = json5.loads(text, object_pairs_hook=without_conflicts)
    except (ValueError, RecursionError) as error:
        position = _POSITION.match(str(error))
        raise InputError(
            f"it is not valid JSON5: {_POSITION.sub('', str(error))}",
            path=path,
            line=int(position[1]) if position else None,
            remedy="Look for a missing comma, quote or bracket.",
        ) from None
    if not isinstance(values, dict):
        raise InputError("it holds no keys", path=path, remedy="Write it as one {...} object.")
    return values, {key: lines[-1] for key, lines in places.items()}


def _key_places(text: str, path: Path) -> dict[str, list[int]]:
    """The lines of each dotted key, which the parser does not keep. It also bounds the nesting."""
    places: dict[str, list[int]] = {}
    trail: list[str] = []
    line, word = 1, ""
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in ("{", "["):
            trail.append(f"@{match.start()}")
            if len(trail) > MAX_DEPTH:
                cause = f"it nests deeper than {MAX_DEPTH} levels"
                raise InputError(cause, path=path, line=line, remedy="Check its brackets.")
        elif token in ("}", "]"):
            del trail[-1:]
        elif token == ":" and trail:
            trail[-1] = word
            places.setdefault(".".join(trail), []).append(line)
        elif token[0] not in "/\n":
            word = token.strip("\"'")
        line += token.count("\n")
    return places


def _conflict(name: str, places: dict[str, list[int]], path: Path) -> InputError:
    repeated = (lines for key, lines in places.items() if f".{key}".endswith(f".{name}"))
    lines = next((lines for lines in repeated if len(lines) > 1), None)
    return InputError(
        f"the key {name!r} is given twice with different values"
        + (f", first on line {lines[0]}" if lines else ""),
        path=path,
        line=lines[-1] if lines else None,
        remedy="Delete one of them.",
    )


def find_named_file(name: Any, config: Path) -> Path | None:
    """Amphion looks under $WORK_DIR or the current folder; then come those around the config."""
    folders = [Path(os.environ.get("WORK_DIR", "")), Path(), *config.absolute().parents]
    for folder in folders if isinstance(name, str) else []:
        if os.path.isfile(folder / name):  # noqa: PTH113 - it takes any text, however long
            return folder / name
    return None


def require_named_file(key: str, name: Any, config: Path, line: int | None = None) -> Path:
    if (found := find_named_file(name, config)) is None:
        raise InputError(
            f"there is no file {name!r}, which {key} names",
            path=config,
            line=line,
            remedy="Give one path, relative to $WORK_DIR, the current folder or this file.",
        )
    return found
