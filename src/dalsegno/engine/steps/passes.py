"""The forward passes of one step: their random keys, their loss terms and what they observe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.engine.contract.loss import Loss, Term, require_terms
from dalsegno.engine.contract.modules import BufferSnapshot, RunningStatistics
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.step import Step
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.observations import Observations
from dalsegno.engine.parallel.slot_table import SlotTable
from dalsegno.engine.randomness import seed_globals, seed_torch
from dalsegno.engine.steps.stream import MicroBatch
from dalsegno.errors import DalsegnoError


def count_batch(recipe: Recipe, micro_batch: MicroBatch) -> dict[str, float]:
    counts = {name: float(count) for name, count in recipe.counts(micro_batch.batch).items()}
    return {"examples": float(micro_batch.examples), **counts}


class StepPasses:
    """What the phases of one step have in common."""

    def __init__(
        self,
        recipe: Recipe,
        cluster: Cluster,
        table: SlotTable,
        step: Step,
        micro_batches: Sequence[MicroBatch],
        statistics: Mapping[str, RunningStatistics],
        buffers: Sequence[tuple[nn.Module, str]],
        *,
        can_keep_graphs: bool,
    ) -> None:
        self.recipe = recipe
        self.cluster = cluster
        self.table = table
        self.step = step
        self.slot_count = micro_batches[0].slot_count
        self.key = (recipe.config.train.seed, "model", step.number)
        self.counts = {each.slot: count_batch(recipe, each) for each in micro_batches}
        # Known before any pass, so each micro-batch's gradient already has its final weight.
        self.global_counts: dict[str, float] = {}
        counted = {slot: counts for slot, counts in self.counts.items() if slot is not None}
        for counts in table.gather(counted, self.slot_count):
            for name, count in counts.items():
                self.global_counts[name] = self.global_counts.get(name, 0.0) + count
        self.micro_batches = [
            each._replace(batch=cluster.to_device(each.batch)) for each in micro_batches
        ]
        self.statistics = statistics
        self.observations: dict[str, dict[int, Observations]] = {name: {} for name in statistics}

        self._keeps_outputs = can_keep_graphs and len(micro_batches) == 1
        self._buffers = buffers
        self._outputs: dict[nn.Module, Any] = {}
        self._before_shared: dict[nn.Module, BufferSnapshot] = {}
        self._last_phase_of: dict[nn.Module, str] = {}

    def shared(self, phase: str, slot: int | None, module: nn.Module, *inputs: Any) -> Any:
        """See `Step.shared`. A kept pass and a repeated one give the same bits."""
        is_first_in_phase = self._last_phase_of.get(module) != phase
        self._last_phase_of[module] = phase
        key = (*self.key, slot or 0, "shared", list(self._last_phase_of).index(module))
        if module in self._outputs:
            output = self._outputs[module]
        else:
            if module not in self._before_shared:
                inside = set() if self._keeps_outputs else set(module.modules())
                buffers = [(owner, name) for owner, name in self._buffers if owner in inside]
                self._before_shared[module] = BufferSnapshot(buffers)
            elif is_first_in_phase:
                self._before_shared[module].restore()
            seed_torch(*key)
            output = module(*inputs)
            if self._keeps_outputs:
                self._outputs[module] = output
        seed_torch(*key, phase)
        return output


class PhasePass:
    """One phase's passes over this process's micro-batches."""

    def __init__(self, passes: StepPasses, phase: str, loss_scale: float) -> None:
        self.micro_batches = passes.micro_batches
        self._passes = passes
        self.phase = phase
        self._loss_scale = loss_scale
        self._terms: dict[int, Loss] = {}

    def counted_micro_batches(self) -> list[MicroBatch]:
        return [each for each in self.micro_batches if each.slot is not None]

    def forward(self, micro_batch: MicroBatch) -> Tensor:
        """This micro-batch's part of the global loss."""
        passes, slot = self._passes, micro_batch.slot
        shared = partial(passes.shared, self.phase, slot)
        step = Step(passes.step.number, passes.step.timeline, passes.counts[slot], shared)
        with self.running(micro_batch):
            loss = passes.recipe(micro_batch.batch, self.phase, step)
        return self.objective(micro_batch, loss)

    @contextmanager
    def running(self, micro_batch: MicroBatch, *key: int | str) -> Iterator[None]:
        passes, slot = self._passes, micro_batch.slot
        seed_globals(*passes.key, slot or 0, self.phase, *key)
        for name, module in passes.statistics.items():
            module.is_observed = slot is not None and slot not in passes.observations[name]
        with passes.cluster.autocast():
            yield
        for name, module in passes.statistics.items():
            module.is_observed = False
            if (observations := module.take_observations()) and slot is not None:
                passes.observations[name][slot] = observations

    def objective(self, micro_batch: MicroBatch, loss: Loss) -> Tensor:
        parts, recorded = [], {}
        for name, term in require_terms(loss).items():
            count, total = self._count_of(name, term), term.total.float()
            if total.ndim:
                total = total.reshape(())
            if term.weight and count:
                parts.append(total * (term.weight / count))
            recorded[name] = Term(total.detach(), term.weight, term.per)
        if micro_batch.slot is not None:
            self._terms[micro_batch.slot] = recorded
        if not parts:
            return torch.zeros((), device=self._passes.cluster.device)
        objective = sum(parts[1:], parts[0])
        return objective if self._loss_scale == 1 else objective * self._loss_scale

    def read(self, local_norm: Tensor) -> tuple[float, dict[str, float], float]:
        """The loss over the global batch, each term's mean, and `local_norm`.

        This is the one place in a phase where the host waits for the device.
        """
        totals = [term.total for loss in self._terms.values() for term in loss.values()]
        *on_host, norm = torch.stack([*totals, local_norm]).tolist()
        in_order = iter(on_host)
        mine: dict[int, dict[tuple[str, str, str], float]] = {slot: {} for slot in self._terms}
        for slot, terms in self._terms.items():
            for name, term in terms.items():
                mine[slot][name, term.per, "total"] = next(in_order)
                mine[slot][name, term.per, "weight"] = term.weight
        loss = 0.0
        means: dict[str, float] = {}
        for row in self._passes.table.gather(mine, self._passes.slot_count):
            for (name, per, field), total in row.items():
                if field == "total" and (count := self._passes.global_counts[per]):
                    weight = row[name, per, "weight"]
                    means[name] = means.get(name, 0.0) + total / count
                    loss += weight * total / count if weight else 0.0
        return loss, means, norm

    def _count_of(self, name: str, term: Term) -> float:
        if term.per not in self._passes.global_counts:
            raise DalsegnoError(
                f"the loss term {name!r} is divided by {term.per!r}, which nothing counts",
                remedy=f"Return {term.per!r} from the recipe's `counts`.",
            )
        return self._passes.global_counts[term.per]
