"""What validation decides, and which checkpoints stay."""

import time

import pytest
import torch

import dalsegno
from dalsegno import InputError
from dalsegno.runs.folder import RunFolder
from tests.helpers import checkpoint_weights, interrupted_after, model_weights, rows_with

SCORES = ["validate.every=1", "task.scores=[9, 3, 8, 2, 7, 7, 7, 7, 7, 7, 7, 7]"]


def test_the_best_stay_beside_the_last_and_the_snapshots(train):
    keys = ["checkpoint.keep=3", "checkpoint.keep_best=2", "checkpoint.keep_every=5"]
    run = train("run", *SCORES, *keys)
    assert RunFolder(run).checkpoint_steps() == [2, 4, 5, 9, 10, 12]
    ranked = [(each["step"], each["score"]) for each in dalsegno.status(run)["checkpoints"]]
    assert ranked[:3] == [(4, 2), (2, 3), (5, 7)]


def test_two_checkpoints_always_stay(train):
    run = train("run", "checkpoint.keep=1", "checkpoint.keep_best=0")
    assert RunFolder(run).checkpoint_steps() == [9, 12]


def test_checkpoints_by_the_clock(train, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0 * next(ticks))
    run = train("run", "checkpoint.every=null", "checkpoint.minutes=1", "checkpoint.keep=100")
    assert RunFolder(run).checkpoint_steps() == list(range(13))


def test_early_stopping_survives_interruption_and_exports_the_best(train):
    keys = [*SCORES, "validate.patience=3", "checkpoint.export=best"]
    with interrupted_after(5):
        train("run", *keys)
    run = train("run", *keys)
    status = dalsegno.status(run)
    assert (status["step"], status["stopped_early"], status["exported_step"]) == (7, True, 4)
    assert torch.equal(
        model_weights(run)["head.bias"], checkpoint_weights(run, 4)["model.head.bias"]
    )


def test_a_plateau_lowers_the_rate(train):
    run = train("run", *SCORES, "log.every=1", "optim.model.schedule={name: plateau, patience: 2}")
    expected = [0.01] * 7 + [0.005] * 3 + [0.0025] * 2
    assert [row["lr"] for row in rows_with(run, "lr")] == expected


def test_export_takes_the_last_a_step_or_the_best(train, tmp_path):
    run = train("run", *SCORES)
    for options, step in [({}, 12), ({"step": 9}, 9), ({"best": True}, 4)]:
        folder = dalsegno.export(run, out=tmp_path / str(step), trust_code=True, **options)
        model = dalsegno.load(folder, trust_code=True)
        assert model.provenance.step == step
        assert torch.equal(model.head.bias, checkpoint_weights(run, step)["model.head.bias"])
    with pytest.raises(InputError, match="one of: 4, 9, 12"):
        dalsegno.export(run, out=tmp_path / "none", step=5)
    with pytest.raises(InputError, match="already exists"):
        dalsegno.export(run, out=tmp_path / "12")


def test_samples_are_saved_under_safe_names(train):
    run = train("run", "validate.samples_every=5")
    files = sorted(path.relative_to(run / "samples").as_posix() for path in run.rglob("*.png"))
    assert files == [f"step-{step:09d}/00-a-b-caption.png" for step in (5, 10, 12)]
