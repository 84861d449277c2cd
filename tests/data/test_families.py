"""Every family keeps the data layer's promises."""

import csv
import shutil

import pytest

import dalsegno
from dalsegno.engine.steps.learner import Learner
from dalsegno.runs.status import read_rows
from dalsegno.stores import DataUnavailable

pytestmark = pytest.mark.slow

AUDIO_PRESETS = [
    *("speech/tera", "speech/ctc", "speech/classify", "speech/hubert"),
    *("codec/dac", "codec/vqvae", "diarization/vad", "diarization/embedding"),
]
ONE_OF_EACH = ["speech/tera", "codec/vqvae", "diarization/vad", "image/dalle", "motion/actor"]
SHORT = {"train.steps": 1, "log.every": 1, "validate.samples_every": None}


def train(preset, out, keys):
    overrides = SHORT | {"validate.max_examples": 4} | keys
    return dalsegno.train(preset, size="tiny", out=out, overrides=overrides)


def first_loss(run):
    return next(row["loss"] for row in read_rows(run / "metrics.jsonl") if "loss" in row)


def items_under(folder):
    suffixes = (".wav", ".flac", ".png", ".bvh")
    return [path for path in sorted(folder.rglob("*")) if path.suffix in suffixes]


def halves(folder, *targets):
    """Two corpora that share no file. Each item keeps its sidecars."""
    for number, item in enumerate(items_under(folder)):
        for path in item.parent.glob(f"{item.stem}.*"):
            target = targets[number % 2] / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)


@pytest.mark.parametrize("preset", ONE_OF_EACH)
def test_a_mix_is_scored_for_each_corpus(tmp_path, preset):
    halves(dalsegno.sample_data(preset, out=tmp_path / "all"), tmp_path / "a", tmp_path / "b")
    mix = [{"path": tmp_path / "a", "weight": 3}, {"path": tmp_path / "b"}]
    metrics = train(preset, tmp_path / "run", {"data.mix": mix})["metrics"]
    low, high = sorted([metrics["a/loss"], metrics["b/loss"]])
    assert low < metrics["loss"] < high


def manifest_of(preset, path, keys):
    assert dalsegno.check(preset, size="tiny", overrides=keys, manifest=path)["ready"]
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    "preset", [*ONE_OF_EACH, "speech/ctc", "speech/classify", "diarization/embedding"]
)
def test_the_manifest_has_no_copy_of_a_held_out_file_and_reads_back(tmp_path, preset):
    data = dalsegno.sample_data(preset, out=tmp_path / "data")
    rows = manifest_of(preset, tmp_path / "first.csv", {"data.path": data})
    assert {row["split"] for row in rows} >= {"train", "val"}
    again = manifest_of(preset, tmp_path / "again.csv", {"data.path": tmp_path / "first.csv"})
    assert sorted(map(str, again)) == sorted(map(str, rows))

    held, trained = (next(r["path"] for r in rows if r["split"] == s) for s in ("val", "train"))
    shutil.copy(held, trained)
    after = manifest_of(preset, tmp_path / "after.csv", {"data.path": data})
    assert {row["path"] for row in after} == {row["path"] for row in rows} - {trained}


@pytest.mark.parametrize("preset", ONE_OF_EACH)
def test_a_changed_file_stops_the_run_with_a_checkpoint(tmp_path, monkeypatch, preset):
    data, update = dalsegno.sample_data(preset, out=tmp_path / "data"), Learner.update

    def change_and_update(self, micro_batches, progress):
        for path in items_under(data) if progress.step == 1 else ():
            path.write_bytes(path.read_bytes() + b"\n")
        return update(self, micro_batches, progress)

    monkeypatch.setattr(Learner, "update", change_and_update)
    with pytest.raises(DataUnavailable, match=rf"{data}/.*has changed"):
        train(
            preset, tmp_path / "run", {"data.path": data, "train.steps": 5, "data.skip_bad": True}
        )
    assert (tmp_path / "run" / "checkpoints" / "step-000000002").is_dir()


@pytest.mark.parametrize("preset", AUDIO_PRESETS)
def test_transforms_change_a_step_and_an_audio_root_does_not(tmp_path, preset):
    data = dalsegno.sample_data(preset, out=tmp_path / "data")
    if not list(data.rglob("*.csv")) and preset != "diarization/vad":
        rows = [f"{path.relative_to(data)},{path.parent.name}" for path in items_under(data)]
        data = tmp_path / "data" / "all.csv"
        data.write_text("\n".join(["path,speaker", *rows]))
    noise = [{"name": "coloured_noise", "probability": 1, "snr_decibels": 0}]
    train(preset, tmp_path / "plain", {"data.path": data, "augment.transforms": []})
    train(preset, tmp_path / "noisy", {"data.path": data, "augment.transforms": noise})
    assert first_loss(tmp_path / "noisy") != first_loss(tmp_path / "plain")

    for path in items_under(tmp_path / "data"):
        moved = tmp_path / "elsewhere" / path.relative_to(tmp_path / "data")
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    keys = {"data.path": data, "data.audio_root": tmp_path / "elsewhere", "augment.transforms": []}
    train(preset, tmp_path / "rooted", keys)
    assert first_loss(tmp_path / "rooted") == first_loss(tmp_path / "plain")
