"""Stops that save first: the clock, signals, and data that cannot be loaded."""

import signal
from functools import partial

import pytest

import dalsegno
from dalsegno import InputError, Interrupted
from dalsegno.engine.steps.signals import handling_stop_signals
from tests import processes
from tests.helpers import assert_same_result, interrupted_after
from tests.recipes import REGRESSION, Sequences


def job(out, *overrides):
    return {"target": REGRESSION, "out": out, "overrides": [*overrides, "log.level=error"]}


def test_max_minutes_saves_and_the_same_command_gets_further(train, tmp_path):
    for step in (1, 2):
        with pytest.raises(Interrupted, match=f"max_minutes; step {step} is saved") as stop:
            train("run", "train.max_minutes=1e-9")
        assert stop.value.exit_status == 128 + signal.SIGUSR1
    assert_same_result(train("run", "train.max_minutes=60"), train("unbroken"))


def lose_the_file_at_batch(number, patch=setattr):
    collate, calls = Sequences.collate, []

    def failing(self, examples, rng):
        calls.append(None)
        if len(calls) == number:
            raise InputError("it has vanished", path="7.bin", remedy="Put it back.")
        return collate(self, examples, rng)

    patch(Sequences, "collate", failing)


@pytest.mark.slow
@pytest.mark.parametrize(("batch", "step"), [(2, 1), (7, 4)], ids=["training", "validation"])
def test_a_batch_that_cannot_be_loaded_saves_the_last_step(
    train, tmp_path, monkeypatch, batch, step
):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="has vanished"):
        lose_the_file_at_batch(batch, patch.setattr)
        train("run")
    assert dalsegno.status(tmp_path / "run")["step"] == step
    assert_same_result(train("run"), train("unbroken"))


@pytest.mark.slow
def test_all_ranks_stop_with_the_error_of_the_one_that_cannot_load(tmp_path):
    run = job(tmp_path / "run")
    ranks = processes.start(run, ranks=2, faults={1: partial(lose_the_file_at_batch, 3)})
    assert processes.exit_statuses(ranks) == [InputError.exit_status] * 2
    assert dalsegno.status(tmp_path / "run")["step"] == 2
    processes.run(run, job(tmp_path / "unbroken"), ranks=2)
    assert_same_result(tmp_path / "run", tmp_path / "unbroken")


def test_a_hangup_saves_unless_it_is_ignored_as_under_nohup(train, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        with interrupted_after(5, signal.SIGHUP):
            train("run")
        assert dalsegno.status(tmp_path / "run")["step"] == 5
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        with handling_stop_signals(pytest.fail):
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
