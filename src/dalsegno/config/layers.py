"""Lays settings over one another and validates the result, remembering where each came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dalsegno.config import keys
from dalsegno.config.section import Section
from dalsegno.config.yaml_files import parse_yaml, read_yaml
from dalsegno.errors import InputError, suggest

SectionT = TypeVar("SectionT", bound=Section)

Overrides = Sequence[str] | Mapping[str, Any]
"""`["train.steps=100"]` as typed in a shell, or `{"train.steps": 100}`."""

COMMAND_LINE = "the command line"


class UnknownKey(InputError):
    pass


@dataclass(frozen=True)
class Layer:
    values: dict[str, Any]
    origin: Path | str = COMMAND_LINE
    lines: dict[str, int] = field(default_factory=dict)


def file_layer(path: Path) -> Layer:
    values, lines = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(
            "it holds no keys", path=path, remedy="Start it with a line like `preset: NAME`."
        )
    return Layer(nest(values), path, lines)


def override_layer(overrides: Overrides, schema: type[Section]) -> Layer:
    if isinstance(overrides, Mapping):
        return Layer(nest(_with_last_length(overrides)), "the overrides")
    values = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise InputError(
                f"{override!r} is not a setting", remedy="Write key=value, as in train.steps=100."
            )
        values[key.strip()] = parse_value(schema, key.strip(), text)
    return Layer(nest(_with_last_length(values)))


def parse_value(schema: type[Section], key: str, text: str) -> Any:
    """A typed value as YAML, except that a key that takes text keeps `007` or `a: b` as it is."""
    declared = keys.find_field(schema, key)
    kinds = keys.alternatives(declared.annotation) if declared else []
    if kinds and all(kind in (str, Path) for kind in kinds) and text != "null":
        return text
    return parse_yaml(text, f"{key}={text}")[0]


def nest(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Turn dotted keys at the top level into nested ones."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        for part in reversed(str(key).split(".")):
            value = {part: value}
        nested = _merge_mappings(nested, value)
    return nested


def merge(layers: Sequence[Layer]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = _merge_mappings(merged, _with_one_length(layer.values))
    return merged


def build_config(schema: type[SectionT], layers: Sequence[Layer]) -> SectionT:
    """Merge and validate. An error names the key, and the file and line that set it."""
    merged = merge(layers)
    try:
        return schema.model_validate(merged)
    except ValidationError as error:
        # A mistyped key explains the missing one that follows from it.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise _explain(first, schema, merged, layers) from None


def with_defaults(base: Layer, config: Section, layers: Sequence[Layer]) -> dict[str, Any]:
    """`base`, and under it the value that `config` has for each key that no layer sets."""
    return _merge_mappings(_without(config.model_dump(mode="json"), merge(layers)), base.values)


def _without(values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if key not in given}
    for key in given:
        is_section = isinstance(given[key], Mapping) and isinstance(values.get(key), Mapping)
        if is_section and (inner := _without(values[key], given[key])):
            kept[key] = inner
    return kept


def _merge_mappings(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(lower)
    for key, value in upper.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            value = _merge_mappings(merged[key], value)
        merged[key] = value
    return merged


def _with_last_length(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """So that `train.steps=100` can be added to a command that has `train.epochs=20`."""
    lengths = ("train.steps", "train.epochs")
    given = [key for key, value in overrides.items() if key in lengths and value is not None]
    return {key: value for key, value in overrides.items() if key not in given[:-1]}


def _with_one_length(values: dict[str, Any]) -> dict[str, Any]:
    """A layer that sets the run's length in one unit clears the other unit below it."""
    train = values.get("train")
    if not isinstance(train, Mapping):
        return values
    if train.get("steps") is None and train.get("epochs") is None:
        return values
    return {**values, "train": {"steps": None, "epochs": None, **train}}


def _explain(
    detail: ErrorDetails, schema: type[Section], merged: dict[str, Any], layers: Sequence[Layer]
) -> InputError:
    key = ".".join(str(part) for part in detail["loc"])
    value = detail["input"]
    reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if detail["type"] == "extra_forbidden":
        if isinstance(value, Mapping):
            key = next(iter(keys.flatten(value, f"{key}.")), key)
        cause, remedy = f"unknown key {key}", _nearest_key(key, schema, merged)
    elif detail["type"] == "missing":
        cause, remedy = f"{key} is not set", "Set it in the config file or as key=value."
    elif detail["type"] == "model_type" and key.startswith("optim.") and key.count(".") == 1:
        groups = [name for name, group in merged["optim"].items() if isinstance(group, Mapping)]
        meant = (f"optim.{group}.{key.removeprefix('optim.')}" for group in groups or ["model"])
        cause, remedy = f"unknown key {key}", f"Did you mean {' or '.join(meant)}?"
    elif isinstance(value, Mapping):
        cause, remedy = f"{key or 'the config'}: {reason}", "Change one of these keys."
    else:
        declared = keys.find_field(schema, key)
        cause = f"{key} is {value!r}, but {reason}"
        remedy = "Choose another value."
        if declared is not None and declared.description:
            remedy += f" {key}: {declared.description}"
    error = UnknownKey if detail["type"] == "extra_forbidden" else InputError
    for layer in reversed(layers):
        if any(f"{name}.".startswith(f"{key}.") for name in keys.flatten(layer.values)):
            return error(cause, path=layer.origin, line=layer.lines.get(key), remedy=remedy)
    return error(cause, remedy=remedy)


def _nearest_key(key: str, schema: type[Section], merged: dict[str, Any]) -> str:
    known = [name for name, _ in keys.walk(schema, merged)]
    last_part = key.rpartition(".")[2]
    misplaced = [name for name in known if name.endswith(f".{last_part}")]
    return f"Did you mean {' or '.join(misplaced)}?" if misplaced else suggest(key, known)
