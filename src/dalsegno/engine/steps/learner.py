"""A recipe with its optimizers: takes one step at a time, and holds all of a run's tensors."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dalsegno.engine.building import parameter_names_by_group, with_prefix_removed
from dalsegno.engine.contract.modules import (
    BufferSnapshot,
    RunningStatistics,
    changing_buffers,
    changing_state,
)
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.step import Step
from dalsegno.engine.optim.average import AVERAGE_PREFIX, WeightAverage
from dalsegno.engine.optim.freezing import Freezing
from dalsegno.engine.optim.given import BringsGroup
from dalsegno.engine.optim.group import Group, ParameterGroup
from dalsegno.engine.optim.loss_scale import lower_scale, note_finite_update
from dalsegno.engine.optim.rates import rate_scales
from dalsegno.engine.optim.schedules import learning_rate
from dalsegno.engine.optim.unstepped import note_gradients, warn_of_groups_without_phase
from dalsegno.engine.parallel.choice import choose_strategy
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.observations import ObservationExchange
from dalsegno.engine.parallel.strategy import trainable
from dalsegno.engine.randomness import seed_globals
from dalsegno.engine.steps.passes import PhasePass, StepPasses
from dalsegno.engine.steps.stream import MicroBatch
from dalsegno.runs.checkpoint import Checkpoint, Part
from dalsegno.runs.progress import GroupProgress, Progress
from dalsegno.runs.record import Timeline


@dataclass
class StepReport:
    examples: int
    values: dict[str, float] = field(default_factory=dict)
    rates: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each skipped phase was skipped."""


