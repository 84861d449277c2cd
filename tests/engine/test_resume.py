"""Interrupting, continuing, extending, amending and branching."""

import json
import shutil
import signal

import pytest
import torch

import dalsegno
from dalsegno import InputError
from dalsegno.engine.prepare import preparation
from dalsegno.runs.folder import RunFolder
from tests.helpers import (
    assert_same_result,
    interrupted_after,
    model_weights,
    rows_with,
    snapshot,
)
from tests.recipes import GAN, REGRESSION, Sequences

PLATEAU = ["optim.model.schedule={name: plateau, patience: 0, threshold: 0.5}", "validate.every=2"]


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        (REGRESSION, []),
        (REGRESSION, ["train.micro_batch_size=3", "model.batch_norm=true", "data.ragged=true"]),
        (REGRESSION, ["train.ema_decay=0.9", "optim.model.name=adan"]),
        (REGRESSION, ["train.precision=bf16", "optim.model.name=lion"]),
        (REGRESSION, ["train.precision=fp16", "optim.model.name=adam"]),
        (REGRESSION, ["train.unfreeze_every=4", "optim.model.schedule.name=linear"]),
        (REGRESSION, ["task.nan_loss_steps=[2, 6]", "model.batch_norm=true"]),
        (REGRESSION, PLATEAU),
        (GAN, ["model.batch_norm=true"]),
        (GAN, ["model.batch_norm=true", "train.micro_batch_size=4"]),
    ],
)
def test_interrupted_runs_end_the_same(train, config, overrides):
    unbroken = train("unbroken", *overrides, config=config)
    for step, number in [(1, signal.SIGINT), (3, signal.SIGTERM), (7, signal.SIGUSR1)]:
        with interrupted_after(step, number):
            train("broken", *overrides, config=config)
    assert_same_result(train("broken", *overrides, config=config), unbroken)


