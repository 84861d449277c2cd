"""Builds a recipe from a config, and fills it with weights."""

import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from dalsegno import catalog
from dalsegno.config.keys import declared_config_class
from dalsegno.config.layers import Layer, build_config
from dalsegno.config.schema import RunConfig
from dalsegno.data.sharing import sharing_listings
from dalsegno.data.splits import Split
from dalsegno.engine.contract.dataset import DatasetSource
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.modules import changing_state, frozen_networks
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.starting_copy import starting_copies
from dalsegno.engine.contract.state import is_extra_state, load_extra_state, make_room
from dalsegno.engine.exactness.own_code import adopt_package
from dalsegno.engine.randomness import seeded
from dalsegno.errors import DalsegnoError, InputError

logger = logging.getLogger(__name__)

_MOST_TENSORS = 50_000


def find_recipe(name: str, *, trust_code: bool) -> type[Recipe]:
    found = catalog.find_class("RECIPES", name, trust_code=trust_code)
    if not issubclass(found, Recipe):
        raise InputError(f"{name} is not a recipe", remedy="Subclass dalsegno.Recipe.")
    adopt_package(found.__module__)
    return found


def config_class(recipe_class: type[Recipe]) -> type[RunConfig]:
    return declared_config_class(recipe_class)


def survey(recipe_class: type[Recipe], config: RunConfig, origin: Model | None) -> Facts:
    with seeded(config.train.seed, "survey"):
        # Through JSON now, so that a first start sees just what a resumed run will.
        return json.loads(json.dumps(recipe_class.survey(config, origin)))


def build_recipe(recipe_class: type[Recipe], config: RunConfig, facts: Facts) -> Recipe:
    with seeded(config.train.seed, "build"), _refusing_absurd_sizes():
        recipe = recipe_class(config, facts)
    if not isinstance(getattr(recipe, "model", None), Model):
        raise DalsegnoError(
            f"{config.recipe} has no model to export",
            remedy="In its __init__, set self.model to a dalsegno.Model.",
        )
    return recipe


