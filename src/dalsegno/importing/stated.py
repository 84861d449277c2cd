"""Typed access to what another tool's file states, with errors in that tool's own words."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from dalsegno.config.yaml_files import read_yaml
from dalsegno.errors import InputError
from dalsegno.media.pickles import Opaque

T = TypeVar("T")

_REQUIRED: Any = object()


class Stated:
    """A mapping, or the attributes of a pickled object. Anything else counts as empty."""

    def __init__(self, content: Any, path: Path, prefix: str = "") -> None:
        content = _unwrapped(content)
        self.values: Mapping[Any, Any] = content if isinstance(content, Mapping) else {}
        self.path = path
        self._prefix = prefix

    @classmethod
    def from_yaml(cls, path: Path) -> "Stated":
        return cls(read_yaml(path)[0], path)

    def __contains__(self, key: str) -> bool:
        return _unwrapped(self.values.get(key)) is not None

    def __getitem__(self, key: str) -> "Stated":
        return Stated(self.values.get(key), self.path, f"{self._prefix}{key}.")

    def opened(self, key: str) -> "Stated":
        """What is under `key`, where a tool saves sometimes with this wrapper and else without."""
        if key in self:
            return self[key]
        return self

    def names(self) -> list[str]:
        return [key for key in self.values if isinstance(key, str)]

    def get(self, key: str, kind: type[T], default: T = _REQUIRED) -> T:
        """Text counts as the number that it spells, because PyYAML leaves `1e-12` as text."""
        if key not in self:
            if default is _REQUIRED:
                raise self._unreadable(f"it does not state {self._prefix}{key}")
            return default
        value = _unwrapped(self.values[key])
        if isinstance(value, list | tuple):
            value = [_unwrapped(each) for each in value]
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input", "it")
            raise self._unreadable(f"{self._prefix}{key} cannot be used: {reason}") from error

    def choice(self, key: str, choices: Collection[T], default: T = _REQUIRED) -> T:
        """A value that our model supports only some of."""
        value = self.get(key, type(next(iter(choices))), default)
        if value not in choices:
            supported = " or ".join(map(str, choices))
            raise self.unsupported(key, f"is {str(value)[:60]}, and only {supported} is supported")
        return value

    def require(self, **values: Any) -> None:
        """Refuse other values of keys that ours has built in. An absent key has that value."""
        for key, value in values.items():
            if value is not None:
                self.choice(key, [value], value)
            elif key in self:
                raise self.unsupported(key, "is set, which is not supported")

    def unsupported(self, key: str, complaint: str) -> InputError:
        return InputError(
            f"{self._prefix}{key} {complaint}",
            path=self.path,
            remedy="Imported without it, the model would give other outputs. "
            "docs/importing.md lists what can be imported.",
        )

    def _unreadable(self, cause: str) -> InputError:
        return InputError(cause, path=self.path, remedy="Use the file as its tool wrote it.")


def _unwrapped(value: Any) -> Any:
    """One level of a dict subclass, an OmegaConf node, an enum, a dataclass or a namespace."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if not isinstance(value, Opaque):
        return value
    if value.entries:
        return value.entries
    if isinstance(value.state, dict):
        if value.kind.startswith("omegaconf."):
            return value.state.get("_content", value.state.get("_val"))
        return value.state
    return value.arguments[-1] if value.arguments else value  # an enum's value, or its name
