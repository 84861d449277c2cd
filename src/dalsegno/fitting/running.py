"""Runs the job of `fit`, and leaves the user's objects as the run folder has them."""

import dataclasses
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import safetensors.torch
import torch

from dalsegno.engine import building
from dalsegno.engine.exactness.attributes import Attributes, saved_attributes, unsavable
from dalsegno.engine.exactness.reach import Reach
from dalsegno.engine.optim.given import GivenGroup
from dalsegno.engine.parallel.cluster import is_main_process
from dalsegno.engine.parallel.launchers import outer_launcher
from dalsegno.engine.prepare.job import Job
from dalsegno.engine.randomness import seeded
from dalsegno.engine.save.model_folder import WEIGHTS_FILE
from dalsegno.engine.training import run_job
from dalsegno.errors import InputError, Interrupted
from dalsegno.fitting.config import FitConfig
from dalsegno.fitting.examining import CHANGE_REMEDY, examine
from dalsegno.fitting.objects import UserObjects
from dalsegno.fitting.recipe import Fitting, device_of
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder

logger = logging.getLogger(__name__)


def run_in_place(job: Job, parts: UserObjects) -> None:
    folder, model = RunFolder(job.out), parts.model
    device, was_training = device_of(model), model.training
    finished_at = None if job.fresh else _final_step(folder)
    config = job.settings.config
    assert isinstance(config, FitConfig)
    recipes: list[Fitting] = []

    def build(config: FitConfig) -> Fitting:
        """Once, however often the engine prepares the job, as the objects are the same."""
        recipes[:] = recipes or [Fitting(config, parts)]
        return recipes[0]

    settings = dataclasses.replace(job.settings, build=build)
    job = dataclasses.replace(job, settings=settings, examine=partial(examine, amend=job.amend))
    try:
        run_job(job)
    except Interrupted:
        if recipes and folder.checkpoint_steps():
            _load_last(recipes[0], folder)  # the probe step has moved them on
        raise
    except InputError as error:  # the engine words these for the command line
        if any(flag in (error.remedy or "") for flag in ("--amend", "--from")):
            error.remedy = CHANGE_REMEDY
        raise
    else:
        with seeded(config.train.seed, "build"):
            recipe = build(config)
        if finished_at == _final_step(folder) and folder.checkpoint_steps():
            _load_last(recipe, folder)  # nothing was left to do
        _load_exported(recipe, folder)
    finally:
        for recipe in recipes:
            recipe.train()
        if not was_training:
            model.eval()
        if device_of(model) != device:
            model.to(device)
            if parts.optimizer is not None:  # loading moves the moments along
                parts.optimizer.load_state_dict(parts.optimizer.state_dict())


def report_changes(status: Mapping[str, Any]) -> None:
    """Say which step has come back, and how it compares with the starting weights."""
    if not is_main_process():
        return
    if status["exported_step"] == 0 < status["step"]:
        logger.warning(
            "No step scored better than the start, so the model has its starting weights."
        )
    elif status["exported_step"] != status["step"]:
        best, metric = status["exported_step"], status["monitor"]["metric"]
        logger.info("The model is that of step %d, which has the best %s.", best, metric)
    for name, change in status["changes"].items():
        logger.info("Validation %s: %s.", name, change["summary"])


def _final_step(folder: RunFolder) -> int | None:
    outcome = folder.read_record().outcome if folder.is_run() else None
    return outcome.step if outcome else None


def _load_last(recipe: Fitting, folder: RunFolder) -> None:
    checkpoint = folder.newest_checkpoint()
    attributes, captured = _load_weights(recipe, checkpoint)
    if isinstance(group := recipe.bring_group({}), GivenGroup):
        prefix = "optimizer/model/"
        state = building.with_prefix_removed(checkpoint.tensors("training", prefix), prefix)
        group.load_state(state, torch.Tensor.to)
    if captured and (causes := [*attributes.restore(captured), *unsavable(captured)]):
        logger.warning("Not all is as the run left it: %s.", "; ".join(causes))


def _load_exported(recipe: Fitting, folder: RunFolder) -> None:
    """The networks that were scored go back to the exported step, such as an average of the model.

    The optimizer, the callbacks' own values and networks that only they hold stay at the last.
    """
    outcome, parts = folder.read_record().outcome, recipe.parts
    assert outcome is not None
    if outcome.exported_step != outcome.step and outcome.exported_step in folder.checkpoint_steps():
        checkpoint = Checkpoint.open(folder.checkpoint_path(outcome.exported_step))
        attributes, captured = _load_weights(recipe, checkpoint)
        scored = Reach().walk("", (parts.model, parts.loss, parts.metrics))
        if captured:
            attributes.restore(captured, only=scored)
            if moved := attributes.moved_since(captured, scored):
                logger.warning(
                    "%s had not changed by step %d, so that checkpoint lacks it. It is as at the "
                    "last step.",
                    ", ".join(moved),
                    checkpoint.step,
                )
    exported = safetensors.torch.load_file(folder.model / WEIGHTS_FILE)
    building.load_weights(parts.model, exported, folder.model)


def _load_weights(
    recipe: Fitting, checkpoint: Checkpoint
) -> tuple[Attributes, dict[str, Any] | None]:
    """Return the user's other state, and what the checkpoint has of it."""
    building.load_weights(recipe, checkpoint.tensors("weights"), checkpoint.path)
    launcher = outer_launcher()
    rank = launcher.global_rank() if launcher else 0
    sources = {"train": recipe.data("train"), "val": recipe.data("val")}
    attributes = Attributes(recipe, {name: each for name, each in sources.items() if each})
    return attributes, saved_attributes(checkpoint, rank, device_of(recipe))
