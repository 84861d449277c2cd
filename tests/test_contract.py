"""What every preset must do, at the tiny size, on its own generated data."""

import math
import shutil
from statistics import mean

import pytest
import torch

import dalsegno
from dalsegno.engine.building import parameter_names_by_group, rebuild_recipe
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from tests.helpers import assert_same_result, interrupted_after, rows_with

PRESETS = [
    pytest.param(name, marks=pytest.mark.xdist_group(name))
    for name in dalsegno.presets()["presets"]
]

# Rows span the interruption, so that the checkpoint must hold a partial mean.
SETTINGS = {"log.every": 2, "checkpoint.keep": 1000, "log.level": "warning"}


@pytest.fixture(scope="module", params=PRESETS)
def preset(request):
    return request.param


@pytest.fixture(scope="module")
def unbroken(preset, sample_data, tmp_path_factory):
    """A finished run whose data is gone."""
    folder = tmp_path_factory.mktemp("contract")
    data = shutil.copytree(sample_data(preset), folder / "data")
    dalsegno.train(preset, size="tiny", data=data, out=folder / "run", overrides=SETTINGS)
    shutil.rmtree(data)
    return folder / "run"


def test_every_optimizer_moves_its_weights(unbroken):
    folder = RunFolder(unbroken)
    record = folder.read_record()
    first = Checkpoint.open(folder.checkpoint_path(0)).tensors("weights")
    last = folder.newest_checkpoint().tensors("weights")
    recipe = rebuild_recipe(record.config, record.facts, trust_code=False)
    for group, names in parameter_names_by_group(recipe).items():
        moved = [name for name in names if not torch.equal(first[name], last[name])]
        assert len(moved) > len(names) / 2, group


def test_the_loss_falls(unbroken):
    losses = [row["loss"] for row in rows_with(unbroken, "loss")]
    third = len(losses) // 3
    assert mean(losses[-third:]) < mean(losses[:third])
    assert not rows_with(unbroken, "skipped")


def test_an_interrupted_run_ends_the_same_with_more_workers(
    preset, unbroken, sample_data, tmp_path
):
    timeline = RunFolder(unbroken).read_record().timeline
    odd_steps = range(timeline.total_steps // 4 | 1, timeline.total_steps, 2)
    mid_epoch = next(step for step in odd_steps if timeline.locate(step)[1] > 0)
    with interrupted_after(mid_epoch):
        data = sample_data(preset)
        dalsegno.train(preset, size="tiny", data=data, out=tmp_path, overrides=SETTINGS)
    assert dalsegno.status(tmp_path)["step"] == mid_epoch

    assert dalsegno.train(out=tmp_path, overrides={"data.workers": 2})["exact"] is True
    assert_same_result(tmp_path, unbroken)


def test_the_model_loads_with_no_data_and_no_run(unbroken, tmp_path):
    step = dalsegno.status(unbroken)["exported_step"]
    from_checkpoint = dalsegno.load(dalsegno.export(unbroken, out=tmp_path / "a", step=step))
    model = dalsegno.load(shutil.copytree(unbroken / "model", tmp_path / "b"))
    assert not model.training
    torch.testing.assert_close(model.state_dict(), from_checkpoint.state_dict(), rtol=0, atol=0)


def test_evaluate_gives_finite_numbers(preset, unbroken, sample_data, cli):
    result = cli("evaluate", unbroken / "model", "--data", sample_data(preset), "--json").json
    numbers = [value for value in result.values() if isinstance(value, float)]
    assert numbers
    assert all(math.isfinite(number) for number in numbers)


def test_check_accepts_the_sample_data_in_bf16(preset, sample_data, cli):
    arguments = ["--size", "tiny", "--data", sample_data(preset), "train.precision=bf16"]
    result = cli("check", preset, *arguments, "--json").json
    assert result["problems"] == []
    assert result["parameters"] > 0


@pytest.mark.parametrize("size", ["full", "small"])
def test_the_other_sizes_are_valid(preset, size):
    assert dalsegno.presets(preset, size=size)["size"] == size
