import json
import os
import re
import signal
import tracemalloc

import pytest
import torch

import dalsegno
from dalsegno.config.yaml_files import read_yaml
from dalsegno.engine import building
from dalsegno.errors import DalsegnoError, Diverged, InputError
from dalsegno.runs.folder import RunFolder
from tests.helpers import assert_same_result, checkpoint_weights
from tests.recipes import GAN, REGRESSION, Gan, Regression, Sequences


@pytest.mark.parametrize("steps", [1, 2, 6])
def test_a_run_that_ends_diverged_exports_nothing(train, tmp_path, steps):
    with pytest.raises(Diverged, match="not finite"):
        train("a", "optim.model.lr=1e30", f"train.steps={steps}")
    assert not (tmp_path / "a" / "model").exists()
    with pytest.raises(Diverged):
        train("a", "optim.model.lr=1e30", f"train.steps={steps}")


def test_one_bad_batch_at_the_end_is_no_failure(train):
    assert (train("a", "task.nan_loss_steps=[11]") / "model").is_dir()


def test_the_advice_names_a_checkpoint_that_can_be_trained_on(train):
    with pytest.raises(Diverged) as failure:
        train("a", "optim.model.lr=1e30", "checkpoint.every=1", "train.max_skipped=3")
    (checkpoint,) = re.findall(r"--branch (\S+)", failure.value.remedy)
    run = train("b", "optim.model.lr=0.01", config=None, branch=checkpoint, trust_code=True)
    assert max(each.abs().max() for each in checkpoint_weights(run, 12).values()) < 10


def test_a_failed_sample_ends_nothing(train, monkeypatch, capsys):
    monkeypatch.setattr(Regression, "samples", lambda self, batch: 1 / 0)
    assert (train("a") / "model").is_dir()
    assert "samples of step 12 failed: ZeroDivisionError" in capsys.readouterr().err


def test_a_killed_worker(train, monkeypatch):
    trainer, example = os.getpid(), Sequences.example

    def dying(self, index, rng):
        if os.getpid() != trainer:
            os.kill(os.getpid(), signal.SIGKILL)
        return example(self, index, rng)

    monkeypatch.setattr(Sequences, "example", dying)
    with pytest.raises(DalsegnoError, match=r"(?s)worker was killed.*fewer data.workers"):
        train("a", "data.workers=1")


def test_running_out_of_host_memory(train, monkeypatch):
    monkeypatch.setattr(Regression, "forward", lambda *_: torch.empty(2**50))
    with pytest.raises(DalsegnoError, match=r"(?s)out of memory.*micro_batch_size"):
        train("a")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("train.steps=1e30", "train.steps is"),
        ("train.batch_size=1000000000", "train.batch_size is"),
        ("model.layers=1000000", "more parameters than"),
        ("model.width=6400000000", "memory"),
    ],
)
def test_absurd_values(cli, sample_data, tmp_path, monkeypatch, setting, cause):
    monkeypatch.setattr(building, "_MOST_TENSORS", 2000)
    data = sample_data("speech/tera")
    result = cli("train", "speech/tera", "--size=tiny", "--data", data, "--out", tmp_path, setting)
    assert result.status in (1, 2)
    assert cause in result.err


def test_yaml_that_aliases_one_long_key(tmp_path):
    entries = "".join(f"k{number}: {{*long : 1}}\n" for number in range(300))
    (tmp_path / "a.yaml").write_text(f"first: &long {'x' * 100_000}\n{entries}")
    tracemalloc.start()
    with pytest.raises(InputError, match="20,000,000 characters"):
        read_yaml(tmp_path / "a.yaml")
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model/model.safetensors", "model/config.json", "run.json"])
def test_the_same_command_mends_a_finished_run(train, name):
    whole, run = train("whole"), train("a")
    (run / name).write_bytes((run / name).read_bytes()[:100])
    train("a")
    assert_same_result(run, whole)
    assert json.loads((run / "run.json").read_text())["outcome"]["step"] == 12
    dalsegno.load(run, trust_code=True)


def test_control_characters_are_shown_and_not_obeyed(cli, train):
    run = train("a\x1b[2J\r\x9b")
    shown = [cli("status", run).out, cli("status", run / "none").err]
    for text in shown:
        assert r"a\x1b[2J\r\x9b" in text
        assert not re.search("[\x1b\r\x9b]", text)
    assert cli("status", run, "--json").json["run"] == str(run)


class Forgetful(Gan):
    def phases(self, step):
        return ("generator",)


class WithSpare(Regression):
    def __init__(self, config, facts):
        super().__init__(config, facts)
        self.spare = torch.nn.Linear(1, 1)


def test_parameters_that_nothing_steps_are_reported(train, capsys):
    train("a", config={**GAN, "recipe": Forgetful})
    assert (
        "No step of this run updates the parameter group discriminator" in capsys.readouterr().err
    )
    train("b", config={**REGRESSION, "recipe": WithSpare})
    assert "no step updated them: spare.weight, spare.bias" in capsys.readouterr().err
    train("c", config=GAN)
    assert "warning" not in capsys.readouterr().err


def test_a_bare_dataset_works_and_a_bare_loss_says_what_to_write(tmp_path):
    class Bare(Regression):
        def data(self, split):
            return torch.utils.data.TensorDataset(torch.ones(16, 3)) if split == "train" else None

        def counts(self, batch):
            return {}

        def forward(self, batch, phase, step):
            error = self.model(batch[0]).square().sum()
            return error if self.config.task.scale == 2 else {"error": dalsegno.Term(error)}

    keys = {"train.steps": 3, "train.batch_size": 4}
    assert dalsegno.train(Bare, out=tmp_path / "a", overrides=keys)["finished"]
    assert RunFolder(tmp_path / "a").read_record().data["train"].examples == 16
    with pytest.raises(InputError, match=r"(?s)gave a Tensor.*dalsegno.Term\(errors.sum"):
        dalsegno.train(Bare, out=tmp_path / "b", overrides={**keys, "task.scale": 2})


class Clocked(Regression):
    def forward(self, batch, phase, step):
        return super().forward(batch._replace(x=batch.x + os.getpid() * 1e-5), phase, step)


@pytest.mark.slow
def test_check_rehearses_a_resume_in_a_fresh_process(capsys):
    assert dalsegno.check(REGRESSION)["exact"] is True
    result = dalsegno.check({**REGRESSION, "recipe": "tests.engine.test_failing_well:Clocked"})
    assert result["exact"] is False
    assert "not exact at step 3: the same batch gave another loss" in capsys.readouterr().err
