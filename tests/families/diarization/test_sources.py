"""What the recipes are fed."""

from collections import Counter

import numpy as np
import pytest

import dalsegno
from dalsegno.engine import building
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.utterances import open_voices, read_utterances


@pytest.fixture
def recipe(tmp_path):
    def build(preset, **overrides):
        overrides = {key.replace("__", "."): value for key, value in overrides.items()}
        settings = resolve_settings(
            f"diarization/{preset}",
            data=tmp_path,
            size="tiny",
            overrides={"augment.transforms": [], "data.holdout": 0, **overrides},
        )
        facts = building.survey(settings.recipe_class, settings.config, None)
        return building.build_recipe(settings.recipe_class, settings.config, facts)

    return build


@pytest.fixture
def talk(write):
    def add(name, seconds, *turns):
        write(f"{name}.wav", seconds)
        write(f"{name}.rttm", {name.rpartition("/")[2]: turns})

    return add


def draw(source, count=1):
    rng = np.random.default_rng(0)
    return [source.example(0, rng) for _ in range(count)]


def test_training_draws_by_duration_and_validation_tiles(recipe, talk, write):
    talk("train/loud", 3, (0, 3, "ann"))
    talk("train/quiet", 9)
    talk("val/v", 9, (0, 1, "ann"))
    write("val/v.uem", "v 1 0 2.5\nv 1 3 3.9\nv 1 5 9")
    built = recipe("vad")
    assert (len(built.data("train")), len(built.data("val"))) == (12, 6)
    assert np.mean(
        [each.targets.mean() for each in draw(built.data("train"), 300)]
    ) == pytest.approx(0.25, abs=0.06)

    write("kind.map", "loud near\nquiet far")
    balanced = recipe("vad", task__balance=["kind"]).data("train")
    assert np.mean([each.targets.mean() for each in draw(balanced, 300)]) == pytest.approx(
        0.5, abs=0.06
    )
    with pytest.raises(InputError, match="Did you mean kind"):
        recipe("vad", task__balance=["knd"]).data("train")


def test_weights_and_warm_up_shape_the_loss(recipe, talk, write):
    talk("a", 1, (0, 1, "ann"))
    write("a.trust.lab", "0.5 1 0.25")
    built = recipe("vad", task__weight="trust", task__warm_up_seconds=0.1).eval()
    source = built.data("train")
    weights = draw(source)[0].weights[:, 0]
    assert weights.tolist() == [0] * 4 + [1] * 13 + [0.25] * 14 + [0] * 4

    batch = source.collate(draw(source, 2), None)
    unweighted_errors = batch._replace(targets=batch.targets * (batch.weights > 0))
    assert built(batch, "model", None) == built(unweighted_errors, "model", None)
    write("a.trust.lab", "0 0.5 1\n0.5 1 high")
    with pytest.raises(InputError, match=r"a\.trust\.lab, line 2"):
        built.data("train")


def test_overlap_counts_speakers_not_turns(recipe, talk):
    talk("a", 1, (0, 0.3, "ann"), (0.1, 0.4, "ann"), (0.4, 1, "bob"), (0.8, 1, "cy"))
    built = recipe("overlap")
    (found,) = built.model.encoder.frames.spans(draw(built.data("train"))[0].targets[:, 0], 1)
    assert found[0] == pytest.approx(0.8, abs=0.02)


def test_columns_follow_the_classes_and_unlabelled_classes_are_masked(recipe, talk, write):
    talk("a", 1, (0, 1, "music"))
    write("a.lst", "a")
    write(
        "database.yml",
        """
Databases: {D: "{uri}.wav"}
Protocols:
  D:
    Segmentation:
      Both: {classes: [speech, music], train: {uri: a.lst, annotation: a.rttm}}
      Music: {classes: [music], train: {uri: a.lst, annotation: a.rttm}}
  X:
    Segmentation:
      Mixed: {train: {D.Segmentation.Both: [train], D.Segmentation.Music: [train]}}
""",
    )
    examples = draw(recipe("multilabel", data__protocol="X.Segmentation.Mixed").data("train"), 20)
    assert {tuple(each.targets.mean(0)) for each in examples} == {(0, 1)}
    assert {tuple(each.weights.mean(0)) for each in examples} == {(1, 1), (0, 1)}


@pytest.mark.parametrize(("scope", "columns"), [("file", {1, 2}), ("global", {1})])
def test_mixing_gives_different_people_different_columns(recipe, talk, scope, columns):
    talk("a", 2, (0, 2, "speaker1"))
    talk("b", 2, (0, 2, "speaker1"))
    mix = [{"name": "mix", "probability": 1}]
    source = recipe("segmentation", augment__transforms=mix, data__scope=scope).data("train")
    assert {each.targets.all(0).sum() for each in draw(source, 20)} == columns


