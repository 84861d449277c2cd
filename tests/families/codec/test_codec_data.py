"""What the loader hands to the recipes: augmented audio, and what a teacher has said before."""

import shutil

import numpy as np
import pytest
import soundfile
import torch

from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.stores import DataUnavailable
from tests.families.codec.builders import config_of, recipe_of


@pytest.fixture
def data(sample_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(sample_data("codec/dac"), tmp_path / "data")


def first_batch(source):
    return source.collate([source.example(0, keyed_rng(0))], keyed_rng(1))


@pytest.mark.parametrize("preset", ["dac", "facodec", "vqvae"])
def test_transforms_change_training_audio_only(preset, data):
    inverted = {"augment.transforms": [{"name": "polarity", "probability": 1}]}
    plain, recipe = (
        recipe_of(preset, overrides={"data.path": data, **more}) for more in ({}, inverted)
    )
    for split, sign in [("train", -1), ("val", 1)]:
        before, after = (first_batch(each.data(split)) for each in (plain, recipe))
        if preset != "vqvae":
            torch.testing.assert_close(after.waveform, sign * before.waveform)
            continue
        clip, start, frames, *_ = before[0]
        features = recipe.model.clip_features(sign * clip.read(16_000))
        assert torch.equal(recipe._cropped(after[0]), features[start : start + frames])


def test_facodec_refuses_transforms_that_move_its_phones():
    with pytest.raises(InputError, match="would not fit it after shift"):
        config_of("facodec", overrides={"augment.transforms": [{"name": "shift"}]})


@pytest.mark.parametrize("preset", ["facodec", "vqvae"])
def test_the_loader_brings_what_is_cached_and_the_step_reads_nothing(preset, data, monkeypatch):
    recipe = recipe_of(preset, overrides={"data.path": data})
    source = recipe.data("train")
    recipe.before_loading(source)
    targets = recipe._phone_targets if preset == "facodec" else lambda b: recipe._cropped(b[0])
    computed = targets(first_batch(source))
    batch = first_batch(source)
    monkeypatch.setattr(recipe, "_cache", None)
    assert torch.equal(targets(batch), computed)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_changed_file_leaves_nothing_under_its_old_digest(data, tmp_path, lazy):
    recipe = recipe_of("facodec", overrides={"data.path": data, "data.lazy": lazy})
    batch = first_batch(recipe.data("train"))
    assert batch.clips[0].key
    soundfile.write(batch.clips[0].recording.path, np.full(16_000, 0.1), 16_000)
    with pytest.raises(DataUnavailable, match=batch.clips[0].name):
        recipe._phone_targets(batch)
    assert not list((tmp_path / "cache").glob("features/*/*"))
