"""Holds parts of the model still, for the whole run or until their turn comes."""

import fnmatch
import math

from torch import nn

from dalsegno.engine.contract.recipe import Recipe
from dalsegno.errors import InputError, suggest
from dalsegno.runs.record import Timeline


class Freezing:
    def __init__(self, recipe: Recipe, timeline: Timeline) -> None:
        train = recipe.config.train
        releases: dict[str, float] = {}
        if train.unfreeze_every is not None:
            interval = timeline.steps(train.unfreeze_every)
            for turn, name in enumerate(recipe.unfreezing_order()):
                releases[name] = turn * interval
        releases.update({name: timeline.steps(at) for name, at in train.unfreeze_at.items()})
        releases.update(dict.fromkeys(train.freeze, math.inf))

        self._recipe = recipe
        self._releases = [
            (module, step) for name, step in releases.items() for module in _find(recipe, name)
        ]
        self._trainable = {each for each in recipe.parameters() if each.requires_grad}
        self._held: list[nn.Module] | None = None

    def apply(self, step: int) -> None:
        """Put the recipe in training mode, except for what is still frozen after `step` steps."""
        held = [module for module, release in self._releases if step < release]
        if held == self._held and self._recipe.training:
            return
        released = [module for module in self._held or () if module not in held]
        self._held = held
        self._recipe.train()
        for module in released:
            module.train()
            for parameter in self._trainable.intersection(module.parameters()):
                parameter.requires_grad_(True)
        if released:
            self._recipe.train()  # a recipe may keep some of them in evaluation mode
        for module in held:
            module.requires_grad_(False).eval()
            for inner in module.modules():
                if isinstance(inner, nn.RNNBase):  # cuDNN passes gradients only in training mode
                    inner.train()


def _find(recipe: Recipe, pattern: str) -> list[nn.Module]:
    modules = {name: module for name, module in recipe.model.named_modules() if name}
    names = fnmatch.filter(modules, pattern)
    if not names:
        outer = [name for name in modules if name.count(".") < 2]
        raise InputError(
            f"the model has no module {pattern!r} to freeze", remedy=suggest(pattern, outer)
        )
    return [modules[name] for name in names]
