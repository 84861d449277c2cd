import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import entropy

import dalsegno
from dalsegno.engine.optim.schedules import learning_rate
from dalsegno.errors import InputError
from dalsegno.media.audio.files import write_audio
from dalsegno.runs.folder import RunFolder
from tests.helpers import rows_with


def totals(recipe, batch):
    return torch.stack([term.total for term in recipe(batch, "model", None).values()])


@pytest.mark.parametrize(("name", "measure"), [("l1", torch.abs), ("mse", torch.square)])
def test_the_masked_loss_is_the_mean_over_selected_cells_only(recipe, batch_of, name, measure):
    tera = recipe("tera", f"task.loss={name}")
    batch = batch_of(tera, [16_000, 9000])
    assert not batch.selected[~batch.valid].any()
    errors = (tera.model.head(tera.last_state(batch)) - batch.targets)[batch.selected]
    changed = batch._replace(targets=batch.targets.where(batch.selected, 99))
    loss = totals(tera, changed)[0] / tera.counts(changed)["cells"]
    torch.testing.assert_close(loss, measure(errors).mean())


@pytest.mark.parametrize("method", ["tera", "mockingjay-large", "best-rq"])
def test_corruption_never_reaches_the_target(recipe, method):
    source = recipe(method, "data.crop_seconds=5").data("train")  # longer than any file
    first, second = (source.example(0, np.random.default_rng(seed)) for seed in (0, 1))
    assert not torch.equal(first.inputs, second.inputs)
    assert torch.equal(first.targets, second.targets)
    torch.testing.assert_close(first.targets.std(0), torch.ones(first.targets.shape[1]))


@pytest.mark.parametrize(("method", "ahead"), [("apc", 5), ("npc", 0)])
def test_the_predicted_frame_is_the_right_one(recipe, batch_of, monkeypatch, method, ahead):
    predictive = recipe(method)
    batch = batch_of(predictive, [8000, 4000, 800])
    oracle = batch.targets.roll(-ahead, dims=1)
    monkeypatch.setattr(predictive.model.head, "forward", lambda _: (oracle + 0.25, None))
    assert totals(predictive, batch) / predictive.counts(batch)["cells"] == pytest.approx(0.25)


@pytest.mark.parametrize("method", ["apc", "npc", "distiller"])
def test_padding_adds_nothing_to_the_loss(recipe, batch_of, method):
    built = recipe(method)
    batch = batch_of(built, [8000, 4000])
    rows = [row[None, :length] for row, length in zip(batch.inputs, batch.lengths, strict=True)]
    alone = [batch._replace(inputs=row, targets=row, valid=None) for row in rows]
    torch.testing.assert_close(totals(built, batch), sum(totals(built, each) for each in alone))


def test_best_rq_scores_only_masked_frames(recipe, batch_of):
    best_rq = recipe("best-rq")
    batch = batch_of(best_rq, [15_900, 7000])
    masked = batch.selected.repeat_interleave(4, dim=1)[..., None]
    outside, inside = (batch.targets.where(kept, 1) for kept in (masked, ~masked))
    assert totals(best_rq, batch._replace(targets=outside)) == totals(best_rq, batch)
    assert totals(best_rq, batch._replace(targets=inside)) != totals(best_rq, batch)


@pytest.mark.parametrize("method", ["mockingjay", "tera", "distiller"])
def test_the_rate_peaks_at_7_percent_and_ends_at_0(settings, tiny_run, method):
    optimizer = settings(method, size="full").config.optim["model"]
    timeline = RunFolder(tiny_run("speech/tera")).read_record().timeline
    timeline = timeline.model_copy(update={"total_steps": 1000, "horizon": 1000})
    rates = [learning_rate(optimizer, timeline, step) for step in range(1000)]
    shares = np.arange(1, 1001) / 1000
    assert rates == pytest.approx(2e-4 * np.minimum(shares / 0.07, (1 - shares) / 0.93))
    assert (np.argmax(rates) + 1, rates[-1]) == (70, 0)


@torch.no_grad()
def test_code_perplexity_counts_no_padding(recipe, batch_of):
    built = recipe("vq-apc")
    batch = batch_of(built, [8000, 4000])
    metrics = built.summarize(built.validate(batch, SimpleNamespace(counts=built.counts(batch))))
    _, codes = built.model.head(built.last_state(batch))
    counts = codes[batch.valid].unique(return_counts=True)[1].numpy()
    assert metrics["codebook_perplexity"] == pytest.approx(np.exp(entropy(counts)), rel=1e-5)
    assert metrics["codebook_usage"] == len(counts) / built.config.model.quantizer.codes


@pytest.fixture(scope="module")
def awkward_audio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    noise = np.random.default_rng(0).standard_normal(9000)
    waveforms = {
        "silent": np.zeros(9000),
        "clipped": np.sign(noise),
        "constant": np.ones(9000),
        "one-sample": np.array([0.5]),
        "short": 0.1 * noise[:300],
    }
    for split, sign in {"train": 1, "val": -1}.items():  # copies would not be trained on
        for name, waveform in waveforms.items():
            write_audio(folder / split / f"{name}.wav", sign * waveform[-8999 + sign :], 16_000)
        write_audio(folder / split / "less-than-a-sample.wav", np.array([sign / 4]), 96_000)
    return folder


def test_silent_clipped_and_very_short_files_give_finite_numbers(
    architecture, awkward_audio, tmp_path
):
    run = tmp_path / "run"
    settings = ["train.steps=6", "train.batch_size=2", "train.micro_batch_size=1", "log.every=1"]
    preset = f"speech/{architecture}"
    result = dalsegno.train(preset, size="tiny", data=awkward_audio, out=run, overrides=settings)
    assert not rows_with(run, "skipped")
    assert math.isfinite(result["metrics"]["loss"])
    files = dalsegno.load(run).extract(awkward_audio / "val", out=tmp_path / "features")["files"]
    assert len(files) == 6
    assert all(np.isfinite(array).all() and array.size for array in map(np.load, files))


def test_unfreezing_goes_from_the_head_to_the_input(recipe):
    order = recipe("tera").unfreezing_order()
    assert order[:3] == ["head", "encoder.layers.1", "encoder.layers.0"]
    assert order[-1] == "encoder.embedding"


@pytest.mark.parametrize(
    ("method", "setting", "message"),
    [
        ("tera", "model.heads=5", "multiple of heads"),
        ("tera", "task.shortest_span=9", "longest_span"),
        ("tera", "model.features.bands=16", "widest_frequency_mask"),
        ("tera", "task.target=linear", "task.target=input"),
        ("mockingjay", "task.target=linear", "log_mel"),
        ("apc", "task.frames_ahead=60", "crop_seconds"),
        ("npc", "model.layers=5", "no tap is left"),
        ("npc", "model.quantizer.groups=5", "quantizer.groups"),
        ("best-rq", "model.kernel=4", "odd"),
        ("distiller", "model.position_groups=5", "position_groups"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(settings, method, setting, message):
    with pytest.raises(InputError, match=message):
        settings(method, setting)
