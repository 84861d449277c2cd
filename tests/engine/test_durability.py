"""Kills, full disks, damage and rivals."""

import errno
import os
import random
import shutil
import signal
import threading
import time
from functools import partial

import psutil
import pytest

import dalsegno
from dalsegno import DalsegnoError, InputError
from dalsegno.engine.save import checkpointing
from dalsegno.engine.steps.learner import Learner
from dalsegno.runs.folder import RunFolder
from tests import processes
from tests.helpers import assert_same_result, interrupted_after, rows_with, snapshot
from tests.recipes import GAN, REGRESSION

ENDLESS = ["train.steps=1000000", "log.every=1"]


def job(out, *overrides, config=GAN):
    return {"target": config, "out": out, "overrides": [*overrides, "log.level=error"]}


@pytest.mark.slow
def test_kills_at_random_moments(train, tmp_path):
    settings = ["train.steps=150", "model.batch_norm=true", "checkpoint.every=2"]
    run, rng = tmp_path / "killed", random.Random(0)
    for attempt in range(8):
        (process,) = processes.start(job(run, *settings, f"data.workers={attempt % 2}"))
        goal = 8 * attempt
        processes.wait_until(lambda goal=goal: len(rows_with(run, "loss")) > goal)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
    processes.run(job(run, *settings))
    assert_same_result(run, train("unbroken", *settings, config=GAN))
    assert not list(run.rglob("*.partial"))


@pytest.mark.slow
def test_a_kill_at_every_durable_write(train, tmp_path):
    """From the first file of a new run, through two checkpoints, to the exported model."""
    settings = ["train.steps=3", "checkpoint.every=2", "validate.samples_every=null"]
    unbroken = train("unbroken", *settings, config=GAN)
    for number in range(1, 100):
        run = tmp_path / str(number)
        faults = {0: partial(processes.die_at_sync, number)}
        (status,) = processes.exit_statuses(processes.start(job(run, *settings), faults=faults))
        assert_same_result(train(run.name, *settings, config=GAN), unbroken)
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert 30 < number < 99


@pytest.mark.slow
@pytest.mark.parametrize("background", ["true", "false"])
def test_a_full_disk(train, tmp_path, monkeypatch, background):
    write = checkpointing.write_synced

    def write_until_full(path, content):
        if "step-000000006" in str(path) and path.name.startswith("training"):
            path.write_bytes(next(content)[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    with (
        monkeypatch.context() as patch,
        pytest.raises(DalsegnoError, match=r"step-0+6: the disk is full") as error,
    ):
        patch.setattr(checkpointing, "write_synced", write_until_full)
        train("run", f"checkpoint.background={background}")
    assert error.value.exit_status == 1
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [3, 4]
    assert not list(tmp_path.rglob("*.partial"))
    assert_same_result(train("run"), train("unbroken"))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-7])


@pytest.mark.slow
@pytest.mark.parametrize("damage", [flip_a_bit, truncate, os.unlink])
def test_damage_to_any_file_of_the_newest_checkpoint(train, tmp_path, capsys, damage):
    unbroken = train("unbroken")
    with interrupted_after(7):
        train("stopped")
    files = sorted(RunFolder(tmp_path / "stopped").checkpoint_path(7).iterdir())
    assert len(files) == 5
    for file in files:
        run = shutil.copytree(tmp_path / "stopped", tmp_path / file.name)
        damage(run / file.relative_to(tmp_path / "stopped"))
        capsys.readouterr()
        assert_same_result(train(file.name), unbroken)
        messages = capsys.readouterr().err
        assert "damaged" in messages
        assert "Continuing from step 6" in messages


@pytest.mark.parametrize("ruin", [lambda path: flip_a_bit(path / "state.json"), shutil.rmtree])
def test_with_no_usable_checkpoint_the_run_does_not_start_afresh(train, tmp_path, ruin):
    with interrupted_after(7):
        train("run")
    for checkpoint in list((tmp_path / "run" / "checkpoints").iterdir()):
        ruin(checkpoint)
    before = snapshot(tmp_path / "run")
    with pytest.raises(InputError, match="no usable checkpoint"):
        train("run")
    assert snapshot(tmp_path / "run") == before


