import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

import dalsegno
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.codec.data.examples import UNLABELLED, DacBatch
from dalsegno.families.codec.evaluate.scores import intelligibility, score_conversions
from dalsegno.families.codec.models.tokenizer import Tokenizer
from dalsegno.families.codec.models.waveform import Reconstruction
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from tests.families.codec.builders import model_of, recipe_of, speech
from tests.helpers import assert_same_result, interrupted_after, rows_with

SHORT = {"train.steps": 4, "log.every": 1, "log.level": "warning", "validate.samples_every": None}


@pytest.fixture(scope="module")
def data(sample_data):
    return sample_data("codec/dac")


@pytest.fixture(scope="module")
def dac_run(data, tmp_path_factory):
    overrides = {"discriminator.start": 2, "validate.samples_every": 4, "checkpoint.keep": 9}
    return train("dac", data, tmp_path_factory.mktemp("dac"), overrides)


def train(preset, data, out, overrides=None, **options):
    settings = {**SHORT, **(overrides or {})}
    dalsegno.train(
        f"codec/{preset}", size="tiny", data=data, out=out, overrides=settings, **options
    )
    return out


def weights(run, step):
    return Checkpoint.open(RunFolder(run).checkpoint_path(step)).tensors("weights")


@pytest.mark.slow
def test_the_discriminator_joins_late_and_a_resume_crosses_its_start(dac_run, data, tmp_path):
    assert [row["step"] for row in rows_with(dac_run, "train/adversarial")] == [3, 4]
    with interrupted_after(1):
        train("dac", data, tmp_path, {"discriminator.start": 2})
    first, held = weights(dac_run, 0), weights(tmp_path, 1)
    assert all(torch.equal(first[name], held[name]) for name in held if "discriminators" in name)
    with interrupted_after(3):
        dalsegno.train(out=tmp_path)
    dalsegno.train(out=tmp_path)
    assert_same_result(tmp_path, dac_run)


def test_codebook_health_is_logged_and_audio_is_saved(dac_run):
    for prefix in ("train", "val"):
        row = rows_with(dac_run, f"{prefix}/codebook_usage")[-1]
        assert (
            0 < row[f"{prefix}/codebook_usage"] <= 1 <= row[f"{prefix}/codebook_perplexity"] <= 32
        )
    original, decoded = sorted((dac_run / "samples").rglob("*.wav"))[:2]
    assert "decoded" in decoded.name
    assert soundfile.info(original).frames == soundfile.info(decoded).frames > 4000


def test_fine_tuning_brings_the_discriminators_along(dac_run, data, tmp_path):
    train("dac", data, tmp_path, {"train.steps": 0, "train.seed": 1}, from_model=dac_run)
    assert any("discriminators" in name for name in weights(tmp_path, 0))
    expected = weights(dac_run, 4)
    held = {f"start.{name}": each for name, each in expected.items() if name.startswith("model.")}
    torch.testing.assert_close(weights(tmp_path, 0), expected | held, rtol=0, atol=0)


def test_the_spectral_losses_tell_level_from_phase():
    recipe = recipe_of("dac", overrides={"task.spectrum_weight": 1, "task.magnitude_weight": 1})
    noise = torch.from_numpy(keyed_rng(0).normal(0, 0.1, (1, 800))).float()

    def terms(decoded):
        result = Reconstruction(decoded, *torch.zeros(3))
        losses = recipe._reconstruction_terms(DacBatch([], noise, None, None), result)
        return float(losses["magnitude"].total), float(losses["spectrum"].total)

    assert terms(noise) == (0, 0)
    assert terms(10 * noise)[0] == pytest.approx(1, abs=0.01)
    assert terms(-noise)[0] == 0 < terms(-noise)[1]


def test_evaluate_at_a_lower_bitrate(dac_run, data):
    scores = dalsegno.evaluate(dac_run, data=data, overrides={"evaluate.bitrate": 1000})
    assert scores["bitrate"] == 1000 < scores["file_bitrate"]
    assert scores["mel_distance"] > 0 and scores["si_sdr"] < 0 and scores["stoi"] < 0.9


