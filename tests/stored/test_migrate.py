"""The kinds of step, tried on stored files that are made to look older than they are."""

import json
import shutil
from pathlib import Path

import pytest

import dalsegno
from dalsegno.config.schema import RunConfig
from dalsegno.engine.prepare import job
from dalsegno.engine.prepare.continuity import continued_timeline, rescaled_timeline
from dalsegno.errors import InputError
from dalsegno.runs import migrate
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.migrate import ModelStep, RunStep
from dalsegno.runs.record import Timeline
from tests.helpers import assert_same_result
from tests.stored import release

STORED = Path(__file__).parent / "release-0.2"
SPEECH = release.training("release-0.2", "speech")


@pytest.fixture
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def _add_step(monkeypatch, step):
    monkeypatch.setitem(migrate._STEPS, 1, [*migrate._STEPS[1], step])


def test_keys_are_renamed_removed_and_added(monkeypatch):
    keys = {"renamed_keys": {"a.b": "c.d", "no.such": "e"}, "removed_keys": ["f"]}
    _add_step(monkeypatch, RunStep("x/*", **keys, new_keys={"a.g": 5, "a.h": 5, "off.i": 5}))
    old = {"recipe": "x/y", "a": {"b": 1, "h": 2}, "f": 3, "off": None}
    new = migrate.migrate_config(old, 1)
    assert [new.get(key) for key in ("a", "c", "e", "f", "off")] == [
        *({"g": 5, "h": 2}, {"d": 1}, None, None, None)
    ]
    assert migrate.migrate_config(old, migrate.FORMAT_VERSION) == old
    assert migrate.migrate_config(old | {"recipe": "z/y"}, 1)["f"] == 3


def test_moments_follow_their_weights(monkeypatch):
    path = STORED / "runs/speech/checkpoints/step-000000004"
    before = {part: set(Checkpoint.open(path).tensors(part)) for part in ("weights", "training")}
    renamed = {r"^model\.": "model.inner.", r"\.bias$": None}
    _add_step(monkeypatch, RunStep("speech/masked", renamed_weights=renamed))
    _add_step(monkeypatch, ModelStep("*", renamed_weights={".+": None}))
    for part, names in before.items():
        expected = {name.replace("model.", "model.inner.") for name in names if ".bias" not in name}
        assert set(Checkpoint.open(path).tensors(part)) == expected != names


@pytest.mark.usefixtures("_in_a_copy")
def test_data_that_is_read_differently_is_announced_and_recorded_once(caplog):
    record = json.loads(Path("runs/speech/run.json").read_text())
    record["data"]["val"]["fingerprint"] = "as the release spelt it"
    Path("runs/speech/run.json").write_text(json.dumps(record))
    assert release.command(SPEECH) == 0
    (amendment,) = dalsegno.status("runs/speech")["amendments"]
    assert "the val data" in amendment["changes"]
    assert "may have been trained on" in Path("runs/speech/train.log").read_text()

    for path in Path("data/voices").glob("*/0.flac"):
        path.unlink()
    with pytest.raises(InputError, match="would change the run"):
        dalsegno.train(out="runs/speech", overrides=["train.steps=12"])


@pytest.mark.usefixtures("_in_a_copy")
def test_a_key_that_was_typed_is_still_compared(cli):
    result = cli(*SPEECH.replace("data.crop_seconds=0.4", "").split())
    assert "data.crop_seconds: 0.4 ->" in result.err


@pytest.mark.usefixtures("_in_a_copy")
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_better_default_changes_no_run(monkeypatch, is_stored):
    if not is_stored:
        shutil.rmtree("runs/speech")
        with release.stopping():
            release.command(SPEECH)
    shutil.copytree("runs/speech", "runs/before")
    assert release.command(SPEECH.replace("runs/speech", "runs/before")) == 0

    build = job.build_config
    improved = job.Layer({"train": {"seed": 77}, "optim": {"model": {"eps": 0.5}}})
    monkeypatch.setattr(job, "build_config", lambda cls, layers: build(cls, [improved, *layers]))
    assert job.resolve_settings("speech/tera").config.train.seed == 77
    assert release.command(SPEECH) == 0
    assert RunFolder(Path("runs/speech")).read_record().config["train"]["seed"] != 77
    assert_same_result(Path("runs/speech"), Path("runs/before"))


def test_other_batches_keep_the_place_in_the_epoch():
    config = RunConfig(recipe="any", train={"epochs": 1})
    before = Timeline(steps_per_epoch=100, total_steps=100, horizon=100)
    timeline = rescaled_timeline(config, before, 50, step=20)
    assert (timeline.locate(20), timeline.total_steps, timeline.horizon) == ((0, 10), 60, 60)
    assert continued_timeline(config, timeline, 50, 20, restarts_epoch=False) == (timeline, {})
