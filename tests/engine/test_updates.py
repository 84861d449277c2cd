"""What one step computes, against plain PyTorch."""

import pytest
import torch

import dalsegno
from dalsegno import DalsegnoError, InputError
from dalsegno.engine.building import load_weights, rebuild_recipe
from dalsegno.engine.steps.stream import load_order, training_orders
from dalsegno.runs.folder import RunFolder
from tests.helpers import (
    assert_same_result,
    checkpoint_weights,
    interrupted_after,
    model_weights,
    rows_with,
)
from tests.recipes import GAN, REGRESSION, Generator

KEEP_ALL = ["checkpoint.every=1", "checkpoint.keep=100"]


def start_and_batches(run):
    """The recipe at step 0 and the run's batches, to train on by hand."""
    record = RunFolder(run).read_record()
    recipe = rebuild_recipe(record.config, record.facts, trust_code=True)
    load_weights(recipe, checkpoint_weights(run, 0), run)
    source = recipe.data("train")
    orders = training_orders(
        source,
        record.timeline,
        first_step=0,
        seed=0,
        batch_size=8,
        micro_batch_size=8,
        slots_here=range,
    )
    return recipe, [load_order(source, order).batch for order in orders]


def test_the_loop_equals_a_plain_one(train):
    settings = ["model.dropout=0", "optim.model.weight_decay=0.1", "train.ema_decay=0.5"]
    run = train("run", *KEEP_ALL, *settings, "log.every=1")
    recipe, batches = start_and_batches(run)
    model = recipe.model
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
    average = {name: each.detach().clone() for name, each in model.named_parameters()}
    for step, (batch, row) in enumerate(zip(batches, rows_with(run, "loss"), strict=True)):
        prediction = model(batch.x)
        error = (prediction[..., 0] - batch.x.sum(-1)).square()[batch.mask].mean()
        loss = error + 0.01 * prediction.square().mean()
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()
        decay = min(0.5, (1 + step) / (10 + step))
        for name, each in model.named_parameters():
            average[name] = decay * average[name] + (1 - decay) * each.detach()
        expected = [loss.item(), error.item(), norm.item()]
        assert [row["loss"], row["train/error"], row["grad_norm"]] == pytest.approx(expected, 1e-4)
    torch.testing.assert_close(checkpoint_weights(run, 12), recipe.state_dict())
    torch.testing.assert_close(model_weights(run), average)


def test_validation_uses_the_moving_average(train):
    plain, averaged = train("plain"), train("averaged", "train.ema_decay=0.9")
    assert rows_with(plain, "loss") == rows_with(averaged, "loss")
    score = dalsegno.status(averaged)["metrics"]["loss"]
    assert score != dalsegno.status(plain)["metrics"]["loss"]
    assert dalsegno.evaluate(averaged, data=".", trust_code=True)["loss"] == score


@pytest.mark.parametrize("config", [REGRESSION, GAN])
def test_accumulation_equals_one_large_batch(train, monkeypatch, config):
    monkeypatch.setattr(torch, "rand", torch.zeros)  # the one draw keyed by micro-batch
    whole = train("whole", "model.dropout=0", config=config)
    split = train("split", "model.dropout=0", "train.micro_batch_size=3", config=config)
    torch.testing.assert_close(model_weights(split), model_weights(whole))
    for row, expected in zip(rows_with(split, "step"), rows_with(whole, "step"), strict=True):
        assert row == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("recompute", ["false", "true"])
@pytest.mark.parametrize(("micro_batch_size", "passes_a_step"), [(8, 1), (4, 4)])
def test_a_gan_advances_statistics_once_for_each_example(
    train, monkeypatch, micro_batch_size, passes_a_step, recompute
):
    passes = []
    forward = Generator.forward
    monkeypatch.setattr(
        Generator, "forward", lambda self, x: passes.append(self.training) or forward(self, x)
    )
    settings = [
        "model.batch_norm=true",
        "task.discriminator_start=0",
        f"train.micro_batch_size={micro_batch_size}",
        f"train.activation_checkpointing={recompute}",
    ]
    weights = model_weights(train("run", *settings, config=GAN))
    assert sum(passes) == 12 * passes_a_step
    assert weights["centre.examples"] == 12 * 8
    assert weights["layers.0.norm.num_batches_tracked"] == 12 * 8 // micro_batch_size


