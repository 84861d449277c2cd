"""What `tune` decides, on networks whose outputs are made up so that the answer is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.infer import tuning
from dalsegno.families.diarization.models.pipeline import PipelineConfig
from dalsegno.media.turns.annotations import Turn


def talks(*casts, scope="global"):
    def talk(number, cast):
        owner = "" if scope == "global" else f"{number}/"
        turns = [Turn(0, 1, label) for label in cast]
        return SimpleNamespace(turns=turns, speaker=lambda label: owner + label)

    return [talk(*each) for each in enumerate(casts)]


@pytest.fixture
def tune(monkeypatch):
    """`errors(thresholds)` gives each conversation's, of 100 seconds."""

    def call(conversations, errors, **start):
        def seconds(thresholds):
            wrong = np.array(errors(thresholds), float)
            return np.stack([wrong, np.full(len(wrong), 100)], axis=1)

        monkeypatch.setattr(tuning, "Trials", lambda *_, **__: SimpleNamespace(seconds=seconds))
        monkeypatch.setattr(tuning, "Analyser", lambda *_: None)
        monkeypatch.setattr(tuning, "analyse", lambda *_: {})
        config = PipelineConfig.model_construct(
            segmenter=SimpleNamespace(chunk_seconds=1), thresholds=Thresholds(**start)
        )
        pipeline = SimpleNamespace(
            config=config,
            segmenter=SimpleNamespace(powerset=True),
            embedder=None,
            plda="its own",
            set_plda=lambda plda: None,
        )
        result = tuning.tune(pipeline, conversations)
        assert pipeline.config.thresholds.model_dump() == result["thresholds"]
        return result

    return call


@pytest.mark.parametrize("count", [1, 2, 5, 20])
def test_luck_seldom_changes_anything(tune, count):
    def outcome(seed):
        rng, drawn = np.random.default_rng(seed), {}

        def errors(thresholds):
            luck = drawn.setdefault(thresholds, rng.normal(0, 5, count))
            return 20 + luck * (thresholds != Thresholds())

        return tune(talks(*([str(each)] for each in range(count))), errors)["settings"]

    assert [outcome(seed) for seed in range(10)].count("starting") >= 9


def gains_from_a_higher_threshold(thresholds):
    return 30 - (thresholds.same_speaker == 0.8) * np.array([9, 11, 8, 12, 10])


def test_a_gain_that_all_recordings_share_is_taken(tune):
    result = tune(talks("ab", "cd", "ef", "gh", "ij"), gains_from_a_higher_threshold)
    assert result["thresholds"] == Thresholds(same_speaker=0.8).model_dump()
    assert (result["der_before"], result["der"], result["der_verdict"]) == (0.3, 0.2, "better")


def test_what_helps_one_recording_does_not_come_along(tune):
    def errors(thresholds):
        return gains_from_a_higher_threshold(thresholds) - (thresholds.fb == 2) * 15 * np.eye(5)[0]

    assert tune(talks("ab", "cd", "ef", "gh", "ij"), errors)["thresholds"]["fb"] == 0.5


@pytest.mark.parametrize(("scope", "settings"), [("global", "starting"), ("file", "fitted")])
def test_speakers_do_not_judge_what_was_fitted_to_them(tune, scope, settings):
    conversations = talks("ab", "ac", "ad", "ae", "af", scope=scope)
    assert tune(conversations, gains_from_a_higher_threshold)["settings"] == settings


@pytest.mark.parametrize(("losses", "settings"), [([40, 10], "default"), ([40, -1], "starting")])
def test_two_recordings_can_only_bring_the_defaults_back(tune, losses, settings):
    def errors(thresholds):
        return 20 + (thresholds.min_speaker_seconds > 10) * np.array(losses)

    assert tune(talks("ab", "cd"), errors, min_speaker_seconds=30)["settings"] == settings
