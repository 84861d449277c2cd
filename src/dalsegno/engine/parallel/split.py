"""What the strategies that split a model have in common: a whole twin to validate with."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from dalsegno.engine.contract.modules import changing_state, frozen_networks
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.strategy import Strategy


class SplitStrategy(Strategy):
    """The twin lets a recipe validate and sample with any of its methods, on uneven batches.

    It waits in host memory, and shares the frozen networks.
    """

    is_split = True
    can_keep_graphs = False

    def __init__(self, recipe: Recipe, cluster: Cluster) -> None:
        shared = {id(network): network for network in frozen_networks(recipe).values()}
        self._twin = copy.deepcopy(recipe, shared).eval()
        super().__init__(recipe, cluster)

    def whole_tensor(self, name: str, tensor: Tensor, destination: Tensor) -> None:
        """Assemble a parameter or buffer from all processes."""
        raise NotImplementedError

    @contextmanager
    def whole_recipe(self, replacements: Mapping[str, Tensor]) -> Iterator[Recipe]:
        with torch.no_grad():
            destinations = changing_state(self._twin.to(self.cluster.device))
            for name, tensor in changing_state(self.recipe).items():
                self.whole_tensor(name, replacements.get(name, tensor), destinations[name])
            try:
                yield self._twin
            finally:
                for tensor in destinations.values():
                    tensor.data = tensor.data.cpu()
