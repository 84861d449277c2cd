"""Sums gradients in one fixed tree over micro-batch slots, whatever the process count.

The tree is binary and aligned: slots 0+1, 2+3, then (0+1)+(2+3), and so on. Each process sums the
whole subtrees within its own slots, and all then finish the tree from those.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from dalsegno.engine.parallel.strategy import (
    Strategy,
    assign_gradients,
    differentiate,
    flatten_gradients,
)
from dalsegno.engine.steps.passes import PhasePass
from dalsegno.errors import InputError


class Subtree(NamedTuple):
    first_slot: int
    width: int
    total: Tensor


def push(stack: list[Subtree], node: Subtree) -> None:
    """Add the next subtree, joining siblings as soon as both are there."""
    while stack and stack[-1].width == node.width and stack[-1].first_slot % (2 * node.width) == 0:
        left = stack.pop()
        node = Subtree(left.first_slot, 2 * left.width, left.total.add_(node.total))
    stack.append(node)


def tree_sum(nodes: Iterable[Subtree]) -> Tensor:
    stack: list[Subtree] = []
    for node in nodes:
        push(stack, node)
    total = stack.pop().total
    while stack:
        total = stack.pop().total.add_(total)
    return total


class Ordered(Strategy):
    def _distribute(self) -> None:
        for name, module in self.recipe.named_modules():
            if getattr(module, "track_running_stats", False) and module.training:
                raise InputError(
                    f"train.reduction=ordered cannot hold for this recipe: {name} keeps batch "
                    "statistics, which depend on the micro-batches that each process sees",
                    remedy="Use train.reduction=fast. Resuming stays exact at one process count.",
                )
        super()._distribute()

    def backward(self, work: PhasePass, parameters: list[nn.Parameter]) -> None:
        if not parameters:
            super().backward(work, parameters)
            return
        mine: list[Subtree] = []
        used_here = [False] * len(parameters)
        for micro_batch in work.counted_micro_batches():
            differentiate(work.forward(micro_batch), parameters)
            push(mine, Subtree(micro_batch.slot or 0, 1, flatten_gradients(parameters)))
            for index, parameter in enumerate(parameters):
                used_here[index] |= parameter.grad is not None
                parameter.grad = None

        used = set(self._used_anywhere(parameters, used_here))
        subtrees = self._all_subtrees(mine, parameters, work.micro_batches[0].slot_count)
        assign_gradients(parameters, tree_sum(subtrees))
        for parameter in parameters:
            if parameter not in used:
                parameter.grad = None

    def _all_subtrees(
        self, mine: list[Subtree], parameters: list[nn.Parameter], slot_count: int
    ) -> Iterable[Subtree]:
        """Every process's subtrees in slot order, received one at a time to bound memory."""
        elements = sum(parameter.numel() for parameter in parameters)
        totals = {node.first_slot: node.total for node in mine}
        rows = {node.first_slot: {"rank": self.cluster.rank, "width": node.width} for node in mine}
        for first_slot, row in enumerate(self.table.gather(rows, slot_count)):
            if row:
                total = totals.get(first_slot)
                if total is None:
                    total = torch.empty(elements, device=self.cluster.device)
                if self.cluster.size > 1:
                    dist.broadcast(total, int(row["rank"]))
                yield Subtree(first_slot, int(row["width"]), total)
