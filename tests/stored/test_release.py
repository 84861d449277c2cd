"""What each release stored opens whole: its runs finish, and its models give what they gave.

Each release wrote its own folder, as `write_release.py` does. Never regenerate one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.torch

import dalsegno
from dalsegno.engine.steps.learner import Learner
from tests.stored import release

STORED = Path(__file__).parent
FIRST, LATEST = "release-0.2", "release-23ab811"
RUNS = [(version, name) for version, runs in release.RUNS.items() for name in runs]
MODELS = [*RUNS, (LATEST, "pipeline-own"), (LATEST, "pipeline-public")]


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """`enter(version)` goes into a copy of that release's folder, and gives what it expects."""

    def enter(version):
        shutil.copytree(STORED / FIRST / "data", tmp_path / "stored/data")
        monkeypatch.chdir(
            shutil.copytree(STORED / version, tmp_path / "stored", dirs_exist_ok=True)
        )
        return json.loads(Path("expected.json").read_text())

    return enter


@pytest.fixture
def first_state(monkeypatch):
    """Is filled with all weights and moments as they are before the first step that is taken."""
    found, update = [], Learner.update

    def recording_update(self, micro_batches, progress):
        if not found:
            moments = [each for group in self._groups.values() for each in group.state().values()]
            found.extend(map(_content, [*self.recipe.state_dict().values(), *moments]))
        return update(self, micro_batches, progress)

    monkeypatch.setattr(Learner, "update", recording_update)
    return found


def _content(tensor):
    return tensor.detach().double().numpy().tobytes()


def _stored_state(run):
    """By content, as names may have been migrated."""
    (checkpoint,) = (run / "checkpoints").glob("step-*")
    weights = safetensors.torch.load_file(checkpoint / "weights.safetensors")
    training = safetensors.torch.load_file(checkpoint / "training.safetensors")
    moments = {name: each for name, each in training.items() if name.startswith("optimizer/")}
    assert weights
    assert moments
    return {name: _content(each) for name, each in (weights | moments).items()}


def _assert_finishes(run, train, first_state):
    before, stored = release.losses(run), _stored_state(run)
    assert dalsegno.status(run)["step"] == len(before) == release.STOPPED_AT
    assert train() == 0

    assert [name for name, content in stored.items() if content not in first_state] == []
    status, losses = dalsegno.status(run), release.losses(run)
    assert status["finished"]
    assert status["step"] == len(losses) > release.STOPPED_AT
    assert losses[: release.STOPPED_AT] == before
    assert np.isfinite(losses).all()
    assert [each["step"] for each in status["amendments"]] in ([], [release.STOPPED_AT])


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_the_same_command_continues_the_run(enter, first_state, version, name):
    enter(version)
    if name == "segmentation-ssl":  # the place of its encoder's start may not change
        record = Path("runs", name, "run.json")
        record.write_text(record.read_text().replace("/stored", str(Path.cwd())))
    line = release.training(version, name)
    _assert_finishes(Path("runs", name), lambda: release.command(line), first_state)


@pytest.mark.parametrize(("name", "data"), [("actor", "motions"), ("amphion", "voices")])
def test_a_run_of_another_launchers_command_continues(enter, first_state, name, data):
    enter(FIRST)
    line = f"train --out runs/{name} --data data/{data}"
    _assert_finishes(Path("runs", name), lambda: release.command(line), first_state)


def test_the_same_script_continues_its_fit(enter):
    expected = enter(LATEST)["fit"]["losses"]
    release.fit()
    assert dalsegno.status("runs/fit")["amendments"] == []
    # Another processor rounds differently.
    np.testing.assert_allclose(release.losses(Path("runs/fit")), expected, rtol=1e-4)


def test_the_same_command_continues_the_sweep(enter, first_state):
    pytest.importorskip("optuna")
    enter(FIRST)
    _assert_finishes(Path("sweep/trial-0001"), lambda: release.command(release.SWEEP), first_state)


def test_a_finished_run_stays_as_it_is(enter):
    enter(LATEST)
    files = [Path("finished/run.json"), Path("finished/model/model.safetensors")]
    before = [path.read_bytes() for path in files]
    assert release.command(release.FINISHED) == 0
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_the_model_gives_what_it_gave(enter, version, name):
    expected = np.array(enter(version)[name]["output"])
    assert expected.std() > 1e-3
    np.testing.assert_allclose(release.model_output(name), expected, rtol=1e-3, atol=5e-3)


@pytest.mark.parametrize("name", ["ctc", "whisper-lora", "classify", "distiller", "mimi"])
def test_a_checkpoint_gives_what_its_model_gave(enter, name):
    expected = enter(LATEST)[name]["output"]
    np.testing.assert_allclose(release.model_output(name, "runs"), expected, rtol=1e-3, atol=5e-3)


def test_a_model_is_not_scored_on_what_it_was_trained_on(enter):
    enter(FIRST)
    assert dalsegno.evaluate("models/speech", data="data/voices")["split"] == "val"


def test_a_pipeline_keeps_its_thresholds(enter):
    enter(LATEST)
    stored = json.loads(Path("models/pipeline-own/config.json").read_text())["config"]["thresholds"]
    thresholds = dalsegno.load("models/pipeline-own").config.thresholds.model_dump()
    assert stored.items() <= thresholds.items()


def test_a_token_table_is_continued(enter):
    enter(LATEST)
    whole = Path("tokens.parquet").read_bytes()
    for out in ("tokens.parquet", "half-tokens"):
        assert release.command(release.TOKENS.format(out=out)) == 0
    assert Path("tokens.parquet").read_bytes() == whole
    names = [pq.read_table(out)["name"].to_pylist() for out in ("tokens.parquet", "half-tokens")]
    assert sorted(names[0]) == sorted(names[1])


def test_a_code_file_is_decoded(enter):
    enter(LATEST)
    assert release.command("codec decode models/mimi 0.dsc --out 0.wav") == 0
