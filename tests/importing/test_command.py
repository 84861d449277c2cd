"""What holds for every tool, shown with an APC checkpoint."""

import shlex

import pytest
import torch

import dalsegno
from dalsegno.storage import digest_file
from tests.importing.test_s3prl import apc_states
from tests.test_docs import commands


@pytest.fixture
def checkpoint(tmp_path):
    """`checkpoint({name: tensor})` saves one with these tensors changed, or with None removed."""

    def save(changes=None):
        states = apc_states()[1]
        tensors = {**states["model"], **(changes or {})}
        states["model"] = {name: each for name, each in tensors.items() if each is not None}
        torch.save(states, tmp_path / "states-100.ckpt")
        return tmp_path / "states-100.ckpt"

    return save


def test_the_commands_that_it_prints_work(cli, checkpoint, sample_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("import", checkpoint(), "--out", "my model")
    use, train = (
        shlex.split(line.partition("dalsegno ")[2]) for line in result.out.splitlines()[1:]
    )
    data = sample_data("speech/apc")
    assert cli(*[data if word == "AUDIO" else word for word in use]).status == 0
    assert list((tmp_path / "features").rglob("*.npy"))
    train = [data if word == "DATA" else word for word in train]
    assert cli(*train, "--size", "tiny", "train.steps=1").status == 0
    assert dalsegno.load("RUN").provenance.config["task"]["frames_ahead"] == 3


def test_the_commands_of_the_manual_work(cli, checkpoint, sample_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint().rename("states-1000000.ckpt")
    (tmp_path / "audio").symlink_to(sample_data("speech/apc"))
    assert [cli(*command).status for command in commands("importing.md")] == [0, 0, 0]


def test_the_folder_says_where_it_came_from(cli, checkpoint, tmp_path):
    file = checkpoint()
    result = cli("import", file, "--out", tmp_path / "model", "--json").json
    assert (result["format"], result["kind"]) == ("s3prl", "speech/encoder")
    card = (tmp_path / "model" / "README.md").read_text()
    assert f"imported from `states-100.ckpt` (SHA-256 `{digest_file(file)}`)" in card
    assert "trained with" not in card
    assert str(tmp_path) not in (tmp_path / "model" / "config.json").read_text()


@pytest.mark.parametrize(
    ("changes", "lines"),
    [
        (
            {"postnet.bias": None, "rnn_layers.1.bias_hh_l0": None, "prenet.bias": torch.ones(3)},
            ["missing: postnet.bias", "missing: rnn_layers.1.bias_hh_l0", "extra: prenet.bias"],
        ),
        (
            {"postnet.weight": torch.ones(16, 40)},
            ["misshapen: postnet.weight is (16, 40), where the model has (40, 16)"],
        ),
        (
            {"postnet.bias": torch.full((40,), torch.nan)},
            ["postnet.bias holds values that are not"],
        ),
        ({f"more.{at}": torch.ones(1) for at in range(25)}, ["more.19\n  and 5 more extra"]),
    ],
)
def test_tensors_that_do_not_fit_are_named(cli, checkpoint, tmp_path, changes, lines):
    result = cli("import", checkpoint(changes), "--out", tmp_path / "model")
    assert result.status == 2
    assert [line for line in lines if line not in result.err] == []
    assert not (tmp_path / "model").exists()


def test_nothing_is_overwritten(cli, checkpoint, tmp_path):
    file = checkpoint()
    result = cli("import", file, "--out", tmp_path)
    assert (result.status, list(tmp_path.iterdir())) == (2, [file])


def test_an_option_of_another_tool_is_not_ignored(cli, checkpoint, tmp_path):
    result = cli("import", checkpoint(), "--out", tmp_path / "model", "--tokenizer", "bpe.txt")
    assert result.status == 2
    assert "no use for --tokenizer" in result.err


def test_another_model_is_told_what_can_be_imported(cli, tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "linear.pt")
    result = cli("import", tmp_path / "linear.pt", "--out", tmp_path / "model")
    assert result.status == 2
    assert "its first keys are weight, bias" in result.err
    assert "Graphcore's dalle_N.pt" in result.err