@pytest.mark.slow
def test_deleted_logs_and_a_moved_folder(train, tmp_path):
    with interrupted_after(7):
        train("before")
    run = (tmp_path / "before").rename(tmp_path / "moved é")
    for name in ("metrics.jsonl", "timing.jsonl", "train.log", "config.yaml", "run.json"):
        (run / name).unlink()
    dalsegno.train(out=run, trust_code=True)
    assert_same_result(run, train("unbroken"))


def test_a_later_format_is_refused_not_misread(train):
    run = train("run")
    for file in (run / "run.json", run / "model" / "config.json"):
        file.write_text(file.read_text().replace('"format_version": ', '"format_version": 9'))
        with pytest.raises(InputError, match="Upgrade"):
            dalsegno.load(file.parent, trust_code=True)


def test_a_damaged_model_is_refused(train):
    run = train("run")
    flip_a_bit(run / "model" / "model.safetensors")
    with pytest.raises(InputError, match=r"model\.safetensors: it does not match"):
        dalsegno.load(run, trust_code=True)


def test_a_folder_that_is_not_a_run_is_never_written(train, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.yaml").write_text("precious")
    (tmp_path / "file").write_text("precious")
    before = snapshot(tmp_path)
    for name in ("mine", "file"):
        with pytest.raises(InputError, match="not a run"):
            train(name)
    assert snapshot(tmp_path) == before


@pytest.mark.slow
def test_a_second_trainer_is_refused_and_no_worker_outlives_the_first(train, tmp_path):
    run = tmp_path / "run"
    (first,) = processes.start(job(run, *ENDLESS, "data.workers=2", config=REGRESSION))
    try:
        processes.wait_until(lambda: rows_with(run, "loss"))
        assert dalsegno.status(run)["state"] == "running"
        with pytest.raises(InputError, match="another trainer"):
            train("run", *ENDLESS)
        workers = psutil.Process(first.pid).children(recursive=True)
        assert len(workers) >= 2
    finally:
        first.kill()
    processes.wait_until(lambda: all(map(processes.is_gone, workers)), seconds=5)
    processes.wait_until(lambda: dalsegno.status(run)["state"] == "stopped", seconds=5)


def test_a_signal_to_the_workers_too_still_saves(tmp_path):
    run = tmp_path / "run"
    settings = ["data.workers=2", "checkpoint.every=null", "validate.every=null"]
    (trainer,) = processes.start(job(run, *ENDLESS, *settings))
    processes.wait_until(lambda: len(rows_with(run, "loss")) > 3)
    for process in [*psutil.Process(trainer.pid).children(), psutil.Process(trainer.pid)]:
        process.terminate()
    assert processes.exit_statuses([trainer]) == [128 + signal.SIGTERM]
    assert dalsegno.status(run)["step"] == rows_with(run, "loss")[-1]["step"]


@pytest.mark.slow
def test_training_goes_on_while_a_checkpoint_is_written(train, monkeypatch):
    """The write of step 3 cannot end until step 5 has begun, and still holds step 3's state."""
    reached_step_five = threading.Event()
    write, update = checkpointing.write_synced, Learner.update

    def slow_write(path, content):
        assert "step-000000003" not in str(path) or reached_step_five.wait(60)
        write(path, content)

    def noting_update(self, micro_batches, progress):
        if progress.step == 4:
            reached_step_five.set()
        return update(self, micro_batches, progress)

    settings = ["validate.every=null", "checkpoint.keep=100"]
    in_foreground = train("foreground", *settings, "checkpoint.background=false")
    monkeypatch.setattr(checkpointing, "write_synced", slow_write)
    monkeypatch.setattr(Learner, "update", noting_update)
    saved = [RunFolder(run).checkpoint_path(3) for run in (train("a", *settings), in_foreground)]
    for name in ("weights.safetensors", "training.safetensors", "metrics.jsonl.gz"):
        assert (saved[0] / name).read_bytes() == (saved[1] / name).read_bytes()
