"""Reads and writes YAML 1.2, where `1e-4` is a number and `no` is text."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from dalsegno.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 200_000
MAX_EXPANDED_CHARACTERS = 20_000_000


def read_yaml(path: Path) -> tuple[Any, dict[str, int]]:
    """The file's value, and the line of each dotted key in it."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"it cannot be read: {error.strerror}", path=path, remedy="Check the path."
        ) from error
    if len(content) > MAX_BYTES:
        raise InputError(
            f"it is larger than {MAX_BYTES:,} bytes, the limit for YAML",
            path=path,
            remedy="Check that you named the right file.",
        )
    return parse_yaml(content, path)


def parse_yaml(content: str | bytes, origin: Path | str) -> tuple[Any, dict[str, int]]:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = 2 * MAX_DEPTH  # stops the parser early; the exact limit is checked below
    try:
        root = yaml.compose(content)
        if root is None:
            return None, {}
        lines = _key_lines(root, origin)
        return yaml.constructor.construct_document(root), lines
    except MaxDepthExceededError as error:
        raise _too_large(origin, None) from error
    except (YAMLError, ValueError, TypeError, LookupError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(
            f"it is not valid YAML: {problem}",
            path=origin,
            line=mark.line + 1 if mark and isinstance(origin, Path) else None,
            remedy="Indent with spaces, give each key once, and quote text that holds : or #.",
        ) from error


def dump_yaml(values: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda value: True
    text = io.StringIO()
    yaml.dump(dict(values), text)
    return text.getvalue()


def _key_lines(root: Node, origin: Path | str) -> dict[str, int]:
    """Visit the document with its aliases expanded, stopping early if it explodes."""
    lines: dict[str, int] = {}
    pending: list[tuple[Node, tuple[str, ...]]] = [(root, ())]
    visited = characters = 0
    while pending:
        node, key = pending.pop()
        visited += 1
        characters += len(node.value) if isinstance(node.value, str) else 0
        if len(key) > MAX_DEPTH or visited > MAX_VALUES or characters > MAX_EXPANDED_CHARACTERS:
            raise _too_large(origin, node.start_mark.line + 1)
        if isinstance(node, MappingNode):
            for name, value in node.value:
                child = (*key, name.value if isinstance(name.value, str) else "?")
                if (characters := characters + sum(map(len, child))) > MAX_EXPANDED_CHARACTERS:
                    raise _too_large(origin, name.start_mark.line + 1)
                lines[".".join(child)] = name.start_mark.line + 1
                pending += [(name, child), (value, child)]
        elif isinstance(node, SequenceNode):
            pending += [(item, (*key, str(index))) for index, item in enumerate(node.value)]
    return lines


def _too_large(origin: Path | str, line: int | None) -> InputError:
    return InputError(
        f"it nests deeper than {MAX_DEPTH} levels or expands to over {MAX_VALUES:,} values "
        f"or {MAX_EXPANDED_CHARACTERS:,} characters",
        path=origin,
        line=line,
        remedy="Look for an alias that refers to itself or to many other aliases.",
    )
