"""Tuning a codec rewards no low-pass filter, and keeps what the codec could do."""

import csv

import numpy as np
import pytest
import soundfile
import torch

import dalsegno
from dalsegno.engine.contract.step import Step
from dalsegno.engine.randomness import keyed_rng, seeded
from dalsegno.families.codec.data.examples import DacBatch
from dalsegno.families.codec.models.waveform import Reconstruction
from dalsegno.families.codec.networks.losses import MelDistance
from dalsegno.families.codec.recipes.holding import decode_babble
from dalsegno.media.audio.files import resample
from dalsegno.runs.record import Timeline
from tests.families.codec.builders import recipe_of, speech, transformers_codec, waveform_codec
from tests.helpers import assert_same_result, interrupted_after

QUICK = {"validate.samples_every": None, "discriminator.start": "100%", "validate.every": None}


@pytest.fixture(scope="module")
def mimi(tmp_path_factory):
    transformers_codec("mimi").save_pretrained(folder := tmp_path_factory.mktemp("mimi"))
    return folder


@pytest.fixture
def tune(mimi, sample_data, tmp_path):
    def call(name, overrides):
        places = {"data": sample_data("codec/mimi"), "out": tmp_path / name, "from_model": mimi}
        settings = {**QUICK, "optim.generator.lr": 1e-3, **overrides}
        return dalsegno.train("codec/mimi", size="tiny", overrides=settings, **places)

    return call


@pytest.fixture
def other(tmp_path):
    (folder := tmp_path / "other").mkdir()
    for number in range(12):
        soundfile.write(folder / f"{number}.wav", speech(6000, 8000, number), 8000)
    return folder


def tone(hertz):
    return 0.05 * torch.sin(2 * torch.pi * hertz * torch.arange(1600) / 16_000)


def test_no_loss_and_no_discriminator_sees_above_a_clips_band():
    keys = {"model.sample_rate": 16_000, "task.spectrum_weight": 1, "discriminator.start": 0}
    recipe = recipe_of("dac", overrides=keys)
    recipe.own_terms = lambda *_: {}
    original = torch.from_numpy(resample(speech(800, 8000), 8000, 16_000))[None]
    step = Step(5, Timeline(steps_per_epoch=9, total_steps=9, horizon=9))

    def losses(addition, bandwidth):
        recipe.reconstruct = lambda *_: Reconstruction(0.9 * original + addition, *torch.zeros(3))
        batch = DacBatch([], original, torch.tensor([bandwidth]), None)
        terms = {**recipe(batch, "discriminator", step), **recipe(batch, "generator", step)}
        return {name: term.total.item() for name, term in terms.items()}

    plain, whistling = losses(0, 3800), losses(tone(6000), 3800)
    assert whistling.pop("leakage") > plain.pop("leakage") == 0
    assert whistling == pytest.approx(plain, rel=1e-3) and "feature_matching" in plain
    assert losses(tone(3000), 3800)["mel"] > 1.5 * plain["mel"] < losses(tone(6000), 8000)["mel"]


def test_empty_bands_do_not_flatter_the_mel_distance():
    noise = torch.from_numpy(keyed_rng(0).normal(0, 0.1, (1, 8000))).float()
    bins = torch.fft.rfft(noise)
    louder_below = torch.fft.irfft(torch.where(torch.arange(4001) < 2200, 10 * bins, bins))
    distance = MelDistance(16_000, [512])
    assert distance(louder_below, noise, torch.tensor([4000])) == pytest.approx(1, abs=0.01)


def test_narrow_audio_scores_the_same_at_any_stored_rate(tmp_path):
    transformers_codec("mimi", sampling_rate=16_000).save_pretrained(tmp_path / "codec")
    audio = resample(keyed_rng(0).normal(0, 0.1, 8000), 8000, 16_000)
    scores = []
    for rate in (8000, 48_000):
        soundfile.write(path := tmp_path / f"{rate}.wav", resample(audio, 16_000, rate), rate)
        scores.append(dalsegno.evaluate(tmp_path / "codec", data=path)["mel_distance"])
    assert scores[0] == pytest.approx(scores[1], rel=0.03)


