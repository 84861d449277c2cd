"""How processes share a model. This base holds a whole copy in each, and serves one process too.

Gradients are summed after the backward pass, in buckets whose order never changes. DDP is not
used: it regroups its buckets after the first step, so a resumed run would round differently.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dalsegno.engine.blocks import prepare_blocks
from dalsegno.engine.contract.modules import changing_buffers, changing_state
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.parallel.batch_layout import contiguous_share
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.passes import PhasePass

_BUCKET_ELEMENTS = 1 << 24


class Strategy:
    is_split = False
    """Whether each process holds, and saves, a different part of the state."""
    can_keep_graphs = True
    """Whether a forward pass of one phase can be differentiated in a later one."""

    def __init__(self, recipe: Recipe, cluster: Cluster) -> None:
        self.recipe = recipe
        self.cluster = cluster
        prepare_blocks(recipe)
        self._distribute()
        self._buffers = changing_buffers(recipe)

    def _distribute(self) -> None:
        self.recipe.to(self.cluster.device)

    def slots_here(self, slot_count: int) -> Sequence[int | None]:
        """This process's micro-batches. A filler keeps it in step when a small batch has none."""
        return contiguous_share(slot_count, self.cluster.rank, self.cluster.size) or [None]

    def owns(self, name: str) -> bool:
        """Whether this process has the parameter, or a shard of it."""
        return True

    def backward(self, work: PhasePass, parameters: list[nn.Parameter]) -> None:
        """Run the phase, leaving the gradient over the global batch on `parameters`."""
        for micro_batch in work.counted_micro_batches():
            objective = work.forward(micro_batch)
            if parameters and objective.requires_grad:
                objective.backward(inputs=parameters)
        self._sum_gradients(parameters)

    def local_gradients(self, parameters: list[nn.Parameter]) -> list[Tensor]:
        return [each.grad for each in parameters if each.grad is not None]

    def local_norm(self, parameters: list[nn.Parameter]) -> Tensor:
        """Of this process's part of the gradient, on the device."""
        gradients = self.local_gradients(parameters)
        if not gradients:
            return torch.zeros((), device=self.cluster.device)
        return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))

    def whole_norm(self, local_norm: float) -> float:
        return math.hypot(*self.cluster.gather(local_norm)) if self.is_split else local_norm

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
        if self.cluster.size == 1:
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
        by_parameter = zip(parameters, *self.cluster.gather(used_here), strict=True)
        return [parameter for parameter, *used in by_parameter if any(used)]


def flatten_gradients(parameters: list[nn.Parameter]) -> Tensor:
    gradients = (torch.zeros_like(each) if each.grad is None else each.grad for each in parameters)
    return torch.cat([gradient.reshape(-1) for gradient in gradients])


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
