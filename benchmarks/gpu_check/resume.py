"""A tiny run in bf16, and its second half again in a fresh process."""

from collections.abc import Iterator
from pathlib import Path

import dalsegno
from benchmarks.gpu_check.isolation import Figures
from dalsegno.engine.contract.modules import fingerprint_weights
from dalsegno.engine.prepare.job import resolve_job
from dalsegno.engine.training import run_job
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.status import read_rows


def train_unbroken(preset: str, device: str, folder: Path) -> Iterator[Figures]:
    overrides = {
        "train": {"device": device, "precision": "bf16", "threads": 1},
        "checkpoint": {"keep_every": "50%", "export": "last"},
        "validate.samples_every": None,
        "log": {"level": "error", "tensorboard": False},
    }
    data, out = dalsegno.sample_data(preset, out=folder / "data"), folder / "unbroken"
    run_job(resolve_job(preset, size="tiny", data=data, out=out, overrides=overrides))
    rows = read_rows(RunFolder(out).metrics_file)
    if skipped := [row for row in rows if "skipped" in row]:  # skipping is exact too
        raise RuntimeError(f"{len(skipped)} updates were skipped: {skipped[0]}")
    yield {"steps": rows[-1]["step"]}


def continue_from_middle(_preset: str, _device: str, folder: Path) -> Iterator[Figures]:
    unbroken, resumed = RunFolder(folder / "unbroken"), RunFolder(folder / "resumed")
    middle = unbroken.newest_checkpoint().state.progress.snapshots[0]
    run_job(resolve_job(None, out=resumed.path, branch=unbroken.checkpoint_path(middle)))
    yield {"resumed_at": middle, "exact": _outcome(unbroken) == _outcome(resumed)}


def _outcome(run: RunFolder) -> list[object]:
    """The weights, the optimizers' state and the log."""
    last = run.newest_checkpoint()
    digests = [fingerprint_weights(last.tensors(part)) for part in ("weights", "training")]
    return [*digests, run.metrics_file.read_bytes()]
