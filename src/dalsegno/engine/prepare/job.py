"""Turns what a user typed into a validated job, without reading the data.

It imports torch only once the keys and the paths have proved right, as that takes seconds.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from dalsegno import catalog
from dalsegno.config import keys
from dalsegno.config.layers import (
    Layer,
    Overrides,
    UnknownKey,
    build_config,
    file_layer,
    merge,
    nest,
    override_layer,
    with_defaults,
)
from dalsegno.config.presets import preset_files, preset_layer
from dalsegno.config.schema import RunConfig
from dalsegno.errors import InputError, suggest
from dalsegno.hub import is_hub_name, split_language
from dalsegno.runs.checkpoint import Checkpoint, is_checkpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.lock import require_unclaimed
from dalsegno.runs.migrate import migrate_config
from dalsegno.runs.record import RunRecord

if TYPE_CHECKING:
    from dalsegno.engine.contract.recipe import Recipe
    from dalsegno.engine.prepare.preparation import Examine

Target: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | type[Recipe]"
"""A preset's name, a config file, the content of one, or a recipe's class."""

_DATA_PLACES = ("path", "mix")


@dataclass(frozen=True)
class Settings:
    recipe_class: type[Recipe]
    config: RunConfig
    base: dict[str, Any]
    build: Callable[[Any], Recipe] | None = None
    """Makes the recipe from its config, where it holds objects that no class could build."""

    @property
    def default_origin(self) -> Path | None:
        """The weights that a new run starts from when `--from` names none."""
        return Path(self.config.start_from).expanduser() if self.config.start_from else None


@dataclass(frozen=True)
class Job:
    settings: Settings
    out: Path
    from_model: Path | None = None
    branch: Path | None = None
    amend: bool = False
    trust_code: bool = False
    is_trial: bool = False
    """More work follows, so a signal that comes too late to stop this run must still be raised."""
    pause_at_validation: bool = False
    """Return after the next validation, so that a sweep can judge the run."""
    fresh: bool = False
    """Set the run in `out` aside once the new one is ready to start."""
    examine: Examine | None = None
    minutes_used: float = 0.0
    """Of `train.max_minutes`, by attempts that ran out of memory."""


def resolve_job(
    target: Target | None,
    *,
    out: Path,
    data: Path | str | None = None,
    size: str | None = None,
    overrides: Overrides = (),
    from_model: Path | None = None,
    branch: Path | None = None,
    amend: bool = False,
    fresh: bool = False,
    trust_code: bool = False,
    sibling: RunRecord | None = None,
) -> Job:
    """A new run takes the preset and the defaults of `sibling`, as the trials of a sweep do."""
    if from_model is not None and branch is not None:
        raise InputError("--from and --branch exclude each other", remedy="Pass one of them.")
    folder = RunFolder(out)
    if not folder.is_run():
        require_unclaimed(out, "run")
    previous = stored = None
    if folder.is_run() and not fresh:
        previous = folder.read_record()
        # Users may edit config.yaml; what they change is judged like any other change.
        if target is None and folder.config_file.exists():
            stored = file_layer(folder.config_file)
            stored = replace(stored, values=migrate_config(stored.values, previous.format_version))
        if not previous.started and previous.origin and not (from_model or branch):
            origin = Path(previous.origin.path)
            from_model, branch = (
                (origin, None) if previous.origin.kind == "from" else (None, origin)
            )
    elif mirrored := _mirrored_record(target, overrides, fresh=fresh):
        previous = mirrored
    elif branch is not None:
        previous = _branch_record(branch)
    elif target is None:
        raise InputError(
            "there is no run to continue",
            path=out,
            remedy="To start one, name a preset: `dalsegno presets` lists them.",
        )
    settings = resolve_settings(
        target,
        data=data,
        size=size,
        overrides=overrides,
        previous=previous or sibling,
        stored=stored,
        from_model=from_model,
        trust_code=trust_code,
        reads_data=True,
    )
    has_started = previous is not None and (previous.started or folder.checkpoint_steps())
    if branch is None and not has_started:
        from_model = from_model or settings.default_origin
    return Job(settings, out, from_model, branch, amend, trust_code, fresh=fresh)


def resolve_settings(
    target: Target | None,
    *,
    data: Path | str | None = None,
    size: str | None = None,
    overrides: Overrides = (),
    previous: RunRecord | None = None,
    stored: Layer | None = None,
    from_model: Path | None = None,
    trust_code: bool = False,
    reads_data: bool = False,
) -> Settings:
    """Preset, size, the `--from` model's architecture, the user's file, then overrides.

    A run that goes on has the preset and the defaults that it started with.
    """
    known = previous.config if previous else {}
    stored = stored or Layer(known, "the run's config")
    own = stored if target is None else _target_layer(target)
    flags = {"size": size, "data.path": data}
    flag_layer = Layer(nest({key: value for key, value in flags.items() if value is not None}))
    typed = merge([flag_layer, _choice_layer(overrides)])
    chosen = {**own.values, **typed}

    preset, size = chosen.get("preset"), chosen.get("size", known.get("size", "full"))
    is_same_preset = previous is not None and (known["preset"], known["size"]) == (preset, size)
    if previous is not None and is_same_preset:
        base = Layer(previous.base, "the run's preset")
    else:
        base = Layer({}) if preset is None else preset_layer(str(preset), size)

    name = chosen.get("recipe", base.values.get("recipe"))
    if not isinstance(name, str):
        raise InputError(
            "it names neither a preset nor a recipe",
            path=own.origin,
            remedy="Add a line like `preset: NAME` or `recipe: package.module:Class`.",
        )
    is_named_now = "recipe" in typed or (target is not None and "recipe" in own.values)
    is_trusted, is_built_in = trust_code or is_named_now, ":" not in name
    if is_built_in:
        schema = catalog.find_class("CONFIGS", name, trust_code=False)
    else:
        schema = keys.declared_config_class(_find_recipe(name, is_trusted))
    if from_model is not None and not is_same_preset:
        _require_known_keys(schema, [base, own, override_layer(overrides, schema)])
        base = _with_architecture_of(from_model, base, schema, name)
        if base.values.get("start_from"):  # the config should not name a default that was not used
            base = Layer({**base.values, "start_from": None}, base.origin)

    layers = [base, own, flag_layer, override_layer(overrides, schema)]
    if target is None:
        layers.remove(base)
    elif known and not _names_data(layers[1:]):
        places = {key: known["data"][key] for key in _DATA_PLACES if key in known["data"]}
        layers.insert(1, Layer({"data": places}))
    config: RunConfig = build_config(schema, layers)
    is_moved = not known or str(config.data.path) != known["data"]["path"]
    if reads_data and is_built_in and is_moved and config.data.is_gone:
        remedy = "Pass --data with the place where the data is now."
        raise InputError("there is no such file or folder", path=config.data.path, remedy=remedy)
    return Settings(_find_recipe(name, is_trusted), config, with_defaults(base, config, layers))


def require_model(path: Path) -> None:
    if not Path(split_language(str(path))[0]).exists() and not is_hub_name(path):
        remedy = "Name a run, a model folder, or a model on the Hugging Face Hub as owner/name."
        raise InputError("it is missing", path=path, remedy=remedy)


def require_keys_of(model: Path, overrides: Overrides) -> None:
    """Refuse an unknown key where a run or a folder names a built-in recipe. It loads nothing."""
    try:
        if RunFolder(model).record_file.is_file():
            name = json.loads(RunFolder(model).record_file.read_bytes())["config"]["recipe"]
        else:
            name = json.loads((model / "config.json").read_bytes())["provenance"]["config"][
                "recipe"
            ]
        schema = catalog.find_class("CONFIGS", name, trust_code=False)
    except (OSError, ValueError, LookupError, TypeError, InputError):
        return  # loading the model will tell
    _require_known_keys(schema, [override_layer(overrides, schema)])


def _find_recipe(name: str, is_trusted: bool) -> type[Recipe]:
    from dalsegno.engine.building import find_recipe

    return find_recipe(name, trust_code=is_trusted)


def _require_known_keys(schema: type[RunConfig], layers: list[Layer]) -> None:
    """Values cannot be judged yet, as a `--from` model may bring those that they depend on."""
    try:
        build_config(schema, layers)
    except InputError as error:
        if isinstance(error, UnknownKey):
            raise


def _mirrored_record(
    target: Target | None, overrides: Overrides, *, fresh: bool
) -> RunRecord | None:
    own = [] if target is None else [_target_layer(target)]
    checkpoint = merge([*own, _choice_layer(overrides)]).get("checkpoint")
    url = checkpoint.get("mirror") if isinstance(checkpoint, Mapping) else None
    if not url or not isinstance(url, str):
        return None
    from dalsegno.engine.mirror.fetching import find_run
    from dalsegno.engine.mirror.remote import another_run

    mirrored = find_run(url)
    if mirrored and fresh:
        raise another_run(url)
    return mirrored.record if mirrored else None


def _names_data(layers: list[Layer]) -> bool:
    data = merge(layers).get("data")
    return isinstance(data, Mapping) and any(data.get(key) for key in _DATA_PLACES)


def _target_layer(target: Target) -> Layer:
    if isinstance(target, type):
        target = {"recipe": target}
    if isinstance(target, Mapping):
        if isinstance(recipe := target.get("recipe"), type):
            target = {**target, "recipe": catalog.name_of("RECIPES", recipe)}
        return Layer(nest(target), "the config")
    if not isinstance(target, str | os.PathLike):
        raise InputError(
            f"a {type(target).__name__} cannot be trained",
            remedy="Pass a preset, a config or a recipe's class. dalsegno.fit takes a module.",
        )
    name, path = os.fspath(target), Path(target)
    if name in preset_files():
        return Layer({"preset": name})
    if path.is_file():
        catalog.add_import_folder(path.parent)
        return file_layer(path)
    raise InputError(
        f"{name!r} is neither a preset nor a config file", remedy=suggest(name, preset_files())
    )


def _choice_layer(overrides: Overrides) -> Layer:
    """The overrides that decide which recipe's keys the others are read by."""
    if not isinstance(overrides, Mapping):
        choices = ("preset", "size", "recipe", "checkpoint.mirror")
        overrides = [each for each in overrides if each.partition("=")[0].strip() in choices]
    return override_layer(overrides, RunConfig)


def _with_architecture_of(model: Path, base: Layer, schema: type[RunConfig], recipe: str) -> Layer:
    """Take the `model` keys that the model was trained with, where this recipe has the same."""
    require_model(model)
    from dalsegno.engine.load.loading import stored_config

    trained = stored_config(model)
    if trained is None:
        return base
    if trained["recipe"] != recipe:
        if ":" in trained["recipe"]:
            return base
        other = catalog.find_class("CONFIGS", trained["recipe"], trust_code=False)
        if keys.fields_of(other)["model"].annotation != keys.fields_of(schema)["model"].annotation:
            return base
    return Layer({**base.values, "model": trained["model"]}, base.origin)


def _branch_record(branch: Path) -> RunRecord:
    if not is_checkpoint(branch):
        raise InputError(
            "it is not a checkpoint",
            path=branch,
            remedy="Name a folder like RUN/checkpoints/step-000001000; `status RUN` lists them.",
        )
    return Checkpoint.peek(branch).state.record
