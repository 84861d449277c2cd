"""Learning rates by part: each parameter's share of its group's rate."""

import fnmatch
from collections.abc import Collection, Sequence

from torch import nn

from dalsegno.engine.contract.recipe import Recipe
from dalsegno.errors import InputError, suggest


def rate_scales(recipe: Recipe, group: str) -> dict[str, float]:
    """The factor on the rate of `optim.GROUP` for each parameter of the recipe, by name."""
    config = recipe.config.optim[group]
    names = [name for name, _ in recipe.named_parameters()]
    scales = dict.fromkeys(names, 1.0)
    for pattern, scale in config.lr_scale.items():
        scales.update(dict.fromkeys(_matching(names, pattern, group), scale))
    if config.layer_decay is not None:
        for name, depth in _depths_below_top(recipe, group).items():
            scales[name] *= config.layer_decay**depth
    return scales


def _matching(names: Collection[str], pattern: str, group: str) -> list[str]:
    """Names are the model's own, as in `train.freeze`; networks beside it go by the recipe's."""
    own = {name.removeprefix("model."): name for name in names}
    found = [*fnmatch.filter(own, pattern), *fnmatch.filter(own, f"{pattern}.*")]
    if not found:
        outer = {".".join(name.split(".")[:depth]) for name in own for depth in (1, 2)}
        raise InputError(
            f"optim.{group}.lr_scale names {pattern!r}, and the model has no such part",
            remedy=suggest(pattern, outer),
        )
    return [own[name] for name in found]


def _depths_below_top(recipe: Recipe, group: str) -> dict[str, int]:
    """The last layer is at 1. What the model defines before the first layer lies below them all."""
    layers = recipe.blocks() or _largest_stack(recipe.model)
    if not layers:
        raise InputError(
            f"optim.{group}.layer_decay is set, and the model has no stack of layers",
            remedy=f"Name its parts in optim.{group}.lr_scale instead.",
        )
    depth_of = {
        parameter: len(layers) - index
        for index, layer in enumerate(layers)
        for parameter in layer.parameters()
    }
    depths = {}
    outside = len(layers) + 1
    for name, parameter in recipe.named_parameters():
        if parameter in depth_of:
            depths[name], outside = depth_of[parameter], 0
        elif name.startswith("model."):
            depths[name] = outside
    return depths


def _largest_stack(model: nn.Module) -> Sequence[nn.Module]:
    """A list of layers is taken before a `Sequential`, which may just wrap the whole model."""
    stacks = [
        module
        for module in model.modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and _size(module)
    ]
    if not stacks:
        return []
    largest = max(stacks, key=lambda stack: (isinstance(stack, nn.ModuleList), _size(stack)))
    return [layer for layer in largest if _size(layer)]


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
