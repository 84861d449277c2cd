"""Scores a stored model on data, with the recipe that trained it."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from dalsegno.config.data import DataConfig
from dalsegno.config.layers import Layer, Overrides, build_config, override_layer
from dalsegno.data.splits import Split
from dalsegno.engine import building
from dalsegno.engine.contract.model import EvaluatesItself, Model, Provenance
from dalsegno.engine.contract.modules import frozen_networks
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.environment import default_threads, torch_settings
from dalsegno.engine.load.loading import load_model, load_pinned, stored_config
from dalsegno.engine.parallel.batch_layout import default_micro_batch_size
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.randomness import seed_globals, seeded
from dalsegno.engine.validate.validation import count_scored, validate
from dalsegno.errors import InputError
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)

# How the model was trained says nothing about this machine.
_LOCAL_SETTINGS = {"device": "auto", "precision": "fp32", "threads": None}


def evaluate_model(
    path: Path,
    data: Path | str | None,
    split: Split | None,
    overrides: Overrides,
    *,
    trust_code: bool,
) -> Metrics:
    model = load_model(path, trust_code=trust_code)
    stored = (stored_config(path) or {}).get("data", {}) if data is None else {}
    origin = {"path": stored.get("path", data), "mix": stored.get("mix", [])}
    if isinstance(model, EvaluatesItself):
        return model.evaluate(DataConfig(**origin).root, split, overrides)
    if model.provenance is None:
        raise InputError(
            "it does not say how it was trained, so there is no task to score it on",
            path=path,
            remedy="Give it one: dalsegno train PRESET --from MODEL train.steps=0.",
        )
    provenance = model.provenance
    recipe = _recipe_around(model, provenance, path, origin, overrides, trust_code)
    train = recipe.config.train
    cluster = Cluster(train)
    threads = train.threads or default_threads(1)
    with torch_settings(train, threads), seeded(train.seed), torch.no_grad():
        split, source = _choose_data(recipe, provenance, split)
        for problem in source.problems:
            logger.warning("Left out %s", problem.summary)
        recipe.to(cluster.device).eval()
        step = Step(provenance.step, provenance.timeline)
        metrics = validate(recipe, source, cluster, step, default_micro_batch_size(train, 1))
        seed_globals(train.seed, "evaluate")
        examples = count_scored(recipe, source)
        return {"split": split, "examples": examples, **metrics, **recipe.evaluate(source)}


def _recipe_around(
    model: Model,
    provenance: Provenance,
    path: Path,
    origin: dict[str, Any],
    overrides: Overrides,
    trust_code: bool,
) -> Recipe:
    recipe_class = building.find_recipe(provenance.config["recipe"], trust_code=trust_code)
    schema = building.config_class(recipe_class)
    typed = override_layer(overrides, schema)
    if {"path", "mix"} & set(typed.values.get("data") or ()):
        origin = {"path": None, "mix": []}
    here = Layer({"data": origin, "train": _LOCAL_SETTINGS, "validate": {"max_examples": None}})
    layers = [Layer(provenance.config, path), here, typed]
    config, facts = build_config(schema, layers), provenance.facts
    if provenance.is_imported and not facts:  # another tool's file does not describe a teacher
        facts = building.survey(recipe_class, config, model)
    recipe = building.build_recipe(recipe_class, config, facts)
    building.require_same_shapes(recipe.model.state_dict(), model.state_dict(), path)
    recipe.model.load_state_dict(model.state_dict())
    outside = [name for name in frozen_networks(recipe) if not name.startswith("model.")]
    if provenance.is_imported:
        building.load_frozen(recipe, outside)
    else:
        load_pinned(recipe, outside, provenance.frozen)
    return recipe


def _choose_data(
    recipe: Recipe, provenance: Provenance, split: Split | None
) -> tuple[Split, Source]:
    """By default the test split. Failing that, all of new data or the held-out part of old."""
    if split is None:
        if (test := building.open_source(recipe, "test")) is not None:
            return "test", test
        split = "val" if _is_training_data(recipe, provenance) else "all"
    source = building.open_source(recipe, split)
    if source is None:
        raise InputError(
            f"it has no {split} examples",
            path=recipe.config.data.path,
            remedy="Give held-out data, or choose another --split.",
        )
    return split, source


def _is_training_data(recipe: Recipe, provenance: Provenance) -> bool:
    if trained_on := provenance.data.get("train"):
        with suppress(InputError):  # data meant for testing may be too small to split
            source = building.open_source(recipe, "train")
            return bool(source and source.fingerprint() == trained_on.fingerprint)
    return False
