"""What a validation score decides: the best checkpoints, plateaus and early stopping."""

import math

from dalsegno.config.schema import RunConfig
from dalsegno.engine.optim.schedules import note_score
from dalsegno.errors import DalsegnoError, suggest
from dalsegno.runs.progress import GroupProgress, Progress, Validated
from dalsegno.runs.record import Monitor


def note_validation(
    progress: Progress, validated: Validated, monitor: Monitor | None, config: RunConfig
) -> bool:
    """Advance `progress` by one validation. Return whether this step is among the best."""
    progress.last_validation, metrics = validated, validated.metrics
    progress.first_validation = progress.first_validation or progress.last_validation
    if monitor is None:
        return False
    if monitor.metric not in metrics:
        raise DalsegnoError(
            f"validation gave no {monitor.metric!r}, which is the recipe's monitor",
            remedy=suggest(monitor.metric, metrics),
        )
    score = metrics[monitor.metric]
    cost = math.inf if score is None else monitor.cost(score)

    for name, optimizer in config.optim.items():
        if optimizer.schedule.name == "plateau":
            note_score(optimizer.schedule, progress.groups.setdefault(name, GroupProgress()), cost)

    to_beat = math.inf if progress.best_cost is None else progress.best_cost
    if cost < to_beat - config.validation.min_delta:
        progress.best_cost, progress.stale_validations = cost, 0
    else:
        progress.stale_validations += 1

    if score is None:
        return False
    wanted = max(config.checkpoint.keep_best, 1 if config.checkpoint.export == "best" else 0)
    progress.best = sorted([*progress.best, (cost, progress.step)])[:wanted]
    return (cost, progress.step) in progress.best


def is_out_of_patience(progress: Progress, config: RunConfig) -> bool:
    patience = config.validation.patience
    return patience is not None and progress.stale_validations >= patience


def forget_scores(progress: Progress) -> None:
    """Scores on other validation data cannot be compared with those to come."""
    progress.best, progress.best_cost, progress.stale_validations = [], None, 0
    progress.first_validation = progress.last_validation = None
    for group in progress.groups.values():
        group.plateau_best, group.plateau_stale = None, 0
