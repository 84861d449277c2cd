"""Fine-tuning with `checkpoint.export=if_better`, as the command that `import` prints does."""

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.engine.validate.intervals import estimate, recomputed_estimate

QUICK = {"checkpoint.export": "if_better", "validate.samples_every": None, "checkpoint.every": 1}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["segmentation", "vad", "embedding"])
def test_with_no_clear_gain_the_starting_weights_stay(preset, tiny_run, sample_data, tmp_path):
    name = f"diarization/{preset}"
    overrides = {**QUICK, "train.steps": 4, "optim.model.lr": 1e-7, "train.freeze": ["encoder"]}
    places = {"data": sample_data(name), "out": tmp_path, "from_model": tiny_run(name)}
    assert dalsegno.train(name, size="tiny", overrides=overrides, **places)["exported_step"] == 0
    weights = (dalsegno.load(each).state_dict() for each in (tmp_path, tiny_run(name)))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "monitor"), [("segmentation", "chunk_der"), ("vad", "auroc")])
def test_a_clear_gain_over_recordings_is_kept(preset, monitor, sample_data, cli, tmp_path):
    name, talks = f"diarization/{preset}", tmp_path / "talks"
    for split, voices in [("train", "train"), ("dev", "test")]:
        options = ["--split", voices, "--count", 8, "--seconds", 8, "--out", talks / split]
        cli("diarization", "simulate", sample_data("diarization/embedding"), *options)
    options = {"size": "tiny", "data": talks}
    dalsegno.train(name, out=tmp_path / "start", overrides={"train.steps": 0}, **options)
    overrides = {**QUICK, "checkpoint.every": None, "train.steps": 40}
    status = dalsegno.train(
        name, out=tmp_path / "run", from_model=tmp_path / "start", overrides=overrides, **options
    )
    change = status["changes"][monitor]
    assert (status["exported_step"], change["unit"], change["units"]) == (40, "recording", 8)


def test_a_score_that_is_computed_again_gets_the_jackknife_of_a_mean():
    values, names = np.random.default_rng(0).random(9), list("aabbbcdde")
    again = recomputed_estimate(
        lambda kept: values[kept].mean(), names, unit="speaker", better="min"
    )
    direct = estimate(values, np.ones(9), names)
    assert again.without_each == pytest.approx(direct.without_each)
    assert again.effective_groups == pytest.approx(direct.effective_groups)
