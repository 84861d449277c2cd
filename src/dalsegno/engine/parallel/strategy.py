"""How processes share a model. This base holds a whole copy in each, and serves one process too."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dalsegno.engine.contract.modules import changing_buffers, changing_state
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.parallel.batch_layout import contiguous_share
from dalsegno.engine.parallel.buckets import OverlappedSum, dense_gradient
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.slot_table import SlotTable
from dalsegno.engine.steps.blocks import prepare_blocks
from dalsegno.engine.steps.passes import PhasePass

_BUCKET_ELEMENTS = 1 << 24


class Strategy:
    is_split = False
    """Whether each process holds, and saves, a different part of the state."""
    can_keep_graphs = True
    """Whether a forward pass of one phase can be differentiated in a later one."""

    def __init__(self, recipe: Recipe, cluster: Cluster) -> None:
        self.recipe = recipe
        self.cluster = cluster
        self.table = SlotTable(cluster)
        self._sums: dict[str, OverlappedSum] = {}
        prepare_blocks(recipe)
        self._distribute()
        self._buffers = changing_buffers(recipe)

    def _distribute(self) -> None:
        self.recipe.to(self.cluster.device)

    def slots_here(self, slot_count: int) -> Sequence[int | None]:
        """This process's micro-batches. A dummy batch keeps it in step if it has none."""
        return contiguous_share(slot_count, self.cluster.rank, self.cluster.size) or [None]

    def owns(self, name: str) -> bool:
        """Whether this process has the parameter, or a shard of it."""
        return True

    def backward(self, work: PhasePass, parameters: list[nn.Parameter]) -> None:
        """Run the phase, leaving the gradient over the global batch on `parameters`."""
        *earlier, last = work.micro_batches
        for micro_batch in earlier:
            differentiate(work.forward(micro_batch), parameters)
        objective = work.forward(last)
        if last.slot is None:  # it ran only so that its side effects match the other processes'
            objective = objective.detach()
        summed = trainable(parameters)
        if self.cluster.size == 1 or not summed:
            differentiate(objective, summed)
            self._sum_gradients(summed)
        else:
            if work.phase not in self._sums or not self._sums[work.phase].serves(summed):
                self._sums[work.phase] = OverlappedSum(summed, self.cluster)
            self._sums[work.phase].backward(objective if objective.requires_grad else None)
        if len(summed) < len(parameters):
            for parameter in set(parameters).difference(summed):
                parameter.grad = None

    def local_gradients(self, parameters: list[nn.Parameter]) -> list[Tensor]:
        """The tensors that hold this process's part of the gradient, to be scaled in place."""
        gradients = []
        for parameter in parameters:
            if (gradient := parameter.grad) is not None:
                if gradient.is_sparse:
                    parameter.grad = gradient.coalesce()
                    gradient = parameter.grad.values()
                gradients.append(gradient)
        return gradients

    def local_norm(self, parameters: list[nn.Parameter]) -> Tensor:
        """Of this process's part of the gradient, on the device."""
        gradients = self.local_gradients(parameters)
        if not gradients:
            return torch.zeros((), device=self.cluster.device)
        return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))

    def whole_norm(self, local_norm: float) -> float:
        if not self.is_split:
            return local_norm
        parts = self.table.gather({self.cluster.rank: {"norm": local_norm}}, self.cluster.size)
        return math.hypot(*(part["norm"] for part in parts))

    def agree_on_buffers(self) -> None:
        """Give all processes the main one's batch statistics, which is what a checkpoint holds."""
        buffers = (getattr(owner, name) for owner, name in self._buffers)
        self.cluster.broadcast(buffer for buffer in buffers if buffer is not None)

    def share_to_save(self, name: str, tensor: Tensor) -> Tensor | None:
        """What this process writes of a tensor that belongs to the parameter or buffer `name`."""
        return tensor if self.cluster.is_main else None

    def place_like(self, whole: Tensor, parameter: Tensor) -> Tensor:
        return torch.empty_like(parameter).copy_(whole)

    @contextmanager
    def whole_recipe(self, replacements: Mapping[str, Tensor]) -> Iterator[Recipe]:
        """A complete recipe in evaluation mode, with some weights replaced by their averages."""
        state = changing_state(self.recipe) if replacements else {}
        originals = {name: state[name].detach().clone() for name in replacements}
        with torch.no_grad():
            for name, values in replacements.items():
                state[name].copy_(values)
            try:
                yield self.recipe.eval()
            finally:
                for name, values in originals.items():
                    state[name].copy_(values)

    def _sum_gradients(self, parameters: list[nn.Parameter]) -> None:
        """After the backward pass."""
        if self.cluster.size == 1 or not parameters:
            return
        used = self._used_anywhere(parameters, [each.grad is not None for each in parameters])
        for bucket in _buckets(used):
            flat = flatten_gradients(bucket)
            dist.all_reduce(flat)
            assign_gradients(bucket, flat)

    def _used_anywhere(
        self, parameters: list[nn.Parameter], used_here: list[bool]
    ) -> list[nn.Parameter]:
        """As in one process, a parameter that no micro-batch reached gets no update."""
        return list(compress(parameters, self.cluster.largest(used_here)))


def trainable(parameters: list[nn.Parameter]) -> list[nn.Parameter]:
    """To be asked after the forward pass, which may freeze or release some."""
    return [each for each in parameters if each.requires_grad]


def differentiate(objective: Tensor, parameters: list[nn.Parameter]) -> None:
    if objective.requires_grad and (inputs := trainable(parameters)):
        objective.backward(inputs=inputs)


def flatten_gradients(parameters: list[nn.Parameter]) -> Tensor:
    gradients = (torch.zeros_like(each) if each.grad is None else each.grad for each in parameters)
    return torch.cat([dense_gradient(gradient).reshape(-1) for gradient in gradients])


def assign_gradients(parameters: list[nn.Parameter], flat: Tensor) -> None:
    sizes = [parameter.numel() for parameter in parameters]
    for parameter, values in zip(parameters, flat.split(sizes), strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(values.view(parameter.shape))


def _buckets(parameters: list[nn.Parameter]) -> Iterator[list[nn.Parameter]]:
    bucket, elements = [], 0
    for parameter in parameters:
        bucket.append(parameter)
        elements += parameter.numel()
        if elements >= _BUCKET_ELEMENTS:
            yield bucket
            bucket, elements = [], 0
    if bucket:
        yield bucket
