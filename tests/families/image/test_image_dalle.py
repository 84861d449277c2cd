import math
import shlex
import shutil
import subprocess
import sys

import pytest
import torch

import dalsegno
from dalsegno.config.optimizer import OptimizerConfig
from dalsegno.engine.building import rebuild_recipe
from dalsegno.engine.contract.step import Step
from dalsegno.engine.optim.schedules import learning_rate
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.image.data.pictures import read_view
from dalsegno.families.image.models.vqgan import Vqgan
from dalsegno.runs.folder import RunFolder
from tests.helpers import assert_same_result, interrupted_after, rows_with

PRESET = "image/dalle"
SHORT = {"train.steps": 4, "validate.samples_every": None, "log.tensorboard": False}


@pytest.fixture
def train(sample_data, tmp_path):
    def run(name, settings=None, preset=PRESET, **arguments):
        arguments = {
            "data": sample_data(PRESET),
            "overrides": SHORT | (settings or {}),
            **arguments,
        }
        dalsegno.train(preset, size="tiny", out=tmp_path / name, **arguments)
        return tmp_path / name

    return run


@pytest.fixture
def recipe(tiny_run):
    record = RunFolder(tiny_run(PRESET)).read_record()
    return rebuild_recipe(record.config, record.facts, trust_code=False)


def assert_close_result(run, other):
    for key in ("loss", "val/loss"):
        found, expected = ([row[key] for row in rows_with(each, key)] for each in (run, other))
        assert found == pytest.approx(expected, rel=1e-5)
    weights = [dalsegno.load(each).state_dict() for each in (run, other)]
    torch.testing.assert_close(*weights, atol=2e-4, rtol=0)


def test_the_loss_counts_codes_seven_times_as_much_as_text(recipe):
    for parameter in recipe.model.transformer.heads.parameters():
        parameter.data.zero_()
    source, rng = recipe.data("val"), keyed_rng(0)
    batch = source.collate([source.example(index, rng) for index in range(3)], rng)
    terms = recipe(batch, "model", None).values()
    loss = sum(term.weight * term.total.item() for term in terms) / 3
    assert loss == pytest.approx((math.log(300 + 6) + 7 * math.log(32)) / 8)


@torch.no_grad()
def test_captions_are_dropped_in_training_only(recipe):
    source, rng = recipe.data("train"), keyed_rng(0)
    batch = source.collate([source.example(0, rng) for _ in range(400)], rng)
    assert batch.is_dropped.float().mean() == pytest.approx(0.2, abs=0.05)
    assert set(batch.captions) == set(source.captions(source.corpus[0]))
    seen = []
    recipe.model.transformer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    batch = source.collate([source.example(0, rng) for _ in range(20)], rng)
    recipe(batch, "model", None)
    recipe.validate(batch, Step(0, None, {"examples": 20}))
    is_empty = [(text == 300 + torch.arange(6)).all(1) for text in seen]
    assert batch.is_dropped.any()
    assert torch.equal(is_empty[0], batch.is_dropped)
    assert not is_empty[1].any()


def test_code_noise_changes_the_inputs_and_not_the_targets(tiny_run):
    record = RunFolder(tiny_run(PRESET)).read_record()
    record.config["task"]["code_noise"] = 0.5
    recipe = rebuild_recipe(record.config, record.facts, trust_code=False).requires_grad_(False)
    source, rng = recipe.data("train"), keyed_rng(0)
    batch = source.collate([source.example(0, rng) for _ in range(40)], rng)
    seen = []
    recipe.model.transformer.register_forward_hook(lambda _, *passed: seen.append(passed))
    loss = recipe(batch, "model", None)["image_cross_entropy"].total
    recipe.validate(batch, Step(0, None, {"examples": 40}))

    codes = recipe.model.vqgan.network.encode(source.corpus[0].blob.file).flatten().expand(40, -1)
    ((_, fed), (_, logits)), ((_, validated), _) = seen[:2]
    assert (fed != codes).float().mean() == pytest.approx(0.5, abs=0.06)
    assert torch.equal(validated, codes)
    torch.testing.assert_close(loss / 40, torch.nn.functional.cross_entropy(logits.mT, codes))


