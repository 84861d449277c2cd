"""The demo: every family on generated data, and a run that is really killed and resumed."""

import itertools
import logging
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from dalsegno.api import verbs
from dalsegno.errors import DalsegnoError
from dalsegno.messages import printing_messages
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.status import read_rows
from dalsegno.storage import require_unused

logger = logging.getLogger(__name__)

# Tiny presets, trained for longer than their tests need, so that their samples show something.
STEPS = {
    "speech/tera": 300,
    "codec/dac": 600,
    "diarization/segmentation": 200,
    "image/vqgan": 800,
    "image/dalle": 400,
    "motion/actor": 300,
}

# In seconds, convolutions over samples learn only a buzz. The small codec works on spectra.
_CODEC = {
    "model.backbone": "spectral",
    "model.width": 96,
    "model.inner_width": 128,
    "model.layers": 1,
    "model.stages": 4,
    "model.codebook_size": 64,
    "model.orthogonal_start": "true",
    "task.spectrum_weight": 300,
    "task.quantizer_dropout": 0,
    "data.crop_seconds": 0.25,
    "train.batch_size": 8,
    "discriminator.start": "90%",
    "optim.generator.schedule.name": "linear",
}
_KILLED_AT_SHARE = 0.45


def demo(*, out: verbs.PathLike | None = None) -> dict[str, Any]:
    """Train each family briefly. The first is also killed, resumed and compared.

    >>> dalsegno.demo(out="runs/demo")["report"]
    'runs/demo/report.html'
    """
    folder = _free_folder() if out is None else verbs.as_path(out)
    require_unused(folder)
    with printing_messages():
        preset = next(iter(STEPS))
        runs = [_train(preset, folder, f"{_name(preset)}-unbroken")]
        step = _kill_midway(preset, folder)
        logger.info("Killed it with SIGKILL after step %d. Now the same command again.", step)
        runs += [_train(each, folder, _name(each)) for each in STEPS]
        _require_identical(*(RunFolder(Path(run["run"])) for run in runs[:2]))
        page = verbs.report(*(run["run"] for run in runs), out=folder / "report.html")
    return {
        "runs": runs,
        "killed": {"preset": preset, "step": step, "identical": True},
        "report": str(page),
    }


def _free_folder() -> Path:
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def _name(preset: str) -> str:
    return preset.replace("/", "-")


def _data(preset: str, folder: Path) -> Path:
    data = folder / "data" / _name(preset)
    return data if data.exists() else verbs.sample_data(preset, out=data)


def _settings(preset: str, folder: Path) -> list[str]:
    settings = [f"train.steps={STEPS[preset]}", "train.threads=1", "log.level=warning"]
    settings += ["log.every=2%", "checkpoint.every=10%", "validate.every=20%"]
    settings += ["validate.samples_every=34%"]
    if preset == "codec/dac":
        settings += [f"{key}={value}" for key, value in _CODEC.items()]
    if preset == "image/dalle":
        settings.append(f"vqgan.path={folder / 'runs' / _name('image/vqgan')}")
        settings += ["optim.model.schedule.name=linear", "task.code_noise=0.3"]
        settings += ["generate.temperature=0.6", "generate.guidance=1"]
    return settings


def _train(preset: str, folder: Path, name: str) -> dict[str, Any]:
    run = folder / "runs" / name
    logger.info("Training %s in %s", preset, run)
    data = _data(preset, folder)
    status = verbs.train(
        preset, size="tiny", data=data, out=run, overrides=_settings(preset, folder)
    )
    losses = [row["loss"] for row in _training_rows(run)]
    return {
        "preset": preset,
        "steps": status["step"],
        "first_loss": losses[0],
        "last_loss": losses[-1],
        "run": str(run),
    }


def _kill_midway(preset: str, folder: Path) -> int:
    """Start the run in a process of its own and kill that. Returns the last step that it logged."""
    run = folder / "runs" / _name(preset)
    logger.info("Starting the same run in another process, to kill it.")
    places = [f"--data={_data(preset, folder)}", f"--out={run}"]
    command = [sys.executable, "-m", "dalsegno", "train", preset, "--size=tiny", *places]
    command += _settings(preset, folder)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while _last_step(run) < _KILLED_AT_SHARE * STEPS[preset]:
                if process.poll() is not None:
                    raise DalsegnoError(f"the run ended with status {process.returncode}", path=run)
                time.sleep(0.02)
        finally:
            process.kill()
    return _last_step(run)


def _training_rows(run: Path) -> list[dict[str, Any]]:
    return [row for row in read_rows(RunFolder(run).metrics_file) if "loss" in row]


def _last_step(run: Path) -> int:
    return max((row["step"] for row in _training_rows(run)), default=0)


def _require_identical(unbroken: RunFolder, resumed: RunFolder) -> None:
    for name in ("metrics.jsonl", "model/model.safetensors"):
        if (unbroken.path / name).read_bytes() != (resumed.path / name).read_bytes():
            raise DalsegnoError(
                f"it differs from {unbroken.path / name}",
                path=resumed.path / name,
                remedy="This is a bug. Please report it, with both runs' run.json.",
            )
