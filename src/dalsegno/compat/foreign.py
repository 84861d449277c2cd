"""Another tool's settings. Each remembers where it was written and whether it was used."""

import difflib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dalsegno.config.keys import flatten
from dalsegno.config.yaml_files import read_yaml
from dalsegno.errors import InputError

T = TypeVar("T")

Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=4096)]
Whole = Annotated[int, Field(gt=-(2**53), lt=2**53)]
Count = Annotated[int, Field(gt=0, lt=2**53)]
Number = Annotated[float, Field(gt=-1e30, lt=1e30)]

_LENIENT = ConfigDict(coerce_numbers_to_str=True)


class Entry(NamedTuple):
    value: Any
    origin: Path | str | None
    """None for the other tool's default, which the user did not write."""
    line: int | None


class Foreign:
    """Values by dotted key. Mappings merge; lists, scalars and null replace."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.asked: set[str] = set()
        self._reasons: dict[str, str] = {}

    def lay(
        self,
        values: Mapping[str, Any],
        origin: Path | str | None,
        lines: Mapping[str, int] | None = None,
        *,
        under: str = "",
    ) -> None:
        new = {
            f"{under}.{key}" if under else key: Entry(value, origin, (lines or {}).get(key))
            for key, value in flatten(values).items()
        }
        holders = {holder for key in new for holder in _holders(key)}
        self.entries = {
            key: entry
            for key, entry in self.entries.items()
            if key not in holders and not any(holder in new for holder in _holders(key))
        } | new

    def lay_file(self, path: Path) -> None:
        values, lines = read_mapping(path)
        self.lay(values, path, lines)

    def remove(self, section: str) -> None:
        for key in self.keys_in(section):
            del self.entries[key]

    def keys_in(self, section: str) -> list[str]:
        """The key itself, or those below it."""
        return [key for key in self.entries if f"{key}.".startswith(f"{section}.")]

    def get(self, key: str, kind: Any = Any, default: Any = None) -> Any:
        """The value as `kind`, or `default` where it is absent or null. The key counts as used."""
        self.asked.add(key)
        if key not in self.entries or self.entries[key].value is None:
            return default
        value = self.entries[key].value
        try:
            return TypeAdapter(kind, config=_LENIENT).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise self.error(
                key, f"{key} is {value!r}, but {reason}", "Choose another value."
            ) from None

    def choice(self, key: str, choices: Mapping[str, T], default: T) -> T:
        """What the value stands for here, whatever its case."""
        name = self.get(key, Text)
        if name is None:
            return default
        for known, meaning in choices.items():
            if known.lower() == name.lower():
                return meaning
        raise self.error(
            key,
            f"{key} is {name!r}, which has no counterpart here",
            f"Choose from: {', '.join(choices)}.",
        )

    def expect(self, section: str, values: Mapping[str, Any]) -> None:
        """Refuse other values for what is built in here: they would ask for another model."""
        for name, only in values.items():
            key = f"{section}.{name}" if section else name
            value = self.get(key, Number if type(only) is int else type(only), only)
            if value != only:
                cause = f"{key} is {self.entries[key].value!r}, and only {only!r} is supported"
                raise self.error(key, cause, f"Set it to {only!r}.")

    def ignore(self, reason: str, *patterns: str) -> None:
        """Give the reason why keys that match these shell patterns have no effect, if unused."""
        for pattern in patterns:
            self._reasons.setdefault(pattern, reason)

    def discard(self, key: str, reason: str) -> None:
        """List a key that was read and then found to have no effect."""
        self.asked.discard(key)
        self._reasons = {key: reason} | {k: v for k, v in self._reasons.items() if k != key}

    def is_understood(self, key: str) -> bool:
        return key in self.asked or self._reason_for(key) is not None

    def nearest(self, key: str) -> str | None:
        return next(iter(difflib.get_close_matches(key, self.asked, n=1, cutoff=0.85)), None)

    def unused(self) -> dict[str, str]:
        """The reason, by key, for each one that the user wrote and that has no effect."""
        return {
            key: self._reason_for(key) or self._unknown(key)
            for key, entry in self.entries.items()
            if key not in self.asked and entry.origin is not None
        }

    def error(self, key: str, cause: str, remedy: str) -> InputError:
        entry = self.entries.get(key, Entry(None, None, None))
        return InputError(cause, path=entry.origin, line=entry.line, remedy=remedy)

    def _reason_for(self, key: str) -> str | None:
        reasons = (reason for pattern, reason in self._reasons.items() if fnmatchcase(key, pattern))
        return next(reasons, None)

    def _unknown(self, key: str) -> str:
        nearest = self.nearest(key)
        # Where a file has both keys, one is no misspelling of the other.
        if nearest in self.entries and self.entries[nearest].origin == self.entries[key].origin:
            nearest = None
        return f"unknown; did you mean {nearest}?" if nearest else "unknown here"


def read_mapping(path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """A YAML file's keys, and the line of each."""
    values, lines = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError("it holds no keys", path=path, remedy="Check that it is the right file.")
    return values, lines


def _holders(key: str) -> list[str]:
    return [key[:place] for place, character in enumerate(key) if character == "."]
