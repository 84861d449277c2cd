"""What earlier releases stored, in today's terms. No other code knows of an earlier release.

Runs, checkpoints, model folders and sweeps share one format version. Their files are migrated as
they are read, and never rewritten for it. `_STEPS[N]` leads from version N to N + 1, in order.

A default or a preset may change with no step, as a run goes on over the config that it stored.
"""

import copy
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from dalsegno.config import keys

T = TypeVar("T")
Json = dict[str, Any]

FORMAT_VERSION = 2


@dataclass(frozen=True)
class _Step:
    names: str
    """The recipes or kinds of model, as patterns such as `speech/* codec/public`."""
    renamed_keys: Mapping[str, str] = field(default_factory=dict)
    """Dotted keys or whole sections, from the old name to the new one."""
    removed_keys: Sequence[str] = ()
    new_keys: Mapping[str, Any] = field(default_factory=dict)
    """What is meant where the key is absent, if that is not today's default."""
    renamed_weights: Mapping[str, str | None] = field(default_factory=dict)
    """A regular expression and its replacement. None drops the weight."""
    edit: Callable[[Json], None] | None = None
    """Any other change, made in place after those of the keys."""

    def is_for(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.names.split())


@dataclass(frozen=True)
class RunStep(_Step):
    """A change to recipes. Weights are named as in the recipe, and their moments follow them.

    `edit` gets the run's record, or a model's provenance. Both have `config` and `facts`.
    """

    unpinned: Sequence[str] = ()
    """`data`, or frozen networks, whose stored fingerprints cannot be compared with today's."""


@dataclass(frozen=True)
class ModelStep(_Step):
    """A change to model folders. `edit` gets the description, with its `kind` and `config`."""


StepT = TypeVar("StepT", RunStep, ModelStep)


def _keep_defaults(run: Json) -> None:
    """Version 1's `base` was the preset alone. What differs from the preset's result was typed."""
    if "base" not in run:
        return
    config, untouched = keys.flatten(run["config"]), keys.flatten(run["preset_config"])
    if untouched:
        typed = [key for key in config if key not in untouched or config[key] != untouched[key]]
    else:
        typed = ["data.path", "data.mix", "given"]
    base = copy.deepcopy(run["config"])
    for key in typed:
        _pop(base, key)
    for key, value in keys.flatten(run["base"]).items():
        if key in typed:
            _set_if_absent(base, key, value)
    run["base"] = base


def _name_pretrained_encoders(stored: Json) -> None:
    """Two kinds of model became one. A teacher's layout names a kind too, at any depth."""
    if stored.get("kind") in ("speech/wav2vec2", "speech/whisper-encoder"):
        stored["kind"] = "speech/pretrained-encoder"
    for inner in stored.values():
        if isinstance(inner, dict):
            _name_pretrained_encoders(inner)


def _fix_whispers_language(run: Json) -> None:
    """Its language was English unless something said otherwise, and the model was set to it."""
    facts = run["facts"]
    generation = json.loads(facts["model"]["files"].get("generation_config.json", "{}"))
    facts["language"] = facts.get("language") or generation.get("language") or "en"


_STEPS: dict[int, list[RunStep | ModelStep]] = {
    1: [
        RunStep("*", edit=_keep_defaults),
        RunStep("*", edit=_name_pretrained_encoders),
        ModelStep("*", edit=_name_pretrained_encoders),
        RunStep("speech/whisper", edit=_fix_whispers_language),
        # The order, the holdout and the digests changed for all that reads a corpus.
        RunStep("*/* *:*", unpinned=["data"]),
        RunStep("codec/* diarization/*", renamed_keys={"data.preload": "data.in_memory"}),
        ModelStep(
            "diarization/pipeline",
            new_keys={
                "thresholds.window_hops": 10,
                "thresholds.embed": "windows",
                "thresholds.method": "agglomerative",
                "thresholds.linkage": "centroid",
            },
        ),
    ],
}


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    """As a `ValueError`, which pydantic reports like any other fault of the file."""
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not what its version stored: {error!r}") from error


@_refusing_malformed()
def migrate_record(record: Json, version: int) -> Json:
    """A run's record, or the provenance of a model."""
    if version == FORMAT_VERSION:
        return record
    record = copy.deepcopy(record)
    for step in _steps(RunStep, version, lambda: record["config"]["recipe"]):
        for part in ("config", "base", "preset_config"):
            if record.get(part):
                _change_keys(record[part], step)
        if step.edit is not None:
            step.edit(record)
        record["unpinned"] = [*record.get("unpinned", []), *step.unpinned]
        for name in step.unpinned:
            record["frozen"].pop(name, None)
    return record


def migrate_config(config: Json, version: int) -> Json:
    """A run's config alone, as in its `config.yaml`."""
    config = copy.deepcopy(config)
    for step in _steps(RunStep, version, lambda: str(config.get("recipe"))):
        _change_keys(config, step)
    return config


@_refusing_malformed()
def migrate_description(description: Json, version: int) -> Json:
    """The `config.json` of a model folder."""
    if version == FORMAT_VERSION:
        return description
    description = copy.deepcopy(description)
    if description["provenance"]:
        description["provenance"] = migrate_record(description["provenance"], version)
    for step in _steps(ModelStep, version, lambda: description["kind"]):
        _change_keys(description["config"], step)
        if step.edit is not None:
            step.edit(description)
    return description


def migrate_weights(
    tensors: dict[str, T], version: int, kind: type[StepT], name: str
) -> dict[str, T]:
    """Those of the recipe or model `name`. A key like `optimizer/GROUP/WEIGHT/exp_avg` follows."""
    for step in _steps(kind, version, lambda: name):
        for pattern, new in step.renamed_weights.items():
            tensors = {
                "/".join(re.sub(pattern, new or "", part) for part in key.split("/")): tensor
                for key, tensor in tensors.items()
                if new is not None or not any(re.search(pattern, part) for part in key.split("/"))
            }
    return tensors


def _steps(kind: type[StepT], version: int, name: Callable[[], str]) -> Iterator[StepT]:
    """`name` is asked before each step, as the one before may have changed it."""
    for number in range(version, FORMAT_VERSION):
        for step in _STEPS.get(number, ()):
            if isinstance(step, kind) and step.is_for(name()):
                yield step


def _change_keys(config: Json, step: _Step) -> None:
    for old, new in step.renamed_keys.items():
        for value in _pop(config, old):
            _set_if_absent(config, new, value)
    for key in step.removed_keys:
        _pop(config, key)
    for key, value in step.new_keys.items():
        _set_if_absent(config, key, value)


def _pop(config: Json, key: str) -> list[Any]:
    """The value that was there, if any."""
    name, _, rest = key.partition(".")
    if not rest:
        return [config.pop(name)] if name in config else []
    return _pop(config[name], rest) if isinstance(config.get(name), dict) else []


def _set_if_absent(config: Json, key: str, value: Any) -> None:
    """A section that is null stays so."""
    name, _, rest = key.partition(".")
    if not rest:
        config.setdefault(name, copy.deepcopy(value))
    elif isinstance(config.setdefault(name, {}), dict):
        _set_if_absent(config[name], rest, value)
