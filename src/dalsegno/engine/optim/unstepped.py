"""Reports trainable parameters that a run never updates."""

import logging
from collections.abc import Mapping, Sequence

from torch import nn

from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.step import Step
from dalsegno.errors import DalsegnoError, suggest
from dalsegno.runs.progress import GroupProgress, Progress
from dalsegno.runs.record import Timeline

logger = logging.getLogger(__name__)

_STEPS_AT_EACH_END = 500


def warn_of_groups_without_phase(
    recipe: Recipe, groups: Mapping[str, set[str]], timeline: Timeline
) -> None:
    # One past the end, because a phase that starts at 100% is left out on purpose.
    steps = range(timeline.total_steps + bool(timeline.total_steps))
    spread = steps[:: len(steps) // _STEPS_AT_EACH_END + 1]
    tried = {*steps[:_STEPS_AT_EACH_END], *spread, *steps[-_STEPS_AT_EACH_END:]}
    phases = {phase for number in tried for phase in recipe.phases(Step(number, timeline))}
    for phase in phases - groups.keys():
        raise DalsegnoError(
            f"the recipe has a phase {phase!r}, and no parameter group of that name",
            remedy=f"{suggest(phase, groups)} `phases` names the groups that a step updates. For "
            "several rates in one phase, keep one group and set optim.GROUP.lr_scale.",
        )
    for group, names in groups.items():
        if names and tried and group not in phases:
            logger.warning(
                "No step of this run updates the parameter group %s (%s), as no phase names it. "
                "For several rates in one phase, keep one group and set optim.GROUP.lr_scale.",
                group,
                _listed(sorted(names)),
            )


def note_gradients(progress: GroupProgress, parameters: Mapping[str, nn.Parameter]) -> None:
    waiting = parameters if progress.without_gradient is None else progress.without_gradient
    progress.without_gradient = [
        name for name in waiting if name in parameters and parameters[name].grad is None
    ]


def warn_of_parameters_without_gradient(recipe: Recipe, progress: Progress) -> None:
    trainable = {name for name, each in recipe.named_parameters() if each.requires_grad}
    waiting = [name for group in progress.groups.values() for name in group.without_gradient or ()]
    if names := [name for name in waiting if name in trainable]:
        logger.warning("These were trainable, and no step updated them: %s.", _listed(names))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