@pytest.mark.parametrize("preset", ["vqvae-ema", "facodec"])
def test_accumulation_changes_only_rounding(preset, data, tmp_path):
    settings = {"train.steps": 2, "model.kmeans": False, "model.revive_after": None}
    if preset == "facodec":
        settings |= {
            "model.prosody_dropout": 0,
            "model.timbre_dropout": 0,
            "discriminator.start": 0,
        }
    whole = train(preset, data, tmp_path / "a", settings)
    split = train(preset, data, tmp_path / "b", {**settings, "train.micro_batch_size": 1})
    for row, other in zip(rows_with(whole, "loss"), rows_with(split, "loss"), strict=True):
        assert row == pytest.approx(other, rel=2e-3)


@pytest.mark.slow
def test_two_processes_keep_the_same_codebook_as_one(data, tmp_path):
    settings = {"train.micro_batch_size": 2, "train.reduction": "ordered", "train.threads": 1}
    command = [sys.executable, "-m", "dalsegno", "train", "codec/vqvae-ema", "--size", "tiny"]
    command += ["--data", data, "--out", tmp_path / "two", "train.processes=2"]
    command += [f"{key}={json.dumps(value)}" for key, value in {**SHORT, **settings}.items()]
    subprocess.run(command, check=True)
    assert_same_result(tmp_path / "two", train("vqvae-ema", data, tmp_path / "one", settings))


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["repcoco", "facodec"])
def test_cache_hits_give_the_same_run_as_misses(preset, data, tmp_path, monkeypatch):
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "cache"))
    off = train(preset, data, tmp_path / "off", {"data.cache_gigabytes": 0})
    cold = train(preset, data, tmp_path / "cold")
    monkeypatch.setattr("dalsegno.pretrained.teachers.own.UntrainedTeacher.forward", None)
    warm = train(preset, shutil.copytree(data, tmp_path / "moved"), tmp_path / "warm")
    assert_same_result(cold, off)
    assert_same_result(warm, off)


def test_a_tokenizer_is_scored_against_the_training_mean(data, tmp_path):
    run = train("vqvae", data, tmp_path)
    model, scores = dalsegno.load(run), dalsegno.evaluate(run, data=data)
    seen, held_out = (
        [model.features(path) for path in (data / split).rglob("*.wav")]
        for split in ("train", "test")
    )
    mean, deviation = np.concatenate(seen).mean(0), np.concatenate(seen).std(0)
    decoded = np.concatenate([model.decode(model.encode_features(each)) for each in held_out])
    for name, guess in [("feature_l1", decoded), ("feature_l1_of_mean", mean)]:
        expected = np.abs((np.concatenate(held_out) - guess) / deviation).mean()
        assert scores[name] == pytest.approx(expected, rel=1e-3)


def test_a_speech_run_can_be_the_teacher_and_is_not_needed_afterwards(data, tmp_path):
    teacher = tmp_path / "teacher"
    dalsegno.train("speech/apc", size="tiny", data=data, out=teacher, overrides=SHORT)
    run = train("vqvae", data, tmp_path / "run", {"teacher.name": str(teacher), "teacher.layer": 1})
    audio = speech(8000, 16_000)
    with torch.no_grad():
        expected = dalsegno.load(teacher)(torch.from_numpy(audio)[None]).states[1][0]
    shutil.rmtree(teacher)
    np.testing.assert_allclose(dalsegno.load(run).features(audio), expected, atol=2e-3)


def test_augmented_whisper_features_bypass_the_cache(data, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 8, "max_source_positions": 100, "vocab_size": 9, "max_target_positions": 4}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}
    config = transformers.WhisperConfig(**sizes, pad_token_id=0, init_std=0.5)
    transformers.WhisperModel(config).save_pretrained(tmp_path / "whisper")
    heights, plain = [], Tokenizer.clip_features

    def noting_heights(self, waveform, mel_height=None):
        heights.append(mel_height)
        return plain(self, waveform, mel_height)

    monkeypatch.setattr(Tokenizer, "clip_features", noting_heights)
    teacher = {"teacher.name": str(tmp_path / "whisper"), "teacher.layer": 1}
    settings = {**teacher, "augment.mel_stretch": 0.15, "data.batch_frames": None}
    train("repcoco-content", data, tmp_path / "run", settings)
    drawn = list(filter(None, heights))
    assert len(drawn) == 16 and 68 <= min(drawn) < 80 < max(drawn) <= 92
    with pytest.raises(InputError, match="only with a Whisper teacher"):
        recipe_of("repcoco", overrides={"augment.mel_stretch": 0.15})


