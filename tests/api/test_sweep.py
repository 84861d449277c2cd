import shutil
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dalsegno
from dalsegno import InputError
from dalsegno.api.search_space import Range, parse_space
from dalsegno.config.yaml_files import dump_yaml
from tests import processes
from tests.helpers import assert_same_result, interrupted_after, rows_with, snapshot
from tests.recipes import REGRESSION

RANGES = ["optim.model.lr=1e-4..1e-1:log", "model.width=2..8", "optim.model.name=adam,lion"]


def sweep(out, *overrides, **options):
    return dalsegno.sweep(REGRESSION, out=out, overrides=overrides, **options)


def table(result):
    return [{**trial, "run": None} for trial in result["trials"]]


def test_the_grammar():
    fixed, space = parse_space(
        ["a=1,2", "b=[1, 2],[3]", "c=1..4", "d=1e-4..0.1:log", "e=[1,2]", r"f=x\,y", "g=../data"]
    )
    assert fixed == ["e=[1,2]", "f=x,y", "g=../data"]
    assert space == {
        "a": ["1", "2"],
        "b": ["[1, 2]", "[3]"],
        "c": Range(1, 4, is_log=False, is_whole=True),
        "d": Range(1e-4, 0.1, is_log=True, is_whole=False),
    }


@given(st.lists(st.text("0123456789.,e-:log[]{}\\=k", max_size=16), max_size=3))
def test_any_settings_give_a_space_or_our_error(settings):
    try:
        fixed, space = parse_space(settings)
    except InputError:
        return
    assert 0 < len(space) <= len(settings) - len(fixed)


def test_a_grid_is_ranked_and_its_best_config_reproduces_the_best_run(tmp_path, cli):
    config = tmp_path / "config.yaml"
    config.write_text(dump_yaml(REGRESSION))
    grid = ["optim.model.lr=1e-5,0.05", "train.seed=0,1", "--no-pruning"]
    result = cli("sweep", config, "--out", tmp_path / "sweep", *grid, "--json").json
    tried = [tuple(trial["settings"].values()) for trial in result["trials"]]
    assert sorted(tried) == [("0.05", "0"), ("0.05", "1"), ("1e-5", "0"), ("1e-5", "1")]
    assert [lr for lr, _ in tried[:2]] == ["0.05", "0.05"]

    best = tmp_path / "sweep" / f"trial-{result['best']['trial']:04d}"
    assert result["best"]["score"] == min(row["val/loss"] for row in rows_with(best, "val/loss"))
    dalsegno.train(result["best_config"], out=tmp_path / "again")
    assert_same_result(tmp_path / "again", best)
    printed = cli("sweep", config, "--out", tmp_path / "sweep", *grid).out
    assert printed.split()[:5] == ["trial", "loss", "state", "optim.model.lr", "train.seed"]


@pytest.mark.slow
def test_trials_behind_the_others_are_pruned_and_diverged_ones_fail(tmp_path):
    rates = "optim.model.lr=0.05,0.04,0.03,1e-6,1e30"
    result = sweep(tmp_path, rates, "train.max_skipped=2")
    states = {trial["trial"]: trial["state"] for trial in result["trials"]}
    assert [states[number] for number in range(5)] == ["finished"] * 3 + ["pruned", "failed"]
    assert dalsegno.status(tmp_path / "trial-0003")["step"] == 4


@pytest.mark.slow
def test_a_killed_and_moved_sweep_continues_its_unfinished_trial(tmp_path):
    expected = sweep(tmp_path / "unbroken", *RANGES, trials=8)
    killed = partial(sweep, tmp_path / "killed", *RANGES, trials=8)
    faults = {0: partial(processes.signal_at_step, 19)}
    assert processes.exit_statuses(processes.start(killed, faults=faults)) == [-9]
    assert not dalsegno.status(tmp_path / "killed" / "trial-0001")["finished"]
    with (tmp_path / "killed" / "study.jsonl").open("a") as journal:
        journal.write('{"op_code": 5, "torn')

    moved = shutil.move(tmp_path / "killed", tmp_path / "moved")
    with interrupted_after(12):
        sweep(moved, *RANGES, trials=8)
    assert table(sweep(moved, *RANGES, trials=8)) == table(expected)
    assert_same_result(moved / "trial-0001", tmp_path / "unbroken" / "trial-0001")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optim.model.lr=0.1,-1"], "optim.model.lr is -1"),
        (["optim.model.rate=0.1,0.2"], "unknown key"),
        (["optim.model.lr=0..1:log"], "not a usable range"),
        (["optim.model.lr=0.1"], "no setting varies"),
    ],
)
def test_mistakes_are_refused_before_any_trial(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        sweep(tmp_path / "sweep", *overrides)
    assert not (tmp_path / "sweep").exists()


@pytest.mark.slow
def test_a_sweep_may_grow_but_not_change(tmp_path):
    sweep(tmp_path, *RANGES, trials=1)
    before = snapshot(tmp_path)
    for changed in ([*RANGES, "train.steps=5"], RANGES[:2]):
        with pytest.raises(InputError, match="would change the sweep"):
            sweep(tmp_path, *changed, trials=2)
    assert snapshot(tmp_path) == before
    assert len(sweep(tmp_path, *RANGES, trials=2)["trials"]) == 2
