"""What every preset must do, at the tiny size, on its own generated data."""

import shutil
import signal
from functools import partial
from statistics import mean

import pytest
import torch

import dalsegno
from dalsegno.engine.building import parameter_names_by_group, rebuild_recipe
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from tests import processes
from tests.helpers import assert_same_result, interrupted_after, rows_with

ONE_OF_EACH_FAMILY = ["speech/ctc", "codec/dac", "diarization/segmentation"]
ONE_OF_EACH_FAMILY += ["image/dalle", "motion/actor"]
NAMES = dalsegno.presets()["presets"]
PRESETS = [
    pytest.param(
        name,
        marks=[
            pytest.mark.xdist_group(name),
            *[pytest.mark.slow] * (name not in ONE_OF_EACH_FAMILY),
        ],
    )
    for name in NAMES
]

# Rows span the interruption, so that the checkpoint must hold a partial mean.
SETTINGS = {"log.every": 2, "checkpoint.keep": 1000, "log.level": "warning"}
# Validation takes these on crops, and `evaluate` does not.
SCORED_ON_WHOLE_RECORDINGS = {"codebook_usage", "codebook_perplexity", "eer"}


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


def assert_every_optimizer_moved_its_weights(run):
    folder = RunFolder(run)
    record = folder.read_record()
    first = Checkpoint.open(folder.checkpoint_path(0)).tensors("weights")
    last = folder.newest_checkpoint().tensors("weights")
    recipe = rebuild_recipe(record.config, record.facts, trust_code=False)
    for group, names in parameter_names_by_group(recipe).items():
        moved = [name for name in names if not torch.equal(first[name], last[name])]
        assert len(moved) > len(names) / 2, group


def test_every_optimizer_moves_its_weights(unbroken):
    assert_every_optimizer_moved_its_weights(unbroken)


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


@pytest.mark.parametrize(
    "preset", [each for each in PRESETS if each.values[0] in ONE_OF_EACH_FAMILY], indirect=True
)
def test_a_killed_run_ends_the_same(preset, unbroken, sample_data, tmp_path):
    total = RunFolder(unbroken).read_record().timeline.total_steps
    job = {"target": preset, "size": "tiny", "data": sample_data(preset), "out": tmp_path}
    job["overrides"] = {**SETTINGS, "checkpoint.every": 3}
    kill = partial(processes.signal_at_step, total // 2 // 3 * 3 + 3)  # two steps are lost
    assert processes.exit_statuses(processes.start(job, faults={0: kill})) == [-signal.SIGKILL]

    assert dalsegno.train(**job)["exact"] is True
    assert_same_result(tmp_path, unbroken)


def test_the_model_loads_with_no_data_and_no_run(unbroken, tmp_path):
    step = dalsegno.status(unbroken)["exported_step"]
    from_checkpoint = dalsegno.load(dalsegno.export(unbroken, out=tmp_path / "a", step=step))
    model = dalsegno.load(shutil.copytree(unbroken / "model", tmp_path / "b"))
    assert not model.training
    torch.testing.assert_close(model.state_dict(), from_checkpoint.state_dict(), rtol=0, atol=0)


def test_evaluate_repeats_the_validation_and_prefers_the_trained_model(
    preset, unbroken, sample_data, cli, tmp_path
):
    def scores(model, split):
        return cli(
            "evaluate", model, "--data", sample_data(preset), "--split", split, "--json"
        ).json

    metrics = dalsegno.status(unbroken)["exported_metrics"]
    logged = {name: metrics[name] for name in metrics.keys() - SCORED_ON_WHOLE_RECORDINGS}
    again = scores(unbroken / "model", "val")
    assert {name: again[name] for name in logged} == pytest.approx(logged, rel=1e-3, abs=1e-5)

    last = dalsegno.status(unbroken)["step"]
    untrained, trained = (
        scores(dalsegno.export(unbroken, out=tmp_path / str(step), step=step), "train")
        for step in (0, last)
    )
    error = "loss" if "loss" in trained else "eer"
    assert trained[error] < untrained[error]


def test_check_accepts_the_sample_data_in_bf16(preset, sample_data, cli):
    arguments = ["--size", "tiny", "--data", sample_data(preset), "train.precision=bf16"]
    result = cli("check", preset, *arguments, "--json").json
    assert result["problems"] == []
    assert result["parameters"] > 0


def needs_no_download(preset):
    config = dalsegno.presets(preset, size="small")
    return not (config["start_from"] or (config.get("teacher") or {}).get("name"))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if needs_no_download(name)])
def test_the_small_size_trains_too(name, sample_data, tiny_run, tmp_path):
    """It often has other networks than the tiny one. The families' tests pin the full size."""
    short = {"train.steps": 3, "train.batch_size": 2, "train.micro_batch_size": 2}
    short |= {"validate.max_examples": 2, "validate.samples_every": None, "data.workers": 0}
    config = dalsegno.presets(name, size="small")
    if "discriminator" in config:
        short["discriminator.start"] = 0
    if "vqgan" in config:
        short["vqgan.path"] = str(tiny_run("image/vqgan"))
    data = sample_data(name)
    dalsegno.train(name, size="small", data=data, out=tmp_path, overrides={**SETTINGS, **short})
    assert_every_optimizer_moved_its_weights(tmp_path)
