"""Mixes, shards and files that change, as the family's sources meet them."""

import io
import json
import tarfile
from collections import Counter

import numpy as np
import pytest

import dalsegno
from dalsegno.engine import building
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.stores import DataUnavailable


def build(preset, data=None, **overrides):
    settings = resolve_settings(
        f"diarization/{preset}", data=data, size="tiny", overrides=overrides
    )
    facts = building.survey(settings.recipe_class, settings.config, None)
    return building.build_recipe(settings.recipe_class, settings.config, facts)


def mix_of(folder):
    return {"data.mix": [{"path": str(folder / "a"), "weight": 3}, {"path": str(folder / "b")}]}


def test_chunks_come_from_a_mix_by_weight(write, tmp_path):
    for split in ("train", "dev"):
        write(f"a/{split}/x.wav", 2), write(f"a/{split}/x.rttm", {"x": [(0, 2, "ann")]})
        write(f"b/{split}/x.wav", 6), write(f"b/{split}/x.rttm", "")
    recipe = build("vad", **mix_of(tmp_path))
    source, rng = recipe.data("train"), np.random.default_rng(0)
    assert sum(source.example(index, rng).targets.any() for index in range(len(source))) == 6
    assert recipe.data("val").parts() == {"a": range(2), "b": range(2, 8)}
    write("a/train/x.wav", 3)
    with pytest.raises(DataUnavailable, match=r"x\.wav"):
        [source.example(index, rng) for index in range(4)]


def test_speakers_of_a_mix_stay_apart_and_come_by_weight(write, tmp_path):
    for name in ("train/1", "train/2", "val/3", "val/4"):
        write(f"a/{name}/0.wav", 1), write(f"b/{name}/0.wav", 1)
    recipe = build("embedding", **mix_of(tmp_path))
    assert recipe.facts["speakers"] == ["a/1", "a/2", "b/1", "b/2"]
    source, rng = recipe.data("train"), np.random.default_rng(0)
    drawn = Counter(source.example(index, rng)[1] for index in source.plan(0, 8, rng)[0])
    assert drawn == {0: 3, 1: 3, 2: 1, 3: 1}
    assert recipe.data("val").parts() == {"a": range(2), "b": range(2, 4)}


def test_an_embedding_trains_on_a_tar(write, tmp_path):
    with tarfile.open(tmp_path / "voices.tar", "w") as tar:
        for number in range(16):
            tar.add(write(f"loose/{number}.flac", 1), f"{number}.flac")
            member = tarfile.TarInfo(f"{number}.json")
            member.size = len(text := json.dumps({"speaker": f"s{number % 8}"}).encode())
            tar.addfile(member, io.BytesIO(text))
    recipe = build("embedding", tmp_path / "voices.tar")
    held_out = {each.speaker for each in recipe.data("val").utterances}
    assert len(held_out) >= 2 and len(held_out | set(recipe.facts["speakers"])) == 8
    status = dalsegno.train(
        "diarization/embedding",
        size="tiny",
        data=tmp_path / "voices.tar",
        out=tmp_path / "run",
        overrides={"train.steps": 2},
    )
    assert 0 <= status["metrics"]["eer"] <= 1