def test_the_most_talkative_speakers_are_kept(recipe, talk):
    talk("a", 1.5, (0, 0.2, "brief"), (0.2, 1.5, "long"), (0.5, 1, "middle"))
    (chunk,) = draw(recipe("segmentation", task__speakers_per_chunk=2).data("train"))
    assert chunk.targets.mean(0) == pytest.approx([0.89, 0.38], abs=0.03)
    assert (chunk.targets[0].sum(), chunk.speaking[0]) == (0, 1)
    assert recipe("segmentation", task__speakers_per_chunk=None).facts["speakers_per_chunk"] == 3


def test_regions_shorter_than_a_chunk_are_explained(recipe, talk, write):
    talk("a", 4, (0, 1, "ann"))
    write("a.uem", "a 1 0 0.5\na 1 2 2.8")
    with pytest.raises(InputError, match=r"a\.uem, line 1: .*0\.80 s\nLower task\.chunk_seconds"):
        recipe("vad").data("train")


def test_an_edited_label_file_is_noticed_and_a_move_is_not(recipe, talk, write, tmp_path):
    talk("a", 1, (0, 1, "ann"))
    before = recipe("vad").data("train").fingerprint()
    (tmp_path / "a.rttm").rename(tmp_path / "labels.rttm")
    assert recipe("vad", data__in_memory=True).data("train").fingerprint() == before
    write("labels.rttm", {"a": [(0, 0.5, "ann")]})
    source = recipe("vad").data("train")
    assert source.fingerprint() != before
    assert draw(source)[0].targets[-1] == 0


def test_check_lists_every_problem_with_its_line(talk, write, tmp_path, cli):
    for name in "abc":
        talk(name, 3, (0, 2, "ann"), (1, 2, "bob"))
    write(
        "more.rttm", ";; notes\nSPEAKER d 1 0 1 <NA> <NA> x <NA>\nSPEAKER e 1 ? 1 <NA> <NA> x <NA>"
    )
    result = dalsegno.check("diarization/vad", size="tiny", data=tmp_path)
    assert not result["ready"]
    assert {(each["file"], each["line"]) for each in result["problems"]} == {
        (str(tmp_path / "more.rttm"), line) for line in (2, 3)
    }
    assert (result["data"]["train"]["speakers"], result["data"]["train"]["overlap_share"]) == (
        4,
        0.5,
    )


@pytest.mark.parametrize("preset", ["vad", "segmentation"])
def test_a_development_set_with_no_speech(preset, talk, tmp_path):
    talk("data/train/a", 4, (0, 2, "ann"))
    talk("data/dev/b", 4)
    overrides = {"train.steps": 2, "validate.samples_every": None, "checkpoint.export": "best"}
    status = dalsegno.train(
        f"diarization/{preset}",
        size="tiny",
        data=tmp_path / "data",
        out=tmp_path / "run",
        overrides=overrides,
    )
    assert status["metrics"]["loss"] > 0
    assert status["metrics"].get("auroc") is None


def test_speakers_are_seen_equally_often_in_batches_of_one_length(recipe, write):
    for name, seconds in (("ann", 16), ("bob", 0.55), ("cy", 2), ("brief", 0.4)):
        write(f"{name}/0.wav", seconds)
    built = recipe("embedding", task__chunks_per_speaker=2, task__speeds=[1, 1.1])
    assert built.facts["speakers"] == ["ann", "bob", "cy"]
    source, rng = built.data("train"), np.random.default_rng(0)
    plan = source.plan(0, 12, rng)
    batches = [source.collate([source.example(index, rng) for index in row], rng) for row in plan]
    assert all(Counter(each.speakers.tolist()) == dict.fromkeys(range(6), 2) for each in batches)
    assert len({each.waveforms.shape[1] for each in batches}) == len(batches) > 1
    bob = batches[0].waveforms[batches[0].speakers == 2]
    assert (bob != 0).sum(1).tolist() == pytest.approx([8800, 8800], abs=10)


@pytest.mark.parametrize(("scope", "speakers"), [("file", 4), ("global", 2)])
def test_an_embedding_learns_from_lone_turns_within_their_scope(recipe, talk, scope, speakers):
    for name in "ab":
        talk(name, 4, (0, 2.5, "ann"), (2, 4, "bob"))
    summary = recipe("embedding", data__scope=scope).data("train").describe()
    assert summary == {"utterances": 4, "hours": round(7 / 3600, 4), "speakers": speakers}


def test_at_least_two_whole_speakers_are_held_out(write, tmp_path):
    for number in range(14):
        write(f"speaker-{number % 7}/{number}.wav", 0.1)
        write(f"speaker-{number % 7}/{number}.lab", "a transcript")
    config = CorpusConfig(path=tmp_path)
    train, val = (
        {each.speaker for each in read_utterances(config, open_voices(config, split), split)}
        for split in ("train", "val")
    )
    assert len(val) >= 2 and len(train) + len(val) == 7


def test_without_a_trial_list_crops_are_disjoint(recipe, write):
    for name in ("train/a", "train/b", "val/c", "val/d"):
        write(f"{name}/0.wav", 2.5)
    source = recipe("embedding").data("val")
    first, second, third = (source.example(index, None)[0] for index in range(3))
    whole = source.read(source.utterances[0])
    assert len(source) == 6
    assert np.array_equal(np.concatenate([first, second, third]), whole[800:-800])
