"""The `-o` string: `config.optimizer.lr=1e-3,,args.seed=1`. Values are literals, never code."""

import ast
import warnings
from typing import Any

from dalsegno.errors import InputError

MAX_CHARACTERS = 100_000


def parse_overrides(text: str) -> dict[str, Any]:
    """Values by key: `args.NAME` for a flag, and the runner config's keys without `config.`."""
    if len(text) > MAX_CHARACTERS:
        cause = f"it is longer than {MAX_CHARACTERS:,} characters"
        raise InputError(cause, path="-o", remedy="Put the settings in the config file.")
    overrides = {}
    for item in [] if text.strip().lower() == "none" else text.split(",,"):
        key, equals, value = (part.strip() for part in item.partition("="))
        root, _, rest = key.partition(".")
        if equals and rest and root in ("args", "config"):
            overrides[key if root == "args" else rest] = _literal(value)
        elif item.strip():
            raise InputError(
                f"{item!r} is not an override",
                path="-o",
                remedy="Write config.KEY=VALUE or args.FLAG=VALUE, with two commas between them.",
            )
    return overrides


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes in Windows paths
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
        return text
    return list(value) if isinstance(value, tuple) else value
