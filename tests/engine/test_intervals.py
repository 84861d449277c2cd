"""Intervals of scores and of paired changes."""

import numpy as np
import pytest
from scipy import stats

import dalsegno
from dalsegno.engine.contract.source import ExampleInfo
from dalsegno.engine.validate.intervals import (
    estimate,
    independent_units,
    interval,
    paired_change,
)
from tests.helpers import interrupted_after


def mean_of(values, names=None, **options):
    names = names or [str(number) for number in range(len(values))]
    return estimate(values, np.ones(len(values)), names, **options)


@pytest.mark.parametrize("count", [2, 5, 40])
def test_plain_means_get_students_intervals(count):
    before, after = np.random.default_rng(count).normal(size=(2, count))
    change = paired_change(mean_of(before), mean_of(after))
    assert change.interval == pytest.approx(stats.ttest_rel(after, before).confidence_interval())
    expected = stats.ttest_1samp(after - 9, 0).confidence_interval()
    assert interval(mean_of(after - 9)) == pytest.approx(expected)


@pytest.mark.parametrize("speakers", [5, 30, 400])
def test_equal_models_differ_clearly_one_time_in_twenty(speakers):
    """Each model suits some speakers better, and speakers say very unequal amounts."""
    rng, clear = np.random.default_rng(speakers), 0
    for _ in range(400):
        whose = np.repeat(np.arange(speakers), rng.geometric(0.3, speakers))
        words = rng.integers(1, 20, len(whose))
        errors = rng.binomial(words, rng.beta(2, 6, (2, speakers))[:, whose])
        before, after = (estimate(each, words, whose.tolist()) for each in errors)
        clear += paired_change(before, after).verdict != "no clear change"
    assert 0.005 < clear / 400 < 0.08


def test_the_verdict_follows_the_better_direction():
    low, high = np.arange(8.0), np.arange(8.0) * 1.1 + 1
    assert paired_change(mean_of(high), mean_of(low)).verdict == "better"
    assert paired_change(mean_of(high), mean_of(low, better="max")).verdict == "worse"
    assert paired_change(mean_of(low), mean_of(low)).verdict == "no clear change"


def test_many_clips_of_one_recording_or_three_that_agree_prove_nothing():
    one = paired_change(*(mean_of(np.arange(50.0) * k, ["talk"] * 50) for k in (2, 1)))
    three = paired_change(mean_of([1, 1, 1]), mean_of([0, 0, 0]))
    for change in (one, three):
        assert (change.interval, change.verdict) == (None, "no clear change")
    assert "too little to tell from 1 recording" in one.summary


def test_units_are_speakers_where_there_are_enough():
    def unit(speakers):
        return independent_units(
            [ExampleInfo("", f"{n}.wav", f"s{n % speakers}") for n in range(9)]
        )

    assert unit(5) == ("speaker", [f"s{n % 5}" for n in range(9)])
    assert unit(4) == ("recording", [f"{n}.wav" for n in range(9)])


def test_any_fine_tuning_gets_a_paired_change_that_survives_a_kill(train):
    start = train("start", "train.steps=0")
    keys = ["train.steps=60", "train.micro_batch_size=2", "validate.every=20"]
    options = {"from_model": start, "trust_code": True}
    with interrupted_after(25):
        train("killed", *keys, **options)
    killed, whole = (dalsegno.status(train(name, *keys, **options)) for name in ("killed", "whole"))
    assert killed["changes"] == whole["changes"]
    change = whole["changes"]["loss"]
    assert change["before"] == pytest.approx(whole["initial_metrics"]["loss"])
    assert change["after"] == pytest.approx(whole["exported_metrics"]["loss"])
    assert change["verdict"] == "better"
    result = dalsegno.evaluate(whole["run"], against=start, split="val", trust_code=True)
    assert result["loss_change_interval"] == pytest.approx(change["interval"])


def test_a_run_that_changes_nothing_says_so(train, cli):
    start = train("start")
    run = train(
        "run", "optim.model.lr=1e-30", "train.micro_batch_size=2", from_model=start, trust_code=True
    )
    assert "no clear change" in cli("train", "--out", run, "--trust-code").out
    assert "no clear change" in (run / "report.html").read_text()