def test_batches_keep_to_the_frame_budget(data):
    overrides = {"data.path": data, "data.batch_frames": 160}
    source = recipe_of("repcoco", overrides=overrides).data("train")
    plans = [source.plan(epoch, 8, keyed_rng(epoch)) for epoch in range(2)]
    assert len(plans[0]) == len(plans[1]) < 8 and plans[0] != plans[1]
    assert sorted(index for batch in plans[0] for index in batch) == list(range(16))
    frames = np.array([clip.frames(24_000, 480) for clip in source.clips])
    assert all(len(batch) * frames[batch].max() <= 160 for batch in plans[0])


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0.1, [0.1]), (30, [30]), (30.25, [30]), (61, [30, 30, 1])]
)
def test_long_recordings_are_cut_into_clips(seconds, expected, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(int(seconds * 8000)), 8000)
    source = recipe_of("dac", overrides={"data.path": tmp_path}).data("all")
    assert [clip.seconds for clip in source.clips] == expected


def test_speakers_come_from_a_list_and_may_be_missing(data, tmp_path):
    paths = sorted((data / "train").rglob("*.wav"))
    names = ["007", "NA", "", "Åsa"]
    rows = [f"{path},{names[number % 4]}" for number, path in enumerate(paths)]
    (tmp_path / "list.csv").write_text("\n".join(["path,speaker", *rows]))
    settings = {"train.steps": 2, "data.holdout": 0, "teacher.labelled_share": 0.5}
    run = train("facodec", tmp_path / "list.csv", tmp_path / "run", settings)
    provenance = json.loads((run / "model" / "config.json").read_text())["provenance"]
    assert provenance["facts"]["speakers"] == ["007", "NA", "Åsa"]
    assert all(row["train/speaker"] > 0 for row in rows_with(run, "loss"))


@pytest.mark.parametrize("in_memory", [False, True])
def test_phone_labels_line_up_with_their_crops(data, monkeypatch, in_memory):
    overrides = {"data.path": data, "teacher.labelled_share": 0.5, "data.in_memory": in_memory}
    recipe = recipe_of("facodec", overrides=overrides)
    monkeypatch.setattr(recipe, "_phones", lambda clip: torch.arange(clip.frames(16_000, 320)))
    source, rng = recipe.data("train"), keyed_rng(0)
    batch = source.collate([source.example(index, rng) for index in range(16)], rng)
    targets = recipe._phone_targets(batch)
    assert 0 < (targets[:, 0] != UNLABELLED).sum() == recipe.counts(batch)["with_phones"] < 16
    for clip, first, crop, row in zip(*batch[:2], batch.waveform, targets, strict=True):
        np.testing.assert_allclose(crop, clip.read(8000, first * 80, 640), atol=1e-4)
        assert row.tolist() in ([UNLABELLED] * 8, [(first + frame) // 2 for frame in range(8)])


@pytest.mark.parametrize("converts", [False, True])
def test_conversion_scores_tell_a_perfect_converter_from_none(data, monkeypatch, converts):
    model = model_of("facodec")
    stand_ins = {
        "encode": lambda audio, bitrate: audio,
        "timbre": lambda audio: audio,
        "with_timbre": lambda audio, voice: np.resize(voice, len(audio)) if converts else audio,
        "decode": lambda audio: audio,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(model, name, stand_in)
    scores = score_conversions(
        model, recipe_of("dac", overrides={"data.path": data}).data("test").clips
    )
    assert scores["conversions"] == 12
    for name in ("spectrum_shift", "pitch_shift", "nearer_target"):
        assert scores[f"conversion_{name}"] == pytest.approx(float(converts), abs=0.2)


def test_stoi_is_left_out_where_it_cannot_be_measured():
    voice = speech(16_000, 16_000)
    assert intelligibility(voice, voice, 16_000) == pytest.approx(1)
    for sound in (voice[:100], np.zeros(16_000), np.pad(voice[:2000], (0, 14_000))):
        assert intelligibility(sound, sound, 16_000) is None
