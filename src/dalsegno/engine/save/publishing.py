"""What a model folder, which may be shared as it is, says of how the model was trained."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from pydantic_core import to_jsonable_python

from dalsegno.config import keys
from dalsegno.config.section import FREE, Section
from dalsegno.engine.contract.model import Provenance
from dalsegno.urls import redact

# Numbers are published, and text where it decides the result. So is the text of these free keys,
# which `evaluate` needs: intervals, and the names of networks and protocols.
_FREE_TEXT = (
    "checkpoint.every",
    "checkpoint.keep_every",
    "data.protocol",
    "evaluate.clip",
    "evaluate.feature_network",
    "log.every",
    "task.perceptual_network",
    "teacher.name",
    "text.encoder",
    "validate.every",
    "validate.samples_every",
    "vqgan.path",
)
# Their values are the data's own words, which may look like paths, as AudioSet's `/m/09x0r` does.
_LABELS = ("data.intersections", "data.rename", "data.unions", "task.classes")
_CUT = "/…/"


def published_config(config: Section) -> dict[str, Any]:
    """Every other key has its default."""
    values, schema = config.model_dump(mode="json"), type(config)
    for key, field in list(keys.walk(schema, values)):
        *sections, name = key.split(".")
        section = values
        for each in sections:
            section = section.get(each) or {}
        is_allowed = key in _FREE_TEXT or not keys.is_marked(schema, key, FREE)
        if not is_allowed and isinstance(section.get(name), str | list | dict):
            if field.is_required():
                del section[name]
            elif _holds_text(section[name]):
                section[name] = to_jsonable_python(field.get_default(call_default_factory=True))
    return values


def without_places(provenance: Provenance) -> Provenance:
    """Of each path and URL, only the last part is left. It then names nothing, on any machine."""
    origin = provenance.origin
    if origin is not None and _is_place(origin.path):
        origin = origin.model_copy(update={"path": PurePosixPath(origin.path).name})
    facts = {
        name: _cut(each) if _is_place(each) else each for name, each in provenance.facts.items()
    }
    update = {"config": _cut_all(provenance.config), "facts": facts, "origin": origin}
    return provenance.model_copy(update=update)


def with_own_places(
    provenance: Provenance, config: Mapping[str, Any], facts: Mapping[str, Any]
) -> Provenance:
    """For the model of a run, whose own `config` and `facts` still say where things are."""
    update = {"config": _restored(provenance.config, config), "facts": {**provenance.facts}}
    update["facts"].update({name: each for name, each in facts.items() if _is_place(each)})
    return provenance.model_copy(update=update)


def _restored(published: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    restored = dict(published)
    for name, value in own.items():
        if isinstance(value, Mapping) and isinstance(published.get(name), Mapping):
            restored[name] = _restored(published[name], value)
        elif name not in published or _cut_all(value) != value:
            restored[name] = value
    return restored


def _cut_all(value: Any, key: str = "") -> Any:
    if key in _LABELS:
        return value
    if isinstance(value, Mapping):
        return {name: _cut_all(each, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
    if isinstance(value, list):
        return [_cut_all(each, key) for each in value]
    return _cut(value) if _is_place(value) else value


def _is_place(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"/.|[a-z][a-z0-9+.-]+://", value) is not None


def _cut(place: str) -> str:
    return _CUT + PurePosixPath(redact(place).partition("?")[0]).name


def _holds_text(value: Any) -> bool:
    if isinstance(value, list | dict):
        return isinstance(value, dict) or any(map(_holds_text, value))
    return isinstance(value, str)
