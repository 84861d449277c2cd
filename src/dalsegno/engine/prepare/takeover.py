"""`train.take_over`: a new run goes on from where the training of its `--from` model stopped."""

import logging
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from dalsegno.engine.contract.recipe import Recipe
from dalsegno.errors import InputError
from dalsegno.runs.progress import GroupProgress, Progress
from dalsegno.runs.record import Origin, RunRecord
from dalsegno.storage import write_atomically

logger = logging.getLogger(__name__)

MOMENTS_FILE = "optimizer.safetensors"
_FORMAT_VERSION = 1


def save_moments(folder: Path, moments: Mapping[str, Tensor], rate: float | None) -> None:
    """Put Adam's state, by `parameter/moment`, and its last rate into a model folder."""
    metadata = {"format_version": str(_FORMAT_VERSION), "rate": str(rate or "")}
    write_atomically(folder / MOMENTS_FILE, safetensors.torch.save(dict(moments), metadata))


def inherit_progress(record: RunRecord, recipe: Recipe) -> Progress:
    """The progress of the model's training. It also moves the record's timeline there."""
    origin, timeline, config = _origin(record), record.timeline, recipe.config
    epochs = int(origin.epochs or 0)
    step = origin.step or epochs * timeline.steps_per_epoch
    if origin.step and epochs:  # the other tool's epochs may have had another length
        timeline.first_step, timeline.first_epoch = step, epochs
        if config.train.epochs is not None:
            remaining = (config.train.epochs - epochs) * timeline.steps_per_epoch
            timeline.total_steps = timeline.horizon = step + remaining
    if step > timeline.total_steps:
        unit = "steps" if config.train.epochs is None else "epochs"
        done = step if unit == "steps" else timeline.epochs_done(step)
        raise InputError(
            f"the run is to last {config.train.epochs or config.train.steps} {unit}, "
            f"and its starting weights have already had {done:g}",
            remedy="Ask for a longer run. With train.take_over=false the count starts again.",
        )
    logger.info("Taking over at step %d, after %g epochs.", step, timeline.epochs_done(step))

    progress = Progress(step=step)
    if rate := _metadata(origin).get("rate"):
        for name, group in config.optim.items():
            if group.schedule.name == "plateau":
                progress.groups[name] = GroupProgress(plateau_factor=min(float(rate) / group.lr, 1))
    return progress


def inherit_moments(record: RunRecord, recipe: Recipe) -> dict[str, Tensor]:
    """Adam's state for each parameter that has one of its shape, named as in a checkpoint."""
    origin = _origin(record)
    stored = safetensors.torch.load_file(_file(origin)) if _metadata(origin) else {}
    trained = {name: each for name, each in recipe.named_parameters() if each.requires_grad}
    fitting = {
        name.removeprefix("model.")
        for name, parameter in trained.items()
        if (moment := stored.get(f"{name.removeprefix('model.')}/exp_avg")) is not None
        and moment.shape == parameter.shape
    }
    if not fitting:
        logger.warning("The starting weights bring no optimizer state, so that starts afresh.")
    else:
        logger.info(
            "Took the optimizer's moments for %d of %d tensors.", len(fitting), len(trained)
        )
    return {f"model.{key}": stored[key] for key in stored if key.rpartition("/")[0] in fitting}


def _origin(record: RunRecord) -> Origin:
    if record.origin is None:
        raise InputError(
            "train.take_over is on, and there is no model to take over from",
            remedy="Name one with --from.",
        )
    return record.origin


def _file(origin: Origin) -> Path:
    return Path(origin.path) / MOMENTS_FILE


def _metadata(origin: Origin) -> dict[str, str]:
    """Empty if the model has no optimizer state."""
    path = _file(origin)
    if not path.is_file():
        return {}
    try:
        metadata = safetensors.safe_open(path, "pt").metadata() or {}
    except safetensors.SafetensorError as error:
        raise InputError(
            f"it is damaged ({error})", path=path, remedy="Import it again."
        ) from error
    if metadata.get("format_version") != str(_FORMAT_VERSION):
        raise InputError("it has another format version", path=path, remedy="Upgrade Dalsegno.")
    return metadata
