import numpy as np
import pytest
import scipy.stats
import torch

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.motion.data.poses import Poses
from dalsegno.families.motion.data.windows import Window
from dalsegno.families.motion.evaluate import metrics, protocol, recognizer
from dalsegno.families.motion.evaluate.movement import movement_of, real_movement
from dalsegno.families.motion.models.actor import Actor
from dalsegno.families.motion.networks.transformer import Decoder
from dalsegno.families.motion.sample_data import ACTIONS, perform
from dalsegno.media.motion.poses import from_axis_angles
from tests.families.motion.building import recipe_for_data


@pytest.fixture
def evaluate(trained_actor, sample_data):
    def run(*overrides, split=None):
        data = sample_data("motion/actor")
        return dalsegno.evaluate(trained_actor, data=data, overrides=overrides, split=split)

    return run


def test_samples_from_the_prior_are_recognised_on_held_out_clips(evaluate):
    result = evaluate("evaluate.durations=[12, 500]")
    assert (result["split"], result["held_out"]) == ("test", True)
    assert result["accuracy"] >= 0.9
    assert result["real"]["accuracy"] >= 0.9
    assert result["multimodality"] > 0
    assert result["real"]["fid"] < 0.1 * result["real"]["diversity"] ** 2
    assert result["real"]["nearest_clip_metres"] > 1e-3
    assert result["accuracy_by_frames"]["12"]["actions"] == list(ACTIONS)
    assert result["accuracy_by_frames"]["500"]["accuracy"] is None


def test_training_clips_show_as_memorised(evaluate):
    result = evaluate(split="train")
    assert not result["held_out"]
    assert result["real"]["nearest_clip_metres"] < 2e-4 < result["nearest_clip_metres"]


def test_the_recogniser_learns_from_all_clips_but_the_scored_ones(evaluate, monkeypatch):
    def count(model, sources, config):
        raise LookupError(sum(map(len, sources)))

    monkeypatch.setattr(protocol, "find_recognizer", count)
    counts = {}
    for split in ("test", "val"):
        with pytest.raises(LookupError) as caught:
            evaluate(split=split)
        (counts[split],) = caught.value.args
    assert counts["val"] < counts["test"] == 10 * len(ACTIONS)


def test_permuted_actions_ruin_accuracy(evaluate, monkeypatch):

    forward = Decoder.forward
    monkeypatch.setattr(
        Decoder,
        "forward",
        lambda self, z, actions, valid: forward(self, z, (actions + 1) % 4, valid),
    )
    result = evaluate()
    assert result["accuracy"] <= 0.15  # chance is 0.25
    assert result["real"]["accuracy"] >= 0.9


def test_one_fixed_code_has_no_multimodality(evaluate, monkeypatch):
    monkeypatch.setattr(Actor, "latents", lambda self, count, seed: torch.ones(count, 32))
    result = evaluate()
    assert result["multimodality"] < 1e-5 < result["diversity"]


@pytest.mark.slow
def test_a_saved_recogniser_is_loaded_and_gives_the_same_scores(evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "cache"))
    setting = f"evaluate.recognizer={tmp_path / 'judge.safetensors'}"
    first = evaluate(setting)
    monkeypatch.delattr(recognizer, "_train")
    assert evaluate() == first  # from the cache
    assert evaluate(setting, "evaluate.recognizer_steps=1") == first
    with pytest.raises(InputError, match="differ in frame_rate"):
        evaluate(setting, "model.pose.frame_rate=20")


def test_another_file_is_not_taken_for_a_recogniser_or_replaced(evaluate, tmp_path):
    (tmp_path / "notes").write_text("keep me")
    with pytest.raises(InputError, match="not a motion recogniser"):
        evaluate(f"evaluate.recognizer={tmp_path / 'notes'}")
    assert (tmp_path / "notes").read_text() == "keep me"


def test_the_recogniser_ignores_padding_and_heading(sample_data):
    source = recipe_for_data(sample_data("motion/actor")).data("test")
    judge, rng = recognizer.Recognizer(15, 4).eval(), np.random.default_rng
    _, padded = judge(real_movement(source, [0, 1], [9, 30], rng(0)))
    _, alone = judge(real_movement(source, [0], [9], rng(0)))
    torch.testing.assert_close(padded[:1], alone)

    walk = perform("walk", rng(0)).scaled(0.01)
    motions = [walk, walk.moved(from_axis_angles(np.array([0, 2.0, 0])), 5.0)]
    poses = [
        Poses(torch.tensor(at.rotations).float(), torch.tensor(at.root).float()) for at in motions
    ]
    batch = source.collate([Window(each, 0) for each in poses])
    _, features = judge(movement_of(batch, source.codec))
    torch.testing.assert_close(features[0], features[1])


def test_the_amplitude_is_the_joints_rms_swing():
    swing = torch.zeros(40, 6)
    swing[:, 0] = 0.2 * torch.sin(torch.arange(40) * torch.pi / 10)  # one joint of two
    assert metrics.amplitude([swing + 5, torch.ones(7, 6)]) == pytest.approx(0.1 / 2, rel=1e-4)


def test_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=20)
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert metrics.interval(values) == pytest.approx((high - low) / 2)


def test_multimodality_stays_within_the_actions_that_are_present():
    rng, actions = np.random.default_rng(0), np.repeat([0, 5], 500)
    features = rng.normal(size=(1000, 50)) + 100 * actions[:, None]
    assert metrics.multimodality(features, actions, rng) == pytest.approx(10, rel=0.1)
    assert metrics.diversity(features, rng) == pytest.approx(250 * 50**0.5, rel=0.2)


def test_the_nearest_distance_matches_a_plain_search():
    torch.manual_seed(0)
    clips = [torch.randn(frames, 6) for frames in (3, 12, 9)]
    windows = [torch.randn(4, 6), torch.randn(7, 6), torch.randn(4, 6), clips[1][8:]]

    def distances(window, clip):
        frames = min(len(window), len(clip))
        for start in range(len(clip) - frames + 1):
            apart = (window[:frames] - clip[start : start + frames]).view(-1, 3)
            yield float(apart.square().sum(1).mean().sqrt())

    expected = [min(min(distances(window, clip)) for clip in clips) for window in windows]
    assert expected[-1] == 0
    np.testing.assert_allclose(metrics.nearest_distances(windows, clips), expected, atol=1e-5)