def test_a_run_keeps_the_precision_that_auto_chose(train, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    with interrupted_after(3):
        train("moved", "train.precision=auto")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    assert_same_result(train("moved", "train.precision=auto"), train("a", "train.precision=bf16"))
    assert_same_result(train("new", "train.precision=auto"), train("b", "train.precision=fp32"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_interrupted_runs_end_the_same_on_cuda(train, precision):
    overrides = ["train.device=cuda", f"train.precision={precision}", "model.batch_norm=true"]
    with interrupted_after(7):
        train("broken", *overrides, config=GAN)
    assert_same_result(train("broken", *overrides, config=GAN), train("a", *overrides, config=GAN))


@pytest.mark.slow
def test_cadences_and_workers_leave_the_weights_alone(train):
    cadences = ["validate.every=1", "validate.samples_every=2", "log.every=5", "data.workers=2"]
    other = model_weights(train("other", *cadences, "checkpoint.background=false"))
    torch.testing.assert_close(other, model_weights(train("plain")), rtol=0, atol=0)


def test_another_seed_gives_other_weights(train):
    first, second = model_weights(train("a")), model_weights(train("b", "train.seed=1"))
    assert not any(torch.equal(first[name], second[name]) for name in first)


def test_an_extended_run_equals_a_long_one(train):
    assert rows_with(train("extended", "train.steps=7"), "val/loss")[-1]["step"] == 7
    assert_same_result(train("extended", "train.steps=12"), train("long"))


def test_epochs_are_whole_passes(train):
    run = train("run", "train.epochs=3")
    assert dalsegno.status(run)["step"] == 3 * (44 // 8)
    assert rows_with(run, "loss")[-1]["epoch"] == 3


def test_extending_past_a_decayed_end_needs_amend(train):
    decay = "optim.model.schedule.name=linear"
    train("run", decay)
    with pytest.raises(InputError, match=r"train\.steps.*decayed: 12 -> 24"):
        train("run", decay, "train.steps=24")
    run = train("run", decay, "train.steps=24", amend=True)
    rates = {row["step"]: row["lr"] for row in rows_with(run, "lr")}
    assert (rates[12], rates[18], rates[24]) == (0, 0.0025, 0)


@pytest.mark.parametrize(
    ("config", "change", "named"),
    [
        (REGRESSION, "optim.model.lr=0.5", "optim.model.lr: 0.01 -> 0.5"),
        (REGRESSION, "train.steps=10", "train.steps: 12 -> 10"),
        (REGRESSION, "train.threads=2", "train.threads: 1 -> 2"),
        (REGRESSION, "train.micro_batch_size=4", "train.micro_batch_size: 8 -> 4"),
        (GAN, "task.teacher_seed=1", "task.teacher_seed: 0 -> 1"),
    ],
)
def test_a_change_is_refused_by_name_and_nothing_is_touched(train, tmp_path, config, change, named):
    with interrupted_after(5):
        train("run", config=config)
    before = snapshot(tmp_path / "run")
    with pytest.raises(InputError, match="--amend") as refusal:
        train("run", change, config=config)
    assert named in str(refusal.value)
    assert snapshot(tmp_path / "run") == before


def test_changed_data_and_teachers_are_refused(train, monkeypatch):
    with interrupted_after(5):
        train("run", config=GAN)
    monkeypatch.setattr(Sequences, "fingerprint", lambda self: "edited")
    monkeypatch.setattr("tests.recipes.Gan.frozen_weights", lambda self, name: None)
    with pytest.raises(InputError, match=r"(?s)the train data.*the weights of teacher"):
        train("run", config=GAN)


def test_validation_cadence_is_fixed_when_scores_steer(train):
    with interrupted_after(5):
        train("run", *PLATEAU)
    with pytest.raises(InputError, match=r"validate\.every: 2 -> 3"):
        train("run", *PLATEAU, "validate.every=3")


def test_an_amendment_applies_from_its_step_and_survives_interruption(train, tmp_path):
    changes = ["optim.model.lr=0.5", "train.batch_size=4", "optim.model.name=lion"]
    for name in ("once", "twice"):
        with interrupted_after(6):
            train(name)
    with interrupted_after(9):
        train("twice", *changes, amend=True)
    dalsegno.train(out=tmp_path / "twice", trust_code=True)
    run = train("once", *changes, amend=True)

    assert_same_result(tmp_path / "twice", run)
    assert [row["lr"] for row in rows_with(run, "lr")] == [0.01] * 3 + [0.5] * 3
    (amendment,) = dalsegno.status(run)["amendments"]
    assert amendment["step"] == 6
    assert amendment["changes"]["train.batch_size"] == [8, 4]


def test_an_amendment_cannot_reshape_the_model(train, tmp_path):
    with interrupted_after(5):
        train("run")
    before = snapshot(tmp_path / "run")
    with pytest.raises(InputError, match=r"(?s)do not fit.*--from"):
        train("run", "model.width=9", amend=True)
    assert snapshot(tmp_path / "run") == before


def test_an_edited_config_file_counts_as_a_change(train, tmp_path):
    with interrupted_after(5):
        train("run")
    config = tmp_path / "run" / "config.yaml"
    config.write_text(config.read_text().replace("lr: 0.01", "lr: 0.02"))
    with pytest.raises(InputError, match=r"optim\.model\.lr"):
        dalsegno.train(out=tmp_path / "run", trust_code=True)


def test_a_branch_has_the_whole_state_and_leaves_its_parent_alone(train, tmp_path):
    parent = train("parent", "checkpoint.keep_every=6", "train.ema_decay=0.9", config=GAN)
    before = snapshot(parent)
    checkpoint = RunFolder(parent).checkpoint_path(6)
    with interrupted_after(7):
        train("same", config=None, branch=checkpoint, trust_code=True)
    assert_same_result(train("same", config=None, branch=checkpoint, trust_code=True), parent)

    other = train("other", "optim.generator.lr=1", config=None, branch=checkpoint, trust_code=True)
    assert rows_with(other, "loss")[:3] == rows_with(parent, "loss")[:3]
    assert rows_with(other, "loss")[3]["lr/generator"] == 1
    assert snapshot(parent) == before


def test_a_finished_run_is_left_alone(train):
    before = snapshot(train("run"))
    assert snapshot(train("run", "log.every=1")) == before


def test_a_deleted_model_folder_is_exported_again(train):
    shutil.rmtree(train("run", "train.steps=7") / "model")
    assert_same_result(train("run", "train.steps=7"), train("other", "train.steps=7"))


def test_another_environment_is_warned_of_once(train, monkeypatch, capsys):
    with interrupted_after(3):
        train("run")
    describe = preparation.describe_environment
    monkeypatch.setattr(
        preparation, "describe_environment", lambda device: {**describe(device), "torch": "9.9"}
    )
    with interrupted_after(6):
        train("run")
    train("run")
    assert capsys.readouterr().err.count("and is 9.9") == 1


def test_resuming_at_step_one_million_does_no_more_work_than_at_step_ten(
    train, tmp_path, monkeypatch
):
    from dalsegno.engine.steps.loop import Loop

    calls = tmp_path / "calls"  # a list in a closure would be saved with the run, and restored

    def counted(method):
        def call(*args):
            with calls.open("a") as file:
                file.write(".")
            return method(*args)

        return call

    for name in ("example", "plan"):
        monkeypatch.setattr(Sequences, name, counted(getattr(Sequences, name)))

    def work_to_resume(step):
        settings = [f"train.steps={step + 2}", "validate.every=null"]
        run = Loop.run

        def leap(self, **options):
            self.progress.step = step - 1
            run(self, **options)

        with interrupted_after(step), pytest.MonkeyPatch.context() as patch:
            patch.setattr(Loop, "run", leap)
            train(str(step), *settings)
        calls.unlink()
        train(str(step), *settings)
        state = json.loads((tmp_path / str(step) / "run.json").read_text())
        assert state["outcome"]["step"] == step + 2
        return calls.stat().st_size

    assert work_to_resume(1_000_000) == work_to_resume(10)


@pytest.mark.slow
def test_training_leaves_the_callers_torch_as_it_was(train):
    def state():
        return torch.get_rng_state().tolist(), torch.are_deterministic_algorithms_enabled()

    before = state(), torch.get_num_threads(), signal.getsignal(signal.SIGINT)
    train("run", "train.threads=2")
    assert (state(), torch.get_num_threads(), signal.getsignal(signal.SIGINT)) == before


@pytest.mark.parametrize("without_gradients", [torch.no_grad, torch.inference_mode])
def test_it_learns_where_the_caller_has_turned_gradients_off(train, without_gradients):
    with without_gradients():
        run = train("run")
    assert_same_result(run, train("plain"))
