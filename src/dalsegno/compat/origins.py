"""Decides where a translated run lives and what it starts from."""

import logging
from pathlib import Path

import dalsegno
from dalsegno.cache import Entry
from dalsegno.compat.translation import Translation, Weights
from dalsegno.engine.load.loading import is_stored_model
from dalsegno.errors import InputError
from dalsegno.importing import find_weights_file
from dalsegno.runs.checkpoint import is_checkpoint, step_of
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.lock import require_unclaimed
from dalsegno.storage import digest_file, digest_json

logger = logging.getLogger(__name__)

_SUBFOLDER = "dalsegno"
# Raise it when an importer makes another model of the same file, or the cache keeps the old one.
_CONVERSION_VERSION = 2


def run_folder(folder: Path) -> Path:
    """The launcher's folder, or a subfolder if it holds other files, such as that tool's run."""
    if not folder.is_dir() or RunFolder(folder).is_run() or (folder / "sweep.json").exists():
        return folder
    try:
        require_unclaimed(folder, "run")
    except InputError:
        return folder / _SUBFOLDER
    return folder


def run_holding(path: Path) -> Path | None:
    """The run of ours that a path names, directly or by one of its checkpoints."""
    folder = path.absolute().parent.parent if is_checkpoint(path) else run_folder(path)
    return folder if RunFolder(folder).is_run() else None


def needs_import(weights: Weights) -> bool:
    return not is_stored_model(weights.path) and run_holding(weights.path) is None


def plan_takeover(translation: Translation) -> None:
    """Resuming another tool's checkpoint keeps its step, and imports its optimizer too."""
    origin = translation.origin
    if origin is None or not translation.resumes or not needs_import(origin):
        return
    translation.set("train.take_over", True)
    if translation.native()[1].train.take_over:
        overrides = [*origin.import_options.get("overrides", ()), "train.take_over=true"]
        whole = Weights(origin.path, {**origin.import_options, "overrides": overrides})
        translation.origin = whole
        translation.models |= {
            key: whole for key, each in translation.models.items() if each == origin
        }


def own_model(weights: Weights) -> Path:
    """A model of ours. Another tool's file is converted once, and kept in the cache."""
    path = weights.path
    if not needs_import(weights):
        return path if is_stored_model(path) else run_folder(path)
    if not path.exists():
        raise InputError(
            "there is no such file or folder",
            path=path,
            remedy="Name a checkpoint on this machine. Nothing is downloaded.",
        )
    path, options = find_weights_file(path), weights.import_options
    contents = {name: _content(value) for name, value in options.items()}
    key = digest_json([dalsegno.__version__, _CONVERSION_VERSION, _content(path), contents])

    def convert(folder: Path) -> None:
        for note in dalsegno.import_weights(path, out=folder, **options)["notes"]:
            logger.info("%s", note)

    return Entry("models", key).folder(convert)


def starting_point(translation: Translation, out: Path) -> dict[str, Path]:
    """The `from_model` or `branch` argument of `train`, if the run needs one."""
    origin, folder = translation.origin, RunFolder(out)
    if origin is None:
        if translation.resumes and not folder.is_run():
            raise InputError(
                "there is no run to resume", path=out, remedy="To start one, leave out the flag."
            )
        return {}
    holder = run_holding(origin.path)
    has_started = bool(folder.checkpoint_steps())
    if has_started and not origin.path.exists():
        logger.warning("%s is not there; continuing the run in %s.", origin.path, out)
        return {}
    if holder is not None and holder.resolve() == out.resolve():
        _require_resumable(translation, origin.path, folder)
        return {}
    if translation.resumes and is_checkpoint(origin.path):
        return {"branch": origin.path}
    if translation.resumes and holder is not None:
        # The other run may have moved on since this one branched from it.
        return {} if has_started else {"branch": RunFolder(holder).newest_checkpoint().path}
    if translation.resumes and not has_started and not translation.native()[1].train.take_over:
        logger.warning(
            "Only the weights of %s carry over: the optimizer and the step count start afresh.",
            origin.path,
        )
    return {"from_model": own_model(origin)}


def _require_resumable(translation: Translation, path: Path, folder: RunFolder) -> None:
    if not translation.resumes:
        raise InputError(
            "fine-tuning from it would overwrite it",
            path=folder.path,
            remedy="Give the new run another name.",
        )
    step, newest = step_of(path), max(folder.checkpoint_steps(), default=0)
    if step is not None and step < newest:
        logger.warning(
            "The run continues from its newest checkpoint. To go on from step %d, give the new "
            "run another name.",
            step,
        )


def _content(value: object) -> str:
    """What identifies an argument of the import: a file by its bytes, wherever it lies."""
    return digest_file(value) if isinstance(value, Path) and value.is_file() else str(value)
