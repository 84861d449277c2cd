"""Gets a model out of a model folder, a run, a checkpoint, a transformers folder or the Hub."""

import logging
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from dalsegno import catalog, hub
from dalsegno.engine.building import load_frozen, load_weights, rebuild_recipe, with_prefix_removed
from dalsegno.engine.contract.model import Model, Provenance
from dalsegno.engine.contract.modules import frozen_networks
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.environment import choose_device
from dalsegno.engine.load import public_models
from dalsegno.engine.optim.average import AVERAGE_PREFIX
from dalsegno.engine.save.model_folder import CONFIG_FILE, read_description, read_model
from dalsegno.engine.save.publishing import published_config, with_own_places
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
    return (path / CONFIG_FILE).is_file() and _is_ours(path / CONFIG_FILE)


def model_location(path: Path) -> str:
    """How a run records a model that it was given: by its Hub name, or as an absolute path."""
    return str(path if hub.is_hub_name(path) else path.absolute())


def is_gone(path: Path) -> bool:
    return not _without_language(path).exists() and not hub.is_hub_name(path)


def load_model(path: Path, *, trust_code: bool = False) -> Model:
    """On the CPU, in evaluation mode. An unfinished run gives its newest checkpoint.

    A `path` like `owner/name` that is no folder here names a model on the Hugging Face Hub.
    """
    model = _load(path, trust_code)
    model.location = model_location(path)
    return model


def _load(path: Path, trust_code: bool) -> Model:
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
    config_file = _config_file(path)
    if _is_ours(config_file):
        return read_model(_own_folder(path), trust_code=trust_code)
    settings = public_models.read_settings(config_file, str(path))
    holder = public_models.holder_class(settings, str(path))
    files = hub.download_transformers_model(str(path)) if hub.is_hub_name(path) else path
    return holder.from_transformers(_without_language(files), settings, str(path))


def load_model_of_kind(
    path: Path, kind: type[ModelT], device: str = "cpu", *, wanted: str | None = None
) -> ModelT:
    """Like `load_model`, for a command that works with one kind of model."""
    return require_kind(load_model(path), kind, wanted).to(choose_device(device))


def require_kind(model: Model, kind: type[ModelT], wanted: str | None = None) -> ModelT:
    """`wanted` names the kind in the error, where it is a base class that has no stored name."""
    if not isinstance(model, kind):
        found = catalog.name_of("MODELS", type(model))
        wanted = wanted or catalog.name_of("MODELS", kind)
        raise InputError(
            f"it holds a {found} model, and this needs a {wanted} model",
            path=model.location,
            remedy="`dalsegno presets` lists what trains one.",
        )
    return model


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
        if fingerprint != pinned.get(name, fingerprint):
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


def fine_tuning_weights(path: Path, origin: Model, model: Model | None = None) -> dict[str, Tensor]:
    """What `model` takes from `origin`, named as in a recipe. A run brings its other networks."""
    folder = RunFolder(path)
    weights = {}
    if folder.checkpoint_steps():
        weights = _exported_checkpoint(folder, folder.read_record()).tensors("weights")
    elif is_checkpoint(path):
        weights = Checkpoint.open(path).tensors("weights")
    others = {name: each for name, each in weights.items() if not name.startswith("model.")}
    taken = (origin if model is None else model).weights_from(origin)
    return {**others, **{f"model.{name}": each for name, each in taken.items()}}


def own_provenance(model: Model) -> Provenance | None:
    """A run knows the places that its model does not tell."""
    provenance = model.provenance
    if provenance is None or model.location is None:
        return provenance
    if (run := RunFolder(Path(model.location))).is_run():
        record = run.read_record()
    elif is_checkpoint(run.path):
        record = Checkpoint.peek(run.path).state.record
    else:
        return provenance
    return with_own_places(provenance, record.config, record.facts)


def stored_config(path: Path) -> dict[str, Any] | None:
    """The config that a model was trained with, read without its weights."""
    if RunFolder(path).is_run():
        return RunFolder(path).read_record().config
    if is_checkpoint(path):
        return Checkpoint.peek(path).state.record.config
    if not _is_ours(config_file := _config_file(path)):
        return None
    provenance = read_description(config_file.parent).provenance
    return provenance.config if provenance else None


def _exported_checkpoint(folder: RunFolder, record: RunRecord) -> Checkpoint:
    if record.outcome is None:
        return folder.newest_checkpoint()
    return Checkpoint.open(folder.checkpoint_path(record.outcome.exported_step))


def _is_ours(config_file: Path) -> bool:
    return b'"format_version"' in config_file.read_bytes()


def _without_language(path: Path) -> Path:
    return Path(hub.split_language(str(path))[0])


def _own_folder(path: Path) -> Path:
    return hub.download_files(str(path)) if hub.is_hub_name(path) else path


def _config_file(path: Path) -> Path:
    if hub.is_hub_name(path):
        return hub.download_config(str(path))
    path = _without_language(path)
    if not (path / CONFIG_FILE).is_file():
        raise InputError(
            "it is not a run, a checkpoint or a model folder" if path.exists() else "it is missing",
            path=path,
            remedy="Name the --out folder of `dalsegno train` or `dalsegno export`, a "
            "transformers folder, or a model on the Hugging Face Hub as owner/name.",
        )
    return path / CONFIG_FILE


def _provenance(recipe: Recipe, record: RunRecord, step: int, metrics: Metrics) -> Provenance:
    return Provenance(
        config=published_config(recipe.config),
        facts=record.facts,
        step=step,
        epochs=record.timeline.epochs_done(step),
        timeline=record.timeline,
        metrics=metrics,
        data=record.data,
        frozen=record.frozen,
        origin=record.origin,
    )