def test_training_sees_a_few_fixed_views_of_each_picture(tiny_run):
    record = RunFolder(tiny_run(PRESET)).read_record()
    record.config["augment"] = {"flip": True, "smallest_crop": 0.5, "views": 4}
    recipe = rebuild_recipe(record.config, record.facts, trust_code=False)
    for split, count in (("train", 4), ("val", 1)):
        source, rng = recipe.data(split), keyed_rng(0)
        codes = source.collate([source.example(0, rng) for _ in range(40)], rng).codes
        views = {pixels.numpy().tobytes() for pixels in codes.inputs}
        assert len(views) == len(set(codes.missing_keys)) == count
        assert read_view(source.corpus[0], 16).numpy().tobytes() in views


def test_a_model_keeps_its_sampling_defaults(train):
    dalle = dalsegno.load(train("run", {"generate.temperature": 0, "generate.guidance": 0}))
    rows = dalle.generate("red circle", "blue square")
    assert len({picture.codes.tobytes() for row in rows for picture in row}) == 1


@pytest.mark.parametrize(("name", "last_factor"), [("multi_step", 0.1), ("constant", 1)])
def test_the_published_schedules_step_by_epoch(tiny_run, name, last_factor):
    settings = dalsegno.presets(PRESET)["optim"]["model"]
    settings["schedule"]["name"] = name
    timeline = RunFolder(tiny_run(PRESET)).read_record().timeline
    timeline = timeline.model_copy(update={"steps_per_epoch": 7, "horizon": 5600})
    factors = {0: 1 / 161, 159: 160 / 161, 160: 1, 479: 1, 480: last_factor}
    for epoch, factor in factors.items():
        for step in (7 * epoch, 7 * epoch + 6):
            rate = learning_rate(OptimizerConfig(**settings), timeline, step)
            assert rate == pytest.approx(5e-3 * factor)


def test_without_a_vqgan_it_prints_the_command_that_trains_one(sample_data, cli, tmp_path):
    data = sample_data(PRESET)
    result = cli("train", PRESET, "--size", "small", "--data", data, "--out", tmp_path / "run")
    assert result.status == 2
    assert f"dalsegno train image/vqgan --size small --data {shlex.quote(str(data))}" in result.err
    assert "vqgan.path=" in result.err


def test_two_stages_give_a_model_folder_that_stands_alone(train, tiny_run, cli, tmp_path):
    vqgan = shutil.copytree(tiny_run("image/vqgan") / "model", tmp_path / "vqgan")
    run = train("run", {"vqgan.path": vqgan})
    model = shutil.move(run / "model", tmp_path / "model")
    expected = dalsegno.load(vqgan).state_dict()
    inherited = train("inherited", from_model=model)
    shutil.rmtree(vqgan)
    shutil.rmtree(run)
    assert cli("image", "generate", model, "red circle", "--out", tmp_path / "out").status == 0

    found = train("found", from_model=model)  # by the copy that the model holds
    named = train("named", {"vqgan.path": model, "text.vocabulary_size": 256}, from_model=model)
    for each in (model, inherited, found, named):
        dalle = dalsegno.load(each)
        torch.testing.assert_close(dalle.vqgan.network.state_dict(), expected, rtol=0, atol=0)
        assert dalle.extra_files()["tokenizer.json"] == (model / "tokenizer.json").read_bytes()


@pytest.mark.slow
def test_codes_are_computed_once_and_the_cache_changes_nothing(train, monkeypatch, tmp_path):
    monkeypatch.setenv("DALSEGNO_CACHE", str(tmp_path / "cache"))
    encoded, encode = [], Vqgan.encode
    monkeypatch.setattr(
        Vqgan, "encode", lambda *inputs: encoded.append(inputs[1].tobytes()) or encode(*inputs)
    )
    cold = train("cold", {"train.steps": 6})
    first_count = len(encoded)
    warm = train("warm", {"train.steps": 6})
    assert 32 < first_count == len(encoded) == len(set(encoded))
    assert_same_result(cold, warm)
    assert_same_result(cold, train("off", {"train.steps": 6, "data.cache_gigabytes": 0}))


