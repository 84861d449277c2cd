"""Looks up dotted keys, such as `optim.model.lr`, in a config class."""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, TypeGuard, Union, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo

from dalsegno.config.section import Mark, Section


def declared_config_class(cls: type) -> Any:
    """The class in the nearest `config:` annotation of a recipe or model."""
    for base in cls.__mro__:
        declared = inspect.get_annotations(base).get("config")
        if isinstance(declared, str):
            # Only this one is resolved: others may name types that only type checkers import.
            alone = type(base.__name__, (), {"__annotations__": {"config": declared}})
            module = getattr(sys.modules.get(base.__module__), "__dict__", {})
            return get_type_hints(alone, module, vars(base))["config"]
        if declared is not None:
            return declared
    raise TypeError(f"{cls.__name__} has no `config` annotation")


def fields_of(section: type[Section]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in section.model_fields.items()}


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, apart from None."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def is_section(annotation: Any) -> TypeGuard[type[Section]]:
    is_class = isinstance(annotation, type) and get_origin(annotation) is None
    return is_class and issubclass(annotation, Section)


def find_field(schema: type[Section], key: str) -> FieldInfo | None:
    """The innermost declared field on the way to `key`, or None if there is no such key."""
    kinds: Sequence[Any] = [schema]
    field = None
    for part in key.split("."):
        fields = [fields_of(kind).get(part) for kind in kinds if is_section(kind)]
        mappings = [kind for kind in kinds if get_origin(kind) is dict]
        declared = next((found for found in fields if found is not None), None)
        if declared is not None:
            field, kinds = declared, alternatives(declared.annotation)
        elif mappings:
            kinds = alternatives(get_args(mappings[0])[1])
        else:
            return None
    return field


def is_marked(schema: type[Section], key: str, mark: Mark) -> bool:
    """Whether `key`, or a section that holds it, carries the mark."""
    parts = key.split(".")
    prefixes = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    fields = (find_field(schema, prefix) for prefix in prefixes)
    return any(field is not None and mark in field.metadata for field in fields)


def walk(
    schema: type[Section], values: Any = None, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Every key of a config class. `values` supplies the names in mappings of sections."""
    values = values if isinstance(values, Mapping) else {}
    for name, field in fields_of(schema).items():
        kinds = alternatives(field.annotation)
        kind = kinds[0] if len(kinds) == 1 else None
        if kind is not None and is_section(kind):
            yield from walk(kind, values.get(name), f"{prefix}{name}.")
        elif get_origin(kind) is dict and is_section(get_args(kind)[1]):
            entries = values.get(name)
            for entry in entries if isinstance(entries, Mapping) else field.default:
                yield from walk(get_args(kind)[1], None, f"{prefix}{name}.{entry}.")
        else:
            yield prefix + name, field


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat
