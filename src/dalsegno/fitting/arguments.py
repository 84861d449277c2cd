"""Turns the arguments of `fit` into a job, and refuses those that would go wrong in silence."""

import inspect
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from dalsegno import catalog
from dalsegno.config.layers import Layer, Overrides, merge, nest, override_layer
from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.engine.contract.dataset import require_map_style
from dalsegno.engine.prepare.job import Job, resolve_job
from dalsegno.errors import InputError
from dalsegno.fitting.config import FitConfig, SchedulerEvery
from dalsegno.fitting.objects import UserObjects
from dalsegno.fitting.public_models import is_pretrained

logger = logging.getLogger(__name__)

_EVERY_EPOCH = "1 epoch"


def require_usable(parts: UserObjects) -> None:
    if not isinstance(parts.model, nn.Module) or next(parts.model.parameters(), None) is None:
        raise InputError(
            f"the model is a {type(parts.model).__name__} with no parameters",
            remedy="Call fit(model, dataset, loss, out=...) with an instance of an nn.Module.",
        )
    for dataset in (parts.dataset, *([] if parts.val is None else [parts.val])):
        require_map_style(dataset)
    if type(parts.loss).__module__ == "torch.nn.modules.loss" or not callable(parts.loss):
        raise InputError(
            "the loss must be a function of the model and a batch",
            remedy="Write one like: lambda model, batch: criterion(model(batch[0]), batch[1])",
        )
    for callback in parts.callbacks:
        if not any(hasattr(callback, method) for method in ("on_step", "on_validation")):
            raise InputError(
                f"the callback {callback!r} would never be called",
                remedy="Give it on_step(model, step, values) or on_validation with the same three.",
            )
    for name, function in (("metrics", parts.metrics), ("count", parts.count)):
        if function is not None and not callable(function):
            raise InputError(
                f"{name}= is a {type(function).__name__}",
                remedy="Pass functions: metrics(model, batches) gives a dict, and count(batch) a "
                "number.",
            )
    if parts.metrics is not None and (parts.val is None or not len(parts.val)):
        raise InputError("metrics= has no validation data to score", remedy="Pass val=.")
    if parts.optimizer is not None:
        _require_usable_optimizer(parts)


def require_one(kind: str, given: Any) -> None:
    if isinstance(given, list | tuple | dict):
        raise InputError(
            f"fit takes one {kind}, as it has one loss, and it was given a {type(given).__name__}",
            remedy="For several rates, give one optimizer several parameter groups. For a second "
            "loss, such as a discriminator's, step its optimizer inside `loss`, as "
            "examples/dcgan.py does, or write a dalsegno.Recipe with a phase for each optimizer.",
        )


def job_of(
    parts: UserObjects,
    given: dict[str, Any],
    train: dict[str, Any],
    *,
    scheduler_every: SchedulerEvery | None,
    out: Path,
    overrides: Overrides,
    amend: bool,
    fresh: bool,
) -> Job:
    is_plateau = isinstance(parts.scheduler, ReduceLROnPlateau)
    _require_cadence(parts, scheduler_every, is_plateau=is_plateau)
    target = {
        "recipe": catalog.FIT,
        "train": {key: value for key, value in train.items() if value is not None},
        "validate": {"every": _EVERY_EPOCH, "samples_every": None},
        "given": {**given, "scheduler_every": "validation" if is_plateau else scheduler_every},
    }
    job = resolve_job(target, out=out, overrides=overrides, amend=amend, fresh=fresh)
    config = job.settings.config
    assert isinstance(config, FitConfig)
    _require_fitting_keys(config, parts, scheduler_every)
    typed = override_layer(overrides, FitConfig).values.get("monitor", {})
    # A run that goes on has stored its direction.
    is_settled = "direction" in config.monitor.model_fields_set and not amend
    if "loss" not in typed.get("metric", "loss") and "direction" not in typed and not is_settled:
        raise InputError(
            f"it is not said whether a higher {config.monitor.metric} is better",
            remedy="Set monitor.direction to max or min.",
        )
    if defaults := _defaults_for(config, parts):
        job = resolve_job(
            {**target, **defaults}, out=out, overrides=overrides, amend=amend, fresh=fresh
        )
        base = merge([Layer(job.settings.base), Layer(nest(defaults))])  # the run keeps them
        job = replace(job, settings=replace(job.settings, base=base))
    return job


def _defaults_for(config: FitConfig, parts: UserObjects) -> dict[str, Any]:
    """Those that follow from other keys. A run that goes on has every key set already."""
    monitor, validation = config.monitor, config.validation
    defaults: dict[str, Any] = {}
    if parts.val is not None and len(parts.val):
        chooses = bool(monitor.model_fields_set) or validation.patience is not None
        if chooses and "export" not in config.checkpoint.model_fields_set:
            defaults["checkpoint.export"] = "best"
        if is_pretrained(parts.model) and "at_start" not in validation.model_fields_set:
            defaults["validate.at_start"] = True
    return defaults


def _require_usable_optimizer(parts: UserObjects) -> None:
    optimizer = parts.optimizer
    if not isinstance(optimizer, Optimizer):
        raise InputError(
            f"the optimizer is a {type(optimizer).__name__}",
            remedy="Pass one that is built, like torch.optim.AdamW(model.parameters()).",
        )
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    if closure is not None and closure.default is inspect.Parameter.empty:
        raise InputError(
            f"{type(optimizer).__name__} needs a closure, and a step here has one backward pass",
            remedy="Use an optimizer whose step() takes no argument.",
        )
    if parts.scheduler is not None and parts.scheduler.optimizer is not optimizer:
        raise InputError(
            "the scheduler belongs to another optimizer",
            remedy="Build it on the optimizer that you pass.",
        )
    held = {each for group in optimizer.param_groups for each in group["params"]}
    named = dict(parts.model.named_parameters())
    if not held & set(named.values()):
        raise InputError(
            "the optimizer holds none of the model's parameters",
            remedy="Build it after the model that you pass, from model.parameters().",
        )
    if left := [name for name, each in named.items() if each.requires_grad and each not in held]:
        more = f" and {len(left) - 3} more" if len(left) > 3 else ""
        logger.warning("The optimizer does not train %s%s.", ", ".join(left[:3]), more)


def _require_cadence(parts: UserObjects, every: SchedulerEvery | None, *, is_plateau: bool) -> None:
    choices = ", ".join(map(repr, get_args(SchedulerEvery)))
    if parts.scheduler is None:
        if every is not None:
            raise InputError("scheduler_every needs a scheduler", remedy="Pass scheduler=.")
        return
    if every not in get_args(SchedulerEvery):
        raise InputError(
            "a scheduler does not say whether it counts steps or epochs",
            remedy=f"Pass scheduler_every= with one of {choices}.",
        )
    if is_plateau and every == "step":
        raise InputError(
            "a plateau scheduler needs a validation score at each of its steps",
            remedy="Pass scheduler_every='validation'. The key validate.every sets the interval.",
        )
    if (is_plateau or every == "validation") and (parts.val is None or not len(parts.val)):
        raise InputError(
            "the scheduler steps at validations, and there is no validation data",
            remedy="Pass val=.",
        )


def _require_fitting_keys(
    config: FitConfig, parts: UserObjects, every: SchedulerEvery | None
) -> None:
    if config.train.processes > 1 or config.train.strategy != "replicate":
        raise InputError(
            "fit trains your objects in place, so it can neither start processes nor shard them",
            remedy="Start the script with torchrun --nproc-per-node N. A Recipe can be sharded.",
        )
    if config.start_from or config.data.path is not None:
        raise InputError(
            "fit takes its weights and its data from its arguments",
            remedy="Leave out start_from and data.path.",
        )
    only_clipping = OptimizerConfig(clip_norm=config.optim["model"].clip_norm)
    if parts.optimizer is not None and config.optim["model"] != only_clipping:
        raise InputError(
            "both optimizer= and keys under optim.model say how to update the model",
            remedy="With an optimizer of your own, optim.model.clip_norm is the only such key.",
        )
    if isinstance(parts.scheduler, ReduceLROnPlateau):
        if every == "epoch" and config.validation.every != _EVERY_EPOCH:
            raise InputError(
                "the plateau scheduler steps each epoch, and validate.every is another interval",
                remedy="Pass scheduler_every='validation'.",
            )
        if parts.scheduler.mode != config.monitor.direction:
            raise InputError(
                f"the scheduler seeks a {parts.scheduler.mode}, and would be given the validation "
                f"{config.monitor.metric}, where {config.monitor.direction} is best",
                remedy="Name its score, as in "
                "overrides={'monitor': {'metric': 'accuracy', 'direction': 'max'}}.",
            )
