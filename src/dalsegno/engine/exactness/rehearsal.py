"""Saves a short run, and continues it in a fresh process, to see whether it resumes exactly."""

import dataclasses
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dalsegno.config.layers import Layer, build_config, nest
from dalsegno.engine.prepare.job import Job, Settings
from dalsegno.engine.training import run_job
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import Restart
from dalsegno.storage import remove_folder

_SAVED_STEP, _LAST_STEP = 2, 4


def rehearse_resume(settings: Settings, from_model: Path | None, micro_batch_size: int) -> Restart:
    recipe = settings.config.recipe
    if recipe.startswith("__main__:") or "<locals>" in recipe:
        return Restart(step=_SAVED_STEP, causes=[f"a fresh process cannot import {recipe}"])
    with tempfile.TemporaryDirectory(prefix="dalsegno-") as scratch:
        folder = RunFolder(Path(scratch) / "run")
        short = _shortened(settings, micro_batch_size)
        run_job(Job(short, folder.path, from_model, trust_code=True))
        remove_folder(folder.checkpoint_path(_LAST_STEP))  # as if it had been killed before that
        remove_folder(folder.model)
        fresh = subprocess.run(
            [sys.executable, "-m", "dalsegno", "train", "--out", folder.path, "--trust-code"],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        restarts = folder.read_record().restarts
    if fresh.returncode or not restarts:
        last_words = " ".join(fresh.stderr.strip().splitlines()[-4:])
        return Restart(step=_SAVED_STEP, exact=False, causes=[f"it cannot resume: {last_words}"])
    return restarts[-1]


def _shortened(settings: Settings, micro_batch_size: int) -> Settings:
    keys = {
        "train.steps": _LAST_STEP,
        "train.batch_size": micro_batch_size,
        "train.processes": 1,
        "train.strategy": "replicate",
        "train.max_minutes": None,
        "train.take_over": False,
        "train.profile": False,
        "checkpoint": {"every": _SAVED_STEP, "keep": _LAST_STEP, "minutes": None, "export": "last"},
        "checkpoint.keep_every": None,
        "checkpoint.mirror": None,
        "validate": {"every": None, "samples_every": None, "max_examples": 256},
        "log": {"level": "error", "tensorboard": False, "wandb_project": None},
    }
    layers = [Layer(settings.config.model_dump(mode="json")), Layer(nest(keys))]
    return dataclasses.replace(settings, config=build_config(type(settings.config), layers))
