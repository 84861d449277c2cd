"""Scores a stored model on data, with the recipe that trained it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from dalsegno.config import keys
from dalsegno.config.data import DataConfig
from dalsegno.config.layers import Layer, Overrides, build_config, nest, override_layer
from dalsegno.config.schema import RunConfig
from dalsegno.data.splits import Split
from dalsegno.engine import building
from dalsegno.engine.contract.model import EvaluatesItself, Model, Provenance
from dalsegno.engine.contract.modules import frozen_networks
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.environment import default_threads, torch_settings
from dalsegno.engine.load.loading import load_model, load_pinned, own_provenance, stored_config
from dalsegno.engine.parallel.batch_layout import default_micro_batch_size
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.randomness import seed_globals, seeded
from dalsegno.engine.validate.scored import Scored
from dalsegno.engine.validate.tables import TABLE_FILES, with_intervals, write_tables
from dalsegno.engine.validate.validation import validate
from dalsegno.errors import InputError
from dalsegno.messages import without_warnings
from dalsegno.outputs import Outputs
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)

# How the model was trained says nothing about this machine.
_LOCAL_SETTINGS = {"device": "auto", "precision": "fp32", "threads": None}
_AUTO_MICRO_BATCH_SIZE = 4
"""The same on every machine, as a batch's masks and padding can move a score."""


def evaluate_model(
    path: Path,
    data: Path | str | None,
    split: Split | None,
    overrides: Overrides,
    *,
    against: Path | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    trust_code: bool,
) -> Metrics:
    model = load_model(path, trust_code=trust_code)
    stored = (stored_config(path) or {}).get("data", {}) if data is None else {}
    origin = {"path": stored.get("path", data), "mix": stored.get("mix", [])}
    if isinstance(model, EvaluatesItself):
        if against or out:
            raise InputError(
                "it is a pipeline, which takes neither --against nor --out here",
                path=path,
                remedy="Its family's own commands give a score for each recording.",
            )
        return model.evaluate(DataConfig(**origin).root, split, overrides)
    recipe = _recipe_around(model, path, origin, overrides, trust_code)
    inputs = [recipe.config.data.path, *(each.path for each in recipe.config.data.mix)]
    outputs = Outputs("evaluate", overwrite=overwrite, inputs=inputs)
    if out is not None:
        outputs.claim(*(out / name for name in TABLE_FILES))
    other = None
    if against is not None:  # built first, so that a wrong name is refused before any work
        other_model = load_model(against, trust_code=trust_code)
        other = _recipe_around(other_model, against, origin, overrides, trust_code, recipe)
        del other_model
    del model  # the recipe has a copy
    with _scoring(recipe):
        split, source = _choose_data(recipe, split, path)
        for problem in source.problems:
            logger.warning("Left out %s", problem.summary)
        micro_batch_size = default_micro_batch_size(recipe.config.train, 1)
        if recipe.config.train.micro_batch_size == "auto":
            micro_batch_size = min(micro_batch_size, _AUTO_MICRO_BATCH_SIZE)
        scored = _score(recipe, source, micro_batch_size)
        seed_globals(recipe.config.train.seed, "evaluate")
        further = {**recipe.explain(scored.tally.columns), **recipe.evaluate(source)}
    baseline = None
    if other is not None:
        with _scoring(other):
            baseline = _score(other, _choose_data(other, split, path)[1], micro_batch_size)
        _require_comparable(scored, baseline, against, type(other) is type(recipe))
    result = {"split": split, "examples": len(scored.examples), **with_intervals(scored, baseline)}
    for name in further.keys() & scored.metrics.keys():  # measured anew, and without an interval
        for key in [key for key in result if key.startswith(f"{name}_") or key == name]:
            result[f"validation_{key}"] = result.pop(key)
    if out is not None:
        write_tables(outputs, out, scored, baseline)
    return {**result, **further}


@contextmanager
def _scoring(recipe: Recipe) -> Iterator[None]:
    train = recipe.config.train
    threads = train.threads or default_threads(1)
    with torch_settings(train, threads), seeded(train.seed), torch.no_grad():
        yield


def _score(recipe: Recipe, source: Source, micro_batch_size: int) -> Scored:
    provenance, cluster = _provenance(recipe.model), Cluster(recipe.config.train)
    recipe.to(cluster.device).eval()
    step = Step(provenance.step, provenance.timeline, is_evaluation=True)
    return validate(recipe, source, cluster, step, micro_batch_size)