def test_a_tokenizer_file_sets_the_vocabulary(train, tmp_path):
    (tmp_path / "merges.txt").write_text("#version: 0.2\nr e\nre d</w>\n")
    run = train("run", {"text.tokenizer": tmp_path / "merges.txt"}, "image/dalle-clip-vocab")
    (tmp_path / "merges.txt").unlink()
    dalle = dalsegno.load(run / "model")
    assert dalle.config.vocabulary_size == 516
    assert dalle.tokens.ids("a red") == [320, 513]


def test_overlong_captions_can_be_refused(train):
    with pytest.raises(InputError, match="has 4 tokens, and the model reads 3"):
        train("run", {"text.overlong": "refuse", "model.text_length": 3})


@pytest.mark.parametrize("preset", [PRESET, "image/vqgan"])
def test_noise_needs_no_data_and_resumes_exactly(train, preset):
    def train_on(mode):
        return train(mode, {"data.mode": mode, "validate.samples_every": 2}, preset, data=None)

    generated = train_on("generated")
    with interrupted_after(1):
        train_on("synthetic")
    synthetic = train_on("synthetic")
    # On a CPU, the host and the device draw the same numbers.
    assert_same_result(generated, synthetic)
    assert dalsegno.status(synthetic)["examples_per_second"] > 0


def test_accumulation_matches_one_large_batch(train):
    assert_close_result(train("accumulated", {"train.micro_batch_size": 3}), train("whole"))


@pytest.mark.parametrize("strategy", ["pipeline", "fsdp"])
@pytest.mark.slow
def test_two_processes_match_one(train, sample_data, tmp_path, strategy):
    settings = {"train.micro_batch_size": 2, "train.processes": 2, "train.strategy": strategy}
    command = [sys.executable, "-m", "dalsegno", "train", PRESET, "--size", "tiny"]
    command += ["--data", sample_data(PRESET), "--out", tmp_path / "split", "train.steps=4"]
    subprocess.run([*command, *(f"{key}={settings[key]}" for key in settings)], check=True)
    assert_close_result(tmp_path / "split", train("single", {"train.micro_batch_size": 2}))


@pytest.mark.slow
def test_evaluate_scores_true_captions_above_shuffled_ones(train, sample_data, clip_folder):
    run = train("run", {"train.steps": 60, "optim.model.schedule.name": "constant"})
    settings = {"evaluate.feature_network": str(clip_folder), "evaluate.clip": str(clip_folder)}
    metrics = dalsegno.evaluate(run, data=sample_data(PRESET), overrides=settings)
    gain = metrics["shuffled_image_cross_entropy"] - metrics["image_cross_entropy"]
    assert metrics["caption_gain"] == pytest.approx(gain)
    assert gain > 0.05
    assert metrics["samples"] == 12
    assert metrics["frechet_distance"] > 0
    assert 0 <= metrics["clip_score"] <= 100


def test_a_run_saves_sample_grids_as_it_goes(tiny_run):
    assert len(list((tiny_run(PRESET) / "samples").glob("*/*.png"))) == 2


def test_pictures_without_captions_need_no_prompt(train, sample_data, cli, tmp_path):
    shutil.copytree(sample_data(PRESET), tmp_path / "bare", ignore=shutil.ignore_patterns("*.txt"))
    run = train("run", data=tmp_path / "bare")
    assert "learned without prompts" in (run / "train.log").read_text()
    result = cli("image", "generate", run, "--count", 2, "--out", tmp_path / "out", "--json")
    assert len(result.json["pictures"]) == 2
    model = dalsegno.load(run)
    ((plain,),), ((prompted,),) = model.generate(count=1), model.generate("red", count=1)
    assert (plain.codes == prompted.codes).all()


def test_words_that_no_caption_has_are_named(tiny_run, cli, tmp_path):
    line = ["image", "generate", tiny_run(PRESET), "--count", 1, "--out", tmp_path]
    assert "these words: okapi." in cli(*line, "Red okapi!").err
    assert "these words" not in cli(*line, "RED circle").err
