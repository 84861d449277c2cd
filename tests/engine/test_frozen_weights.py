"""Weights that do not train are stored once, here and in a mirror."""

import shutil
import subprocess

import pytest
import torch
from torch import nn

import dalsegno
from dalsegno import InputError
from dalsegno.engine.mirror.remote import Remote
from dalsegno.runs.folder import RunFolder
from tests.fitting.plain import Net, assert_resumes_exactly, fit
from tests.helpers import assert_same_result, checkpoint_weights, interrupted_after


class Adapted(Net):
    """A frozen base of 4 MB, with tied weights, under a small trained network."""

    def __init__(self):
        super().__init__()
        layers = [nn.Linear(4, 1024), nn.Linear(1024, 1024), nn.Linear(1024, 1024)]
        layers[2].weight = layers[1].weight
        self.base = nn.Sequential(*layers, nn.Linear(1024, 4)).requires_grad_(False)

    def prepare(self, x):
        return self.base(x)


def adapted():
    return {"model": Adapted(), "overrides": {"checkpoint.every": 2, "checkpoint.keep": 9}}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_all_checkpoints_together_are_little_more_than_the_model(tmp_path):
    _, given = assert_resumes_exactly(adapted, tmp_path)
    folder = RunFolder(tmp_path / "broken")
    assert len(folder.checkpoint_steps()) == 8
    assert size_of(folder.checkpoints) < 1.1 * sum(p.nbytes for p in given["model"].parameters())
    expected = {f"model.{name}": each for name, each in given["model"].state_dict().items()}
    torch.testing.assert_close(checkpoint_weights(folder.path, 12), expected, rtol=0, atol=0)
    if shutil.which("sha256sum"):
        command = ["sha256sum", "--quiet", "-c", "checksums.sha256"]
        subprocess.run(command, cwd=folder.checkpoint_path(12), check=True)


class Tamper:
    """Changes that leave a tensor's version, and the sum of its bits, as they were."""

    def on_step(self, model, step, values):
        if step == 2:
            model.base[0].bias.data[:2] *= -1
        if step == 5:
            model.base[1].weight.data.copy_(model.base[1].weight.flip(0))


def test_a_frozen_weight_that_is_changed_by_hand_is_saved(tmp_path):
    assert_resumes_exactly(lambda: {**adapted(), "callbacks": [Tamper()]}, tmp_path)


def test_the_file_goes_when_no_checkpoint_needs_it(tmp_path):
    class Release:
        def on_step(self, model, step, values):
            model.requires_grad_(True)

    keys = {"checkpoint.every": 1, "checkpoint.mirror": str(tmp_path / "store")}
    setup = {"model": Adapted(), "callbacks": [Release()], "overrides": keys, "val": None}
    fit(lambda: setup, tmp_path / "run", steps=3)
    assert not list(tmp_path.rglob("frozen-*"))


def test_a_mirror_gets_the_file_once_and_gives_it_back(tmp_path, monkeypatch):
    sent, upload = [], Remote.upload

    def noting(remote, name, chunks):
        sent.append(name)
        return upload(remote, name, chunks)

    monkeypatch.setattr(Remote, "upload", noting)
    keys = {"checkpoint.every": 2, "checkpoint.mirror": str(tmp_path / "store")}
    with interrupted_after(7):
        fit(adapted, tmp_path / "lost", overrides=keys)
    fit(adapted, tmp_path / "fresh", overrides=keys)
    fit(adapted, tmp_path / "whole")
    assert_same_result(tmp_path / "fresh", tmp_path / "whole")
    assert dalsegno.status(tmp_path / "fresh")["restarts"][0]["step"] == 7
    assert sum("frozen-" in name for name in sent) == 1

    (file,) = (tmp_path / "lost").rglob("frozen-*")
    file.write_bytes(b"rot")
    fit(adapted, tmp_path / "lost", overrides=keys)
    assert_same_result(tmp_path / "lost", tmp_path / "whole")


def test_a_checkpoint_that_is_copied_alone_says_what_it_lacks(tmp_path):
    fit(adapted, tmp_path / "run", steps=2)
    folder = RunFolder(tmp_path / "run")
    copy = shutil.copytree(folder.checkpoint_path(2), tmp_path / "copy")
    with pytest.raises(InputError, match=r"(?s)frozen-.*Copy it into the folder above"):
        dalsegno.load(copy)
    shutil.copy(next(folder.checkpoints.glob("frozen-*")), tmp_path)
    assert "base.2.weight" in dalsegno.load(copy).state_dict()