@contextmanager
def _refusing_absurd_sizes() -> Iterator[None]:
    """Stop building a model as soon as it cannot fit, before its memory is touched."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    sizes: dict[int, int] = {}
    total = 0

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter | None) -> None:
        nonlocal total
        if parameter is None or nn.parameter.is_lazy(parameter) or parameter.is_meta:
            return
        total += parameter.nbytes - sizes.get(id(parameter), 0)
        sizes[id(parameter)] = parameter.nbytes
        if len(sizes) > _MOST_TENSORS or total > memory:
            limit = "fits in memory" if total > memory else f"{_MOST_TENSORS:,} tensors"
            raise InputError(
                f"the model has more parameters than {limit}",
                remedy="Look for a mistyped size among the keys under `model`.",
            )

    with register_module_parameter_registration_hook(count):
        yield


def rebuild_recipe(config: dict[str, Any], facts: Facts, *, trust_code: bool) -> Recipe:
    """The recipe of a stored config, without its weights."""
    recipe_class = find_recipe(config["recipe"], trust_code=trust_code)
    stored = Layer(config, "the stored config")
    return build_recipe(recipe_class, build_config(config_class(recipe_class), [stored]), facts)


def load_frozen(recipe: Recipe, names: Collection[str] | None = None) -> dict[str, str]:
    """Fill the frozen networks from their sources, and return the hash of each."""
    fingerprints = {}
    for name, frozen in frozen_networks(recipe).items():
        if names is None or name in names:
            weights = recipe.frozen_weights(name)
            if weights is None:
                logger.warning("%s is untrained: it has seeded random weights.", name)
            else:
                require_same_shapes(frozen.network.state_dict(), weights, f"the source of {name}")
                frozen.load_state_dict({f"network.{key}": weights[key] for key in weights})
            fingerprints[name] = frozen.fingerprint
    return fingerprints


def open_source(recipe: Recipe, split: Split) -> Source | None:
    with seeded(recipe.config.train.seed, "data", split):
        source = recipe.data(split)
    if source is not None and not isinstance(source, Source):
        source = DatasetSource(source)
    return source if source is not None and len(source) else None


def open_training_data(recipe: Recipe) -> tuple[Source | None, Source | None]:
    """The training and the validation split."""
    with sharing_listings():
        return open_source(recipe, "train"), open_source(recipe, "val")


def parameter_names_by_group(recipe: Recipe) -> dict[str, set[str]]:
    """The trainable parameters of each group, checked against the recipe and the config."""
    names = {each: name for name, each in recipe.named_parameters() if each.requires_grad}
    groups = {
        group: {names[each] for each in parameters if each in names}
        for group, parameters in recipe.parameter_groups().items()
    }
    if set(groups) != set(recipe.config.optim):
        raise InputError(
            f"the config has optim.{', optim.'.join(recipe.config.optim)}, "
            f"but the recipe's parameter groups are {', '.join(groups)}",
            remedy=f"Write optimizer keys as optim.GROUP.KEY, like optim.{next(iter(groups))}.lr.",
        )
    for name in names.values():
        if (count := sum(name in members for members in groups.values())) != 1:
            raise DalsegnoError(
                f"the parameter {name} is in {count} parameter groups",
                remedy="Put each trainable parameter in exactly one, or wrap it in Frozen.",
            )
    return groups


def with_prefix_removed(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}


def require_same_shapes(
    expected: Mapping[str, Tensor], given: Mapping[str, Tensor], origin: Path | str
) -> None:
    """Refuse weights that do not fit, naming the first few that differ."""
    expected, given = (
        {name: tensor for name, tensor in each.items() if not is_extra_state(name)}
        for each in (expected, given)
    )
    differences = [f"{name} is missing" for name in expected if name not in given]
    differences += [f"{name} is extra" for name in given if name not in expected]
    differences += [
        f"{name} is {tuple(given[name].shape)}, not {tuple(expected[name].shape)}"
        for name in expected
        if name in given and given[name].shape != expected[name].shape
    ]
    if differences:
        more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise InputError(
            f"its weights do not fit the model: {'; '.join(differences[:3])}{more}",
            path=origin,
            remedy="Keep the model's shape, or start a new run with --from, which takes what fits.",
        )


@torch.no_grad()
def load_weights(root: nn.Module, weights: Mapping[str, Tensor], origin: Path) -> None:
    """Load all of a checkpoint's weights, strictly."""
    make_room(root, weights)
    state = changing_state(root)
    require_same_shapes(state, weights, origin)
    # A starting copy shares any weight that an amendment has frozen, and the model's value wins.
    copies = starting_copies(root)
    for name in sorted(state, key=lambda name: name.partition(".")[0] not in copies):
        if not is_extra_state(name):
            state[name].copy_(weights[name])
    load_extra_state(root, weights)


@torch.no_grad()
def adopt_weights(recipe: Recipe, weights: Mapping[str, Tensor], origin: Path) -> None:
    """Take the weights that fit by name and shape, and say which start afresh."""
    copies = starting_copies(recipe)
    state = changing_state(recipe)
    state = {name: each for name, each in state.items() if name.partition(".")[0] not in copies}
    fitting = [
        name for name in state if name in weights and weights[name].shape == state[name].shape
    ]
    if not any(isinstance(state[name], torch.nn.Parameter) for name in fitting):
        raise InputError(
            "none of its weights fit this model",
            path=origin,
            remedy="Use a preset of the same architecture as the --from model.",
        )
    for name in fitting:
        state[name].copy_(weights[name])
    for each in copies.values():
        each.fill_from(recipe.model)
    logger.info("Took %d of %d tensors from %s.", len(fitting), len(state), origin)
    fresh = [".".join(name.split(".")[:2]) for name in state if name not in fitting]
    if fresh:
        logger.warning(
            "These start afresh, wholly or in part: %s.", ", ".join(dict.fromkeys(fresh))
        )
