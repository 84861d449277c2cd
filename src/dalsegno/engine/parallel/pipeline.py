"""`train.strategy=pipeline`: each process holds consecutive layers of `Recipe.stages`.

Batches are pure functions of the step, so every stage loads them itself. Only hidden states and
their gradients travel.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from dalsegno.engine.contract.modules import (
    BufferSnapshot,
    RunningStatistics,
    changing_state,
)
from dalsegno.engine.contract.recipe import Stages
from dalsegno.engine.parallel.split import SplitStrategy
from dalsegno.engine.steps.passes import PhasePass
from dalsegno.errors import InputError


class Pipelined(SplitStrategy):
    def _distribute(self) -> None:
        stages = self._declared_stages()
        sizes = self._layers_per_stage(len(stages.layers))
        layers = iter(stages.layers)
        chains = [[next(layers) for _ in range(size)] for size in sizes]
        self._stage = _Stage(
            stages.first if self.cluster.is_main else None,
            chains[self.cluster.rank],
            stages.last if self.cluster.rank == self.cluster.size - 1 else None,
        )
        chains = [[stages.first, *chains[0]], *chains[1:-1], [*chains[-1], stages.last]]
        self._owner = self._find_owners(chains)
        for name, tensor in changing_state(self.recipe).items():
            if isinstance(tensor, nn.Parameter) and not self.owns(name):
                tensor.data = torch.empty(0)
        self.recipe.to(self.cluster.device)
        self._schedule: Any = None

    def slots_here(self, slot_count: int) -> Sequence[int | None]:
        return range(slot_count)

    def owns(self, name: str) -> bool:
        return self._owner[name] == self.cluster.rank

    def backward(self, work: PhasePass, parameters: list[nn.Parameter]) -> None:
        self._stage.work = work
        if self._schedule is None:
            self._schedule = self._build_schedule(len(work.micro_batches))
            # Torch learns the shapes in an extra pass, which must not count.
            snapshot = BufferSnapshot(self._buffers)
            self._run_schedule(work)
            snapshot.restore()
            self.recipe.zero_grad()
        self._run_schedule(work)

    def agree_on_buffers(self) -> None:
        """Each buffer lives in one stage."""

    def share_to_save(self, name: str, tensor: Tensor) -> Tensor | None:
        return tensor if self.owns(name) else None

    def whole_tensor(self, name: str, tensor: Tensor, destination: Tensor) -> None:
        if self.owns(name):
            destination.copy_(tensor)
        dist.broadcast(destination.detach(), self._owner[name])

    def _build_schedule(self, slot_count: int) -> Any:
        cluster = self.cluster
        stage = PipelineStage(self._stage, cluster.rank, cluster.size, cluster.device)
        # One forward, one backward holds fewer activations, but needs a micro-batch per stage.
        schedule = Schedule1F1B if slot_count >= cluster.size else ScheduleGPipe
        return schedule(stage, slot_count, loss_fn=_objective, scale_grads=False)

    def _run_schedule(self, work: PhasePass) -> None:
        slots = torch.arange(len(work.micro_batches))
        inputs = [slots.to(self.cluster.device)] if self.cluster.is_main else []
        self._schedule.step(*inputs, target=slots, slot=slots, return_outputs=False)

    def _declared_stages(self) -> Stages:
        stages = self.recipe.stages()
        has_statistics = any(
            isinstance(module, RunningStatistics) and module.training
            for module in self.recipe.modules()
        )
        if stages is None or len(self.recipe.parameter_groups()) > 1 or has_statistics:
            raise InputError(
                f"{self.recipe.config.recipe} cannot be pipelined: that takes declared stages, "
                "one optimizer and no running statistics",
                remedy="Use train.strategy=fsdp to split its memory among processes.",
            )
        return stages

    def _layers_per_stage(self, layer_count: int) -> list[int]:
        size = self.cluster.size
        even = [(layer_count + size - 1 - rank) // size for rank in range(size)]
        sizes = self.recipe.config.train.layers_per_stage or even
        if len(sizes) != size or sum(sizes) != layer_count or 0 in sizes[1:-1]:
            raise InputError(
                f"train.layers_per_stage is {sizes}, for {size} processes and {layer_count} layers",
                remedy="Give each process a number, adding up to the layers. Only the first and "
                "the last may be 0.",
            )
        return sizes

    def _find_owners(self, chains: list[list[nn.Module]]) -> dict[str, int]:
        state = changing_state(self.recipe)
        ranks: dict[Tensor, set[int]] = {tensor: set() for tensor in state.values()}
        for rank, chain in enumerate(chains):
            for tensor in nn.ModuleList(chain).state_dict(keep_vars=True).values():
                ranks.get(tensor, set()).add(rank)
        for name, tensor in state.items():
            if isinstance(tensor, nn.Parameter) and len(ranks[tensor]) > 1:
                raise InputError(
                    f"{name} is used by several pipeline stages",
                    remedy="Use train.strategy=fsdp for a model with shared weights.",
                )
        return {name: min(ranks[tensor], default=0) for name, tensor in state.items()}


class _Stage(nn.Module):
    work: PhasePass

    def __init__(
        self, first: nn.Module | None, layers: list[nn.Module], last: nn.Module | None
    ) -> None:
        super().__init__()
        self.first = first
        self.layers = nn.ModuleList(layers)
        self.last = last

    def forward(self, hidden: Tensor, slot: Tensor) -> Tensor:
        micro_batch = self.work.micro_batches[int(slot)]
        with self.work.running(micro_batch, "stage", dist.get_rank()):
            if self.first is not None:
                hidden = self.first(micro_batch.batch)
            for layer in self.layers:
                hidden = layer(hidden)
            if self.last is None:
                return hidden.contiguous()
            loss = self.last(hidden, micro_batch.batch)
        return self.work.objective(micro_batch, loss).reshape(1)


def _objective(output: Tensor, _target: Tensor) -> Tensor:
    return output.sum()