@pytest.mark.parametrize("name", ["mimi", "dac", "own-dac", "own-spectral-facodec"])
def test_an_unchanged_codec_has_not_drifted(name):
    codec = waveform_codec(name)
    decoded, wanted = decode_babble(codec, codec, torch.randn(2, 10 * codec.hop))
    assert decoded.requires_grad and wanted.any()
    torch.testing.assert_close(decoded, wanted)


@pytest.mark.slow
def test_a_tuned_decoder_stays_near_its_start_unless_told_otherwise(tune, mimi, tmp_path):
    def drift(run):
        with seeded(0), torch.no_grad():
            pair = decode_babble(dalsegno.load(run), dalsegno.load(mimi), torch.ones(16, 800))
        return MelDistance(8000, [256])(*pair)

    assert {"stoi", "mel_distance_all_stages"} <= tune("held", {"task.stages": 2})["changes"].keys()
    tune("free", {"task.stages": 2, "retain.strength": 0})
    assert drift(tmp_path / "held") < drift(tmp_path / "free") / 2


@pytest.mark.slow
def test_retained_audio_is_scored_and_the_run_resumes_exactly(tune, other, tmp_path):
    keys = {"train.steps": 4, "retain.data": other}
    assert "retain/stoi" in tune("whole", keys)["changes"]
    with interrupted_after(2):
        tune("broken", keys)
    tune("broken", keys)
    assert_same_result(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.parametrize(("strength", "ratio"), [(0, 0), (1, 0.25), (3, 0.5)])
def test_strength_sets_how_much_is_replayed(other, sample_data, strength, ratio):
    keys = {
        "data.path": sample_data("codec/dac"),
        "retain.data": other,
        "retain.strength": strength,
    }
    recipe = recipe_of("dac", overrides=keys)
    source = recipe.data("train")
    paths = [source.clip_or_replay(0, keyed_rng(seed)).recording.path for seed in range(400)]
    assert np.mean([path.parent == other for path in paths]) == pytest.approx(ratio, abs=0.06)
    assert {clip.recording.path for clip in recipe.retained_data().clips}.isdisjoint(paths)


def test_a_comparison_is_at_one_bitrate(tune, mimi, sample_data, tmp_path):
    tune("run", {"task.stages": 2, "train.steps": 0})
    scores = dalsegno.evaluate(tmp_path / "run", against=mimi, data=sample_data("codec/mimi"))
    assert scores["bitrate"] == 2000 and scores["mel_distance_change"] == 0
    assert scores["mel_distance_all_stages"] != scores["mel_distance"]


@pytest.mark.slow
def test_a_recogniser_and_an_embedding_hear_the_decoded_audio(
    mimi, tiny_run, sample_data, cli, tmp_path
):
    recognizer, embedding = tiny_run("speech/ctc"), tiny_run("diarization/embedding")
    command = ["evaluate", mimi, "--data", sample_data("speech/ctc"), "--json"]
    keys = [f"evaluate.recognizer={recognizer}", f"evaluate.embedding={embedding}"]
    scores = cli(*command, *keys, "--out", tmp_path).json
    assert scores["wer_of_original"] <= scores["wer"] and scores["speaker_similarity"] < 0.999
    row = next(csv.DictReader((tmp_path / "clips.csv").open(encoding="utf-8-sig")))
    codec, embedder = dalsegno.load(mimi), dalsegno.load(embedding)
    original = resample(*soundfile.read(row["path"], dtype="float32"), 8000)
    vectors = [
        embedder.embed(x, rate=8000) for x in (original, codec.decode(codec.encode(original)))
    ]
    assert float(row["speaker_similarity"]) == pytest.approx(np.dot(*vectors), abs=0.02)
    assert "not a speech recogniser" in cli(*command, f"evaluate.recognizer={embedding}").err