def _require_comparable(
    scored: Scored, baseline: Scored, against: Path | None, has_same_recipe: bool
) -> None:
    paired = scored.estimates().keys() & baseline.estimates().keys()
    if not has_same_recipe:
        paired -= {"loss"}  # every recipe has one, and each means another thing by it
    ours, theirs = scored.tally, baseline.tally
    targets = ours.target_columns & theirs.target_columns
    has_same_targets = all(ours.columns[name] == theirs.columns[name] for name in targets)
    if not (paired and has_same_targets and scored.examples == baseline.examples):
        raise InputError(
            "it is not scored on the same examples by the same measures, so nothing can be paired",
            path=against,
            remedy="Compare two models of one task.",
        )


def _provenance(model: Model) -> Provenance:
    if (provenance := own_provenance(model)) is None:
        raise InputError(
            "it does not say how it was trained, so there is no task to score it on",
            path=model.location,
            remedy="Give it one: dalsegno train PRESET --from MODEL train.steps=0.",
        )
    return provenance


def _recipe_around(
    model: Model,
    path: Path,
    origin: dict[str, Any],
    overrides: Overrides,
    trust_code: bool,
    paired_with: Recipe | None = None,
) -> Recipe:
    provenance = _provenance(model)
    recipe_class = building.find_recipe(provenance.config["recipe"], trust_code=trust_code)
    schema = building.config_class(recipe_class)
    if paired_with is None:
        typed = override_layer(overrides, schema)
    else:
        typed = _same_examples(paired_with, schema, overrides)
    if {"path", "mix"} & set(typed.values.get("data") or ()):
        origin = {"path": None, "mix": []}
    here = Layer({"data": origin, "train": _LOCAL_SETTINGS, "validate": {"max_examples": None}})
    layers = [Layer(provenance.config, path), here, typed]
    config, facts = build_config(schema, layers), provenance.facts
    if provenance.is_imported and not facts:  # another tool's file does not describe a teacher
        facts = building.survey(recipe_class, config, model)
    if paired_with is not None:
        facts = {**facts, **paired_with.paired_facts()}
    recipe = building.build_recipe(recipe_class, config, facts)
    building.require_same_shapes(recipe.model.state_dict(), model.state_dict(), path)
    recipe.model.load_state_dict(model.state_dict())
    recipe.model.provenance = provenance
    outside = [name for name in frozen_networks(recipe) if not name.startswith("model.")]
    if provenance.is_imported:
        building.load_frozen(recipe, outside)
    else:
        load_pinned(recipe, outside, provenance.frozen)
    return recipe


def _same_examples(first: Recipe, schema: type[RunConfig], overrides: Overrides) -> Layer:
    """The first model's keys that choose, cut and score examples, as far as the other has them."""
    values = {
        key: value
        for key, value in keys.flatten(first.config.model_dump(mode="json")).items()
        if key.startswith(("data.", "evaluate.", "train.seed"))
    }
    values |= first.paired_keys()
    values |= keys.flatten(override_layer(overrides, type(first.config)).values)
    return Layer(nest({key: values[key] for key in values if keys.find_field(schema, key)}))


def _choose_data(recipe: Recipe, split: Split | None, path: Path) -> tuple[Split, Source]:
    """By default the test split. Failing that, all of new data or the held-out part of old."""
    if split is None:
        if (test := building.open_source(recipe, "test")) is not None:
            return "test", test
        split = "val" if _is_training_data(recipe, path) else "all"
    source = building.open_source(recipe, split)
    if source is None:
        raise InputError(
            f"it has no {split} examples",
            path=recipe.config.data.path,
            remedy="Give held-out data, or choose another --split.",
        )
    return split, source


def _is_training_data(recipe: Recipe, path: Path) -> bool:
    """It may have been moved, or added to where it lies."""
    provenance, data = _provenance(recipe.model), recipe.config.data.model_dump(mode="json")
    if "train" not in provenance.data:
        return False
    own = (stored_config(path) or {}).get("data", {})
    if (own.get("path") or own.get("mix")) and all(data[x] == own.get(x) for x in ("path", "mix")):
        return True
    # Data meant for testing may be too small to split, and what training would skip is scored.
    with suppress(InputError), without_warnings():
        train, val = building.open_training_data(recipe)
        if "data" in provenance.unpinned:  # only its size can be compared
            stored = (provenance.data.get(split) for split in ("train", "val"))
            return len(train or ()) + len(val or ()) == sum(x.examples for x in stored if x)
        return bool(train and train.fingerprint() == provenance.data["train"].fingerprint)
    return False