def test_a_delayed_discriminator_and_the_teacher_stay_out_of_it(train):
    run = train("run", *KEEP_ALL, config=GAN)
    start, waiting, started = (checkpoint_weights(run, step) for step in (0, 4, 5))
    name = "discriminator.0.weight"
    assert torch.equal(start[name], waiting[name])
    assert not torch.equal(start[name], started[name])
    assert not any(name.startswith("teacher") for name in start)
    assert [row["step"] for row in rows_with(run, "loss/discriminator")] == [6, 8, 10, 12]


def test_activation_checkpointing_changes_nothing(train):
    recomputed = train("a", "model.batch_norm=true", "train.activation_checkpointing=true")
    assert_same_result(recomputed, train("b", "model.batch_norm=true"))


@pytest.mark.slow
def test_a_compiled_run_resumes_exactly_and_is_close_to_a_plain_one(train):
    settings = ["model.dropout=0", "train.steps=4", "validate.samples_every=null"]
    with interrupted_after(2):
        train("broken", *settings, "train.compile=true")
    compiled = train("compiled", *settings, "train.compile=true")
    assert_same_result(train("broken", *settings, "train.compile=true"), compiled)
    torch.testing.assert_close(model_weights(compiled), model_weights(train("plain", *settings)))


@pytest.mark.parametrize("kind", ["loss", "gradient"])
def test_a_non_finite_update_is_skipped_and_poisons_nothing(train, kind):
    run = train("run", *KEEP_ALL, f"task.nan_{kind}_steps=[4]", "model.batch_norm=true")
    assert rows_with(run, "skipped") == [
        {"step": 5, "skipped": "model", "reason": f"non-finite {kind}"}
    ]
    weights = model_weights(run)
    assert weights["layers.0.norm.num_batches_tracked"] == 11
    assert all(each.isfinite().all() for each in weights.values())
    assert f"non-finite {kind}" in (run / "train.log").read_text()


def test_a_streak_stops_the_run_with_its_last_good_checkpoint(train, tmp_path):
    streak = [f"task.nan_loss_steps={list(range(4, 12))}", "train.max_skipped=6"]
    with pytest.raises(DalsegnoError, match="6 updates in a row") as stop:
        train("run", *streak)
    assert stop.value.exit_status == 1
    assert RunFolder(tmp_path / "run").newest_checkpoint().step >= 4
    assert all(each.isfinite().all() for each in checkpoint_weights(tmp_path / "run", 4).values())
    assert dalsegno.status(train("run", amend=True))["finished"]


def test_fp16_lowers_its_scale_until_gradients_fit(train):
    run = train("run", "train.precision=fp16", "train.steps=30", "train.max_skipped=1")
    overflows = rows_with(run, "skipped")
    assert {row["reason"] for row in overflows} == {"fp16 overflow"}
    progress = RunFolder(run).newest_checkpoint().state.progress
    assert progress.groups["model"].loss_scale == 2 ** (16 - len(overflows))
    reference = rows_with(train("fp32", "train.steps=30"), "grad_norm")[-1]["grad_norm"]
    assert rows_with(run, "grad_norm")[-1]["grad_norm"] == pytest.approx(reference, rel=0.9)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_example_is_reported_in_its_own_words(train, workers):
    with pytest.raises(InputError) as error:
        train("run", "data.broken_index=20", f"data.workers={workers}")
    assert str(error.value) == "20.bin: it is torn\nMend it."


def test_optimizer_keys_must_name_the_recipes_groups(train):
    with pytest.raises(InputError, match="parameter groups are discriminator, generator"):
        train("run", "optim.genrator.lr=1", config=GAN)
