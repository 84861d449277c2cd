"""The model as it was when its run began, for losses that hold it to its start."""

import copy
from typing import Generic, Self, TypeVar

import torch
from torch import nn

ModelT = TypeVar("ModelT", bound=nn.Module)


class StartingCopy(nn.Module, Generic[ModelT]):
    """Never trained and always in evaluation mode. The engine fills it after `--from`.

    Build it once the model's frozen weights are marked: it shares those, so it costs only the
    memory of what is trained. It is in the checkpoints, so a run goes on with its origin gone.
    """

    def __init__(self, model: ModelT) -> None:
        super().__init__()
        frozen = {id(each): each for each in model.parameters() if not each.requires_grad}
        self.model: ModelT = copy.deepcopy(model, frozen).requires_grad_(False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def fill_from(self, model: nn.Module) -> None:
        weights = model.state_dict(keep_vars=True)
        for name, own in self.model.state_dict(keep_vars=True).items():
            if own is not weights[name]:
                own.copy_(weights[name])


def starting_copies(recipe: nn.Module) -> dict[str, StartingCopy[nn.Module]]:
    return {name: each for name, each in recipe.named_children() if isinstance(each, StartingCopy)}
