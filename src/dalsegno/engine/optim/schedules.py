"""Learning rates as functions of the step. Only a plateau schedule has state."""

import math

from dalsegno.config.optimizer import OptimizerConfig, ScheduleConfig
from dalsegno.runs.progress import GroupProgress
from dalsegno.runs.record import Timeline


def learning_rate(
    config: OptimizerConfig, timeline: Timeline, step: int, plateau_factor: float = 1.0
) -> float:
    """The rate of the update that follows `step` finished ones."""
    schedule = config.schedule
    warmup = timeline.steps(schedule.warmup)
    if schedule.per_epoch:
        epoch = timeline.locate(step)[0]
        rise = (epoch + 1) / (warmup // timeline.steps_per_epoch + 1)
        update = epoch * timeline.steps_per_epoch + 1
    else:
        update = step + 1
        rise = update / max(warmup, 1)
    if schedule.name == "one_cycle":
        return _one_cycle(config, timeline, update, warmup or timeline.steps("30%"))
    if rise < 1:
        return config.lr * rise

    floor = min(schedule.min_lr, config.lr)
    if schedule.name in ("linear", "cosine", "cyclic"):
        return floor + (config.lr - floor) * _height(schedule, timeline, update, warmup)
    if schedule.name == "plateau":
        return max(config.lr * plateau_factor, floor)
    return max(config.lr * _decay(schedule, timeline, update, warmup), floor)


def note_score(schedule: ScheduleConfig, progress: GroupProgress, cost: float) -> None:
    """Advance a plateau schedule by one validation, whose `cost` is better when lower."""
    best = progress.plateau_best
    if math.isfinite(cost) and (best is None or cost < best - abs(best) * schedule.threshold):
        progress.plateau_best, progress.plateau_stale = cost, 0
    else:
        progress.plateau_stale += 1
    if progress.plateau_cooldown:
        progress.plateau_cooldown -= 1
        progress.plateau_stale = 0
    if progress.plateau_stale > schedule.patience:
        progress.plateau_factor *= schedule.gamma
        progress.plateau_cooldown, progress.plateau_stale = schedule.cooldown, 0


def _one_cycle(config: OptimizerConfig, timeline: Timeline, update: int, warmup: int) -> float:
    """Two half cosines, with the ends of torch's `OneCycleLR`. The momentum stays as it is."""
    if update < warmup:
        end, fallen = config.lr / 25, (warmup - update) / (warmup - 1)
    else:
        end = min(config.schedule.min_lr, config.lr) or config.lr / 25e4
        fallen = min((update - warmup) / max(timeline.horizon - warmup, 1), 1.0)
    return end + (config.lr - end) * (1 + math.cos(math.pi * fallen)) / 2


def _decay(schedule: ScheduleConfig, timeline: Timeline, update: int, warmup: int) -> float:
    if schedule.name == "inverse_sqrt":
        return math.sqrt(max(warmup, 1) / update)
    if schedule.name == "exponential":
        return schedule.gamma ** max(update - 1 - warmup, 0)
    if schedule.name == "multi_step":
        passed = sum(update > timeline.steps(milestone) for milestone in schedule.milestones)
        return schedule.gamma**passed
    return 1.0


def _height(schedule: ScheduleConfig, timeline: Timeline, update: int, warmup: int) -> float:
    """The place between the floor (0) and the peak (1)."""
    remaining = max(timeline.horizon - warmup, 1)
    if schedule.name == "linear":
        return min(max((timeline.horizon - update) / remaining, 0.0), 1.0)

    period = float(timeline.steps(schedule.period) if schedule.period else remaining)
    elapsed = float(max(update - 1 - warmup, 0))
    if schedule.name == "cyclic":
        cycle, elapsed = divmod(elapsed, period)
        return (1 - abs(2 * elapsed / period - 1)) * schedule.gamma**cycle

    while schedule.period_growth > 1 and elapsed >= period:
        elapsed -= period
        period *= schedule.period_growth
    return (1 + math.cos(math.pi * (elapsed % period) / period)) / 2
