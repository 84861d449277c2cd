"""The errors that users see without a traceback."""

import difflib
import importlib
import os
from collections.abc import Iterable
from types import ModuleType

from dalsegno.escaping import escape_message, escape_name
from dalsegno.urls import redact


class DalsegnoError(Exception):
    """A failure that says what went wrong, where, and what to do next.

    >>> print(DalsegnoError("the disk is full", path="runs/apc", remedy="Free some space."))
    runs/apc: the disk is full
    Free some space.
    """

    exit_status = 1

    def __init__(
        self,
        cause: str,
        *,
        path: str | os.PathLike[str] | None = None,
        line: int | None = None,
        remedy: str | None = None,
    ) -> None:
        self.cause = redact(cause)
        super().__init__(self.cause)
        self.path = None if path is None else redact(os.fspath(path))
        self.line = line
        self.remedy = remedy and redact(remedy)

    @property
    def summary(self) -> str:
        """The place and the cause, without the remedy."""
        if self.path is None:
            return escape_message(self.cause)
        line = "" if self.line is None else f", line {self.line}"
        return f"{escape_name(self.path)}{line}: {escape_message(self.cause)}"

    def __str__(self) -> str:
        return self.summary + ("" if self.remedy is None else f"\n{escape_message(self.remedy)}")

    def as_json(self) -> dict[str, str | int | None]:
        return {"file": self.path, "line": self.line, "cause": self.cause, "remedy": self.remedy}


class InputError(DalsegnoError):
    """A file, key or value that cannot be used.

    >>> try:
    ...     dalsegno.status("audio")
    ... except InputError as error:
    ...     print(error.summary)
    audio: it is not a run
    """

    exit_status = 2


class Diverged(DalsegnoError):
    """Training stopped because its updates were no longer finite."""


class Interrupted(DalsegnoError):
    """A signal stopped training after a checkpoint was saved.

    >>> try:
    ...     status = dalsegno.train(out="runs/apc")
    ... except Interrupted as stop:
    ...     raise SystemExit(stop.exit_status)  # 128 + the signal, on which a job script requeues
    """

    def __init__(self, cause: str, *, signal: int = 0, remedy: str | None = None) -> None:
        super().__init__(cause, remedy=remedy)
        self.exit_status = 128 + signal


def suggest(name: str, known: Iterable[str]) -> str:
    """A remedy for a mistyped name: the nearest known one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."


def import_extra(
    module: str, *, extra: str, purpose: str, path: os.PathLike[str] | None = None
) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {module} package",
            path=path,
            remedy=install_extra(extra),
        ) from error


def install_extra(extra: str) -> str:
    """pip adds an extra to the copy that is installed, whether from a clone or a wheel."""
    return f'Install the "{extra}" extra: pip install "dalsegno[{extra}]".'
