"""Runs the job of `fit`, and leaves the user's objects as the run folder has them."""

import dataclasses

import safetensors.torch
import torch

from dalsegno.engine import building
from dalsegno.engine.exactness.attributes import Attributes, saved_attributes
from dalsegno.engine.optim.given import GivenGroup
from dalsegno.engine.parallel.launchers import outer_launcher
from dalsegno.engine.prepare.job import Job
from dalsegno.engine.randomness import seeded
from dalsegno.engine.save.model_folder import WEIGHTS_FILE
from dalsegno.engine.training import run_job
from dalsegno.errors import Interrupted
from dalsegno.fitting.config import FitConfig
from dalsegno.fitting.recipe import Fitting, Parts, device_of
from dalsegno.runs.folder import RunFolder


def run_in_place(job: Job, parts: Parts) -> None:
    folder, model = RunFolder(job.out), parts.model
    device, was_training = device_of(model), model.training
    finished_at = _final_step(folder)
    config = job.settings.config
    assert isinstance(config, FitConfig)
    recipes: list[Fitting] = []

    def build(config: FitConfig) -> Fitting:
        """Once, however often the engine prepares the job, as the objects are the same."""
        recipes[:] = recipes or [Fitting(config, parts)]
        return recipes[0]

    try:
        run_job(dataclasses.replace(job, settings=dataclasses.replace(job.settings, build=build)))
    except Interrupted:
        if recipes and folder.checkpoint_steps():
            _load_checkpoint(recipes[0], folder)  # the probe step has moved them on
        raise
    else:
        with seeded(config.train.seed, "build"):
            recipe = build(config)
        if finished_at == _final_step(folder) and folder.checkpoint_steps():
            _load_checkpoint(recipe, folder)  # nothing was left to do
        exported = safetensors.torch.load_file(folder.model / WEIGHTS_FILE)
        building.load_weights(model, exported, folder.model)
    finally:
        for recipe in recipes:
            recipe.train()
        if not was_training:
            model.eval()
        if device_of(model) != device:
            model.to(device)
            if parts.optimizer is not None:  # loading moves the moments along
                parts.optimizer.load_state_dict(parts.optimizer.state_dict())


def _final_step(folder: RunFolder) -> int | None:
    outcome = folder.read_record().outcome if folder.is_run() else None
    return outcome.step if outcome else None


def _load_checkpoint(recipe: Fitting, folder: RunFolder) -> None:
    checkpoint = folder.newest_checkpoint()
    building.load_weights(recipe, checkpoint.tensors("weights"), checkpoint.path)
    if isinstance(group := recipe.bring_group({}), GivenGroup):
        prefix = "optimizer/model/"
        state = building.with_prefix_removed(checkpoint.tensors("training", prefix), prefix)
        group.load_state(state, torch.Tensor.to)
    launcher = outer_launcher()
    rank = launcher.global_rank() if launcher else 0
    if (captured := saved_attributes(checkpoint, rank, device_of(recipe))) is not None:
        sources = {"train": recipe.data("train"), "val": recipe.data("val")}
        Attributes(recipe, {name: each for name, each in sources.items() if each}).restore(captured)