class Learner:
    def __init__(self, recipe: Recipe, cluster: Cluster, timeline: Timeline) -> None:
        self.recipe = recipe
        self._cluster = cluster
        self._timeline = timeline
        config = recipe.config
        names_by_group = parameter_names_by_group(recipe)
        warn_of_groups_without_phase(recipe, names_by_group, timeline)
        scales = {group: rate_scales(recipe, group) for group in names_by_group}
        self._freezing = Freezing(recipe, timeline)
        self._freezing.apply(0)
        self.strategy = choose_strategy(recipe, cluster)
        self._observations = ObservationExchange(cluster)

        # Looked up again, because sharding replaces the parameters.
        owned = {
            name: parameter
            for name, parameter in recipe.named_parameters()
            if any(name in names for names in names_by_group.values()) and self.strategy.owns(name)
        }
        self._groups: dict[str, Group] = {
            group: recipe.bring_group(scales[group])
            if isinstance(recipe, BringsGroup)
            else ParameterGroup(
                {name: owned[name] for name in owned if name in names},
                config.optim[group],
                scales[group],
            )
            for group, names in names_by_group.items()
        }
        self._average = None
        if config.train.ema_decay is not None:
            exported = {name: owned[name] for name in owned if name.startswith("model.")}
            self._average = WeightAverage(exported, config.train.ema_decay)
        self._buffers = changing_buffers(recipe)
        self._statistics = {
            name: module
            for name, module in recipe.named_modules()
            if isinstance(module, RunningStatistics)
        }

    def update(self, micro_batches: Sequence[MicroBatch], progress: Progress) -> StepReport:
        """Take the step after `progress.step`."""
        self._freezing.apply(progress.step)
        step = Step(progress.step, self._timeline)
        passes = StepPasses(
            self.recipe,
            self._cluster,
            self.strategy.table,
            step,
            micro_batches,
            self._statistics,
            self._buffers,
            can_keep_graphs=self.strategy.can_keep_graphs,
        )
        report = StepReport(examples=int(passes.global_counts["examples"]))
        before = BufferSnapshot(self._buffers)
        phases = self.recipe.phases(step)
        for phase in phases:
            if phase not in progress.groups:
                progress.groups[phase] = GroupProgress()
            is_last = phase == phases[-1]
            self._run_phase(passes, phase, progress.groups[phase], report, is_last=is_last)

        if report.skipped:
            before.restore()
        else:
            self.strategy.agree_on_buffers()
            if self._statistics:
                self._advance_statistics(passes)
            if self._average is not None:
                self._average.update(progress.step)
        return report

    def allocate_state(self, step: int) -> None:
        """Make the gradients and moments that this step would hold. It may move the weights."""
        self._freezing.apply(step)
        for group in self._groups.values():
            for parameter in trainable(group.trainable()):
                parameter.grad = None  # freed first
                parameter.grad = torch.zeros_like(parameter)
            group.step(0.0)

    def for_evaluation(self) -> AbstractContextManager[Recipe]:
        """The whole recipe with the weights that would be exported."""
        return self.strategy.whole_recipe(self._average.weights if self._average else {})

    def trained_parameters(self) -> list[Tensor]:
        """Those that an optimizer would move now."""
        held = (each for group in self._groups.values() for each in group.trainable())
        return [each for each in held if each.requires_grad]

    def state_to_save(self, stored: Collection[str] = ()) -> dict[Part, dict[str, Tensor]]:
        """Host copies of this process's share of a checkpoint, without the `stored` weights."""
        training = [
            (f"optimizer/{group_name}/{key}", key.rpartition("/")[0], tensor)
            for group_name, group in self._groups.items()
            for key, tensor in group.state().items()
        ]
        if self._average is not None:
            averages = self._average.weights.items()
            training += [(AVERAGE_PREFIX + name, name, tensor) for name, tensor in averages]
        state = changing_state(self.recipe)
        weights = [(name, name, tensor) for name, tensor in state.items() if name not in stored]
        return {"weights": self._host_copies(weights), "training": self._host_copies(training)}

    def load_training_state(self, checkpoint: Checkpoint) -> None:
        tensors = checkpoint.tensors("training")
        saved_optimizers = checkpoint.state.record.config["optim"]
        for name, group in self._groups.items():
            # After an amendment to another optimizer, the old moments mean nothing.
            if saved_optimizers.get(name, {}).get("name") == group.config.name:
                moments = with_prefix_removed(tensors, f"optimizer/{name}/")
                group.load_state(moments, self.strategy.place_like)
        if self._average is not None:
            averages = with_prefix_removed(tensors, AVERAGE_PREFIX)
            self._average.load_state(averages, self.strategy.place_like)

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        """Adam's state from elsewhere, by `parameter/moment`."""
        for group in self._groups.values():
            if group.config.name in ("adam", "adamw"):
                group.load_state(moments, self.strategy.place_like)

    def _run_phase(
        self,
        passes: StepPasses,
        phase: str,
        progress: GroupProgress,
        report: StepReport,
        *,
        is_last: bool,
    ) -> None:
        group = self._groups[phase]
        parameters = group.trainable()
        is_scaled = self._cluster.precision == "fp16"
        scale = progress.loss_scale if is_scaled else 1.0
        work = PhasePass(passes, phase, scale)
        self.strategy.backward(work, parameters)
        loss, terms, local_norm = work.read(self.strategy.local_norm(parameters))
        norm = self.strategy.whole_norm(local_norm) / scale

        suffix = f"/{phase}" if len(self._groups) > 1 else ""
        step = passes.step.number
        scheduled = learning_rate(group.config, self._timeline, step, progress.plateau_factor)
        rate = group.rate(scheduled)
        report.rates[f"lr{suffix}"] = rate
        if math.isfinite(loss) and math.isfinite(norm):
            limit = group.config.clip_norm
            factor = (limit / norm if limit and norm > limit else 1.0) / scale
            if factor != 1 and (gradients := self.strategy.local_gradients(parameters)):
                torch._foreach_mul_(gradients, factor)
            note_gradients(progress, group.parameters)
            group.step(rate)
            progress.skipped_in_a_row = 0
            if is_scaled:
                note_finite_update(progress)
            report.values["loss" if is_last else f"loss{suffix}"] = loss
            report.values.update({f"train/{name}": mean for name, mean in terms.items()})
            report.values[f"grad_norm{suffix}"] = norm
        elif math.isfinite(loss) and is_scaled and lower_scale(progress):
            report.skipped[phase] = "fp16 overflow"
        else:
            progress.skipped_in_a_row += 1
            culprit = "gradient" if math.isfinite(loss) else "loss"
            report.skipped[phase] = f"non-finite {culprit}"
        for parameter in parameters:
            parameter.grad = None

    @torch.no_grad()
    def _advance_statistics(self, passes: StepPasses) -> None:
        observed = self._observations.gather(passes.observations, passes.slot_count)
        for name, module in self._statistics.items():
            if name in observed:
                seed_globals(*passes.key, "advance", name)
                module.advance(observed[name])

    def _host_copies(self, entries: list[tuple[str, str, Tensor]]) -> dict[str, Tensor]:
        """`entries` hold the name in the file, the name in the recipe, and the live tensor."""
        copies = {}
        for key, name, tensor in entries:
            share = self.strategy.share_to_save(name, tensor)
            if share is not None:
                copies[key] = torch.empty(share.shape, dtype=share.dtype).copy_(share.detach())
        return copies
