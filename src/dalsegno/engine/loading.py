"""Gets a model out of a model folder, a run or a checkpoint."""

import copy
import logging
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from dalsegno import catalog
from dalsegno.engine.building import load_frozen, load_weights, rebuild_recipe, with_prefix_removed
from dalsegno.engine.contract.model import Model, Provenance
from dalsegno.engine.contract.modules import frozen_networks
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.environment import choose_device
from dalsegno.engine.model_folder import CONFIG_FILE, read_description, read_model
from dalsegno.engine.optim.average import AVERAGE_PREFIX
from dalsegno.errors import InputError
from dalsegno.runs.checkpoint import Checkpoint, is_checkpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import Metrics, RunRecord

logger = logging.getLogger(__name__)

ModelT = TypeVar("ModelT", bound=Model)


def is_stored_model(path: Path) -> bool:
    """Whether the path is a run, a checkpoint or a model folder of ours."""
    if RunFolder(path).is_run() or is_checkpoint(path):
        return True
    config_file = path / CONFIG_FILE
    return config_file.is_file() and b'"format_version"' in config_file.read_bytes()


def load_model(path: Path, *, trust_code: bool = False) -> Model:
    """On the CPU, in evaluation mode. An unfinished run gives its newest checkpoint."""
    folder = RunFolder(path)
    if folder.is_run():
        record = folder.read_record()
        if record.outcome is not None and folder.model.is_dir():
            return read_model(folder.model, trust_code=trust_code)
        checkpoint = _exported_checkpoint(folder, record)
        if record.outcome is None:
            logger.warning("%s is not finished; using step %d.", path, checkpoint.step)
        return model_of_run(record, checkpoint, trust_code=trust_code)
    if is_checkpoint(path):
        checkpoint = Checkpoint.open(path)
        return model_of_run(checkpoint.state.record, checkpoint, trust_code=trust_code)
    _require_model_folder(path)
    return read_model(path, trust_code=trust_code)


def load_model_of_kind(path: Path, kind: type[ModelT], device: str = "cpu") -> ModelT:
    """Like `load_model`, for a command that works with one kind of model."""
    model = load_model(path)
    if not isinstance(model, kind):
        found, wanted = (catalog.name_of("MODELS", each) for each in (type(model), kind))
        raise InputError(
            f"it holds a {found} model, and this needs a {wanted} model",
            path=path,
            remedy="`dalsegno presets` lists what trains one.",
        )
    return model.to(choose_device(device))


def model_of_run(record: RunRecord, checkpoint: Checkpoint, *, trust_code: bool) -> Model:
    """The model at a checkpoint. `record` says where its frozen networks are now."""
    saved = checkpoint.state.record
    is_amended = len(record.amendments) != len(saved.amendments)
    recipe = rebuild_recipe(
        (saved if is_amended else record).config, saved.facts, trust_code=trust_code
    )
    load_weights(recipe, exported_weights(checkpoint), checkpoint.path)
    inside = [name for name in frozen_networks(recipe) if name.startswith("model.")]
    load_pinned(recipe, inside, saved.frozen)
    metrics = checkpoint.metrics_in(record)
    recipe.model.provenance = _provenance(recipe, saved, checkpoint.step, metrics)
    return recipe.model.eval()


def load_pinned(recipe: Recipe, names: list[str], pinned: dict[str, str]) -> None:
    for name, fingerprint in load_frozen(recipe, names).items():
        if fingerprint != pinned.get(name):
            raise InputError(
                f"the weights of {name} are not the ones that the model was trained with",
                remedy="Put back the model that the config names for it.",
            )


def exported_weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """A checkpoint's weights, with the moving average in place of those that have one."""
    weights = checkpoint.tensors("weights")
    if checkpoint.state.record.config["train"]["ema_decay"] is not None:
        weights.update(with_prefix_removed(checkpoint.tensors("training"), AVERAGE_PREFIX))
    return weights


def fine_tuning_weights(path: Path, model: Model) -> dict[str, Tensor]:
    """The model's weights under their names in a recipe. A run brings its other networks too."""
    folder = RunFolder(path)
    weights = {}
    if folder.checkpoint_steps():
        weights = _exported_checkpoint(folder, folder.read_record()).tensors("weights")
    elif is_checkpoint(path):
        weights = Checkpoint.open(path).tensors("weights")
    return {**weights, **model.state_dict(prefix="model.")}


def stored_config(path: Path) -> dict[str, Any] | None:
    """The config that a model was trained with, read without its weights."""
    if RunFolder(path).is_run():
        return RunFolder(path).read_record().config
    if is_checkpoint(path):
        return Checkpoint.peek(path).state.record.config
    _require_model_folder(path)
    provenance = read_description(path).provenance
    return provenance.config if provenance else None


def _exported_checkpoint(folder: RunFolder, record: RunRecord) -> Checkpoint:
    if record.outcome is None:
        return folder.newest_checkpoint()
    return Checkpoint.open(folder.checkpoint_path(record.outcome.exported_step))


def _require_model_folder(path: Path) -> None:
    if not (path / CONFIG_FILE).is_file():
        raise InputError(
            "it is not a run, a checkpoint or a model folder" if path.exists() else "it is missing",
            path=path,
            remedy="Name the --out folder of `dalsegno train` or `dalsegno export`.",
        )


def _provenance(recipe: Recipe, record: RunRecord, step: int, metrics: Metrics) -> Provenance:
    config = recipe.config.model_dump(mode="json")
    config["data"]["path"] = None  # a model that is shared should not say where the data lies
    origin = copy.copy(record.origin)
    if origin is not None:
        origin.path = Path(origin.path).name
    return Provenance(
        config=config,
        facts=record.facts,
        step=step,
        epochs=record.timeline.epochs_done(step),
        timeline=record.timeline,
        metrics=metrics,
        data=record.data,
        frozen=record.frozen,
        origin=origin,
    )
