"""Every family keeps the data layer's promises."""

import shutil

import pytest

import dalsegno
from dalsegno.data.stores import DataUnavailable
from dalsegno.engine.steps.learner import Learner
from dalsegno.runs.status import read_rows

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


@pytest.mark.parametrize("preset", ONE_OF_EACH)
def test_a_mix_is_scored_for_each_corpus(tmp_path, preset):
    shutil.copytree(dalsegno.sample_data(preset, out=tmp_path / "a"), tmp_path / "b")
    mix = [{"path": tmp_path / "a", "weight": 3}, {"path": tmp_path / "b"}]
    metrics = train(preset, tmp_path / "run", {"data.mix": mix})["metrics"]
    low, high = sorted([metrics["a/loss"], metrics["b/loss"]])
    assert low - 1e-4 <= metrics["loss"] <= high + 1e-4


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
