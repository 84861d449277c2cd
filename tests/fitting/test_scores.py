"""Scores are those of the whole validation set, and batching changes nothing in silence."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dalsegno
from dalsegno import InputError
from tests import processes
from tests.fitting.plain import Net, Points, assert_resumes_exactly, fit, squared_error
from tests.helpers import interrupted_after, model_weights

DIVIDED = {"train.micro_batch_size": 2}


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(1, 20, rng.integers(2, 12)).tolist() for _ in range(count)]


def pad(rows):
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, -100)


def token_loss(model, tokens):
    return F.cross_entropy(model(tokens[:, :-1].clamp(min=0)).transpose(1, 2), tokens[:, 1:])


def count_tokens(tokens):
    return (tokens[:, 1:] >= 0).sum()


def bigrams():
    model = nn.Embedding(20, 20)
    return {
        "model": model,
        "dataset": sentences(32, 0),
        "val": sentences(21, 1),
        "collate": pad,
        "loss": token_loss,
        "optimizer": torch.optim.SGD(model.parameters(), 1.0),
    }


def fit_bigrams(out):
    fit(bigrams, out, count=count_tokens)


def test_count_gives_the_mean_over_tokens_however_a_batch_is_divided(tmp_path):
    status, given = fit(bigrams, tmp_path / "whole", count=count_tokens)
    expected = token_loss(given["model"], pad(given["val"])).item()
    assert status["metrics"]["loss"] == pytest.approx(expected, abs=1e-6)
    fit(bigrams, tmp_path / "divided", count=count_tokens, overrides=DIVIDED)
    torch.testing.assert_close(*(model_weights(tmp_path / each) for each in ("whole", "divided")))


@pytest.mark.slow
def test_processes_weigh_by_the_count(tmp_path):
    fit_bigrams(tmp_path / "one")
    for _ in range(2):  # the second time they find it finished, and try the loss together
        started = processes.start(partial(fit_bigrams, tmp_path / "two"), ranks=2)
        assert processes.exit_statuses(started) == [0, 0]
    torch.testing.assert_close(model_weights(tmp_path / "one"), model_weights(tmp_path / "two"))


def test_a_micro_batch_with_no_tokens_adds_nothing(tmp_path):
    data = {
        "dataset": [[1, -100], [1, 2, 3]] * 8,
        "val": [[1, -100], [2, 3]],
        "count": count_tokens,
    }
    fit(bigrams, tmp_path / "whole", **data)
    status, _ = fit(bigrams, tmp_path / "divided", **data, overrides={"train.micro_batch_size": 1})
    torch.testing.assert_close(*(model_weights(tmp_path / each) for each in ("whole", "divided")))
    assert status["metrics"]["loss"] > 0


def contrastive(model, batch):
    return F.cross_entropy(model(batch[0]) @ batch[1].T, torch.arange(len(batch[0])))


def noisy(model, batch):
    return F.mse_loss(model(batch[0] + 0.3 * torch.randn_like(batch[0])), batch[1])


NO_MEANS = {
    "tokens": bigrams,
    "sum": lambda: {"loss": lambda model, batch: len(batch[0]) * squared_error(model, batch)},
    "noisy sum": lambda: {"loss": lambda model, batch: len(batch[0]) * (9 + noisy(model, batch))},
    "root": lambda: {"loss": lambda model, batch: squared_error(model, batch).sqrt()},
    "contrastive": lambda: {"loss": contrastive},
}


@pytest.mark.parametrize("name", NO_MEANS)
def test_a_loss_that_is_no_mean_over_examples(tmp_path, capsys, name):
    with pytest.raises(InputError, match=r"(?s)not a mean over examples.*count="):
        fit(NO_MEANS[name], tmp_path, overrides=DIVIDED)
    assert not list(tmp_path.iterdir())
    fit(NO_MEANS[name], tmp_path, steps=1)
    assert "scores depend on the batch size" in capsys.readouterr().err


def test_counting_the_examples_accepts_it(tmp_path):
    given = {"loss": contrastive, "count": lambda batch: len(batch[0])}
    assert fit(lambda: given, tmp_path, overrides=DIVIDED)[0]["finished"]


def test_noise_is_not_taken_for_another_mean(tmp_path, capsys):
    generator = torch.Generator().manual_seed(0)

    def loss(model, batch):
        return noisy(model, batch) + torch.rand(len(batch[0]), generator=generator).mean()

    fit(dict, tmp_path, loss=loss, overrides=DIVIDED, steps=1)
    said = capsys.readouterr().err
    assert "not a mean" not in said
    assert "Batch norm, as in body.1" in said


def test_a_score_that_is_no_mean_cannot_rank_checkpoints(tmp_path):
    def loss(model, batch):
        return {"loss": squared_error(model, batch), "worst": model(batch[0]).abs().max()}

    with pytest.raises(InputError, match=r"(?s)'worst' is not a mean.*metrics="):
        fit(
            dict,
            tmp_path,
            loss=loss,
            overrides={"monitor": {"metric": "worst", "direction": "min"}},
        )


@pytest.mark.parametrize(
    ("guard", "keys", "message"),
    [(True, DIVIDED, "each micro-batch"), (False, {}, "in validation")],
)
def test_an_optimizer_in_the_loss(tmp_path, guard, keys, message):
    critic = nn.Linear(4, 1)
    optimizer, before = torch.optim.SGD(critic.parameters(), 0.1), critic.weight.clone()

    def loss(model, batch):
        if model.training or not guard:
            critic(batch[0]).mean().backward()
            optimizer.step()
        return squared_error(model, batch)

    with pytest.raises(InputError, match=message):
        fit(dict, tmp_path, loss=loss, overrides=keys)
    assert torch.equal(critic.weight, before)
    assert critic.weight.grad is None


def test_a_loss_that_needs_input_gradients(tmp_path):
    def loss(model, batch):
        x = batch[0].requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return (slope - 1).square().mean()

    _, given = assert_resumes_exactly(lambda: {"loss": loss}, tmp_path)
    expected = loss(given["model"].eval(), [Points(12, seed=1).x]).item()
    assert dalsegno.status(tmp_path / "broken")["metrics"]["loss"] == pytest.approx(expected)


def test_a_gradient_from_before_the_run_is_dropped(tmp_path):
    def setup():
        model = Net()
        model.head.bias.sum().mul(100).backward()
        return {"model": model}

    fit(dict, tmp_path / "clean")
    fit(setup, tmp_path / "tried")
    torch.testing.assert_close(model_weights(tmp_path / "clean"), model_weights(tmp_path / "tried"))


def overshooting():
    """Validation is best early: its targets are half of those in training."""
    model, val = nn.Linear(4, 1), [(x, y / 2) for x, y in Points(12, seed=1)]
    return {"model": model, "val": val, "optimizer": torch.optim.SGD(model.parameters(), 0.04)}


def worst_error(model, batches):
    assert len(batches) == 2
    assert not model.training
    return {"worst": max((model(x) - y).abs().max() for x, y in batches)}


@pytest.mark.parametrize(
    ("keys", "is_best"),
    [
        ({"validate.patience": 2}, True),
        ({"monitor": {"metric": "worst", "direction": "min"}}, True),
        ({"validate.patience": 2, "checkpoint.export": "last"}, False),
        ({}, False),
    ],
)
def test_the_status_has_the_scores_of_the_model_that_comes_back(tmp_path, keys, is_best):
    run = partial(fit, overshooting, tmp_path, steps=40, metrics=worst_error, overrides=keys)
    with interrupted_after(5):
        run()
    for status, given in (run(), run()):
        x, y = torch.utils.data.default_collate(given["val"])
        errors = (given["model"](x) - y).detach()
        expected = {"loss": errors.square().mean().item(), "worst": errors.abs().max().item()}
        assert status["metrics"] == pytest.approx(expected)
        assert (status["exported_step"] < status["step"]) == is_best


class Indexed(Points):
    def __getitem__(self, index):
        return (*super().__getitem__(index), index)


def batches_of(out, **given):
    batches = []

    def loss(model, batch):
        batches.append(batch[2].tolist())
        return squared_error(model, batch)

    fit(dict, out, dataset=Indexed(64), val=None, loss=loss, steps=160, **given)
    return batches


def test_weights(tmp_path):
    weights = torch.tensor([0.0, 1, 2, 5] * 16)
    drawn = Counter(index % 4 for batch in batches_of(tmp_path, weights=weights) for index in batch)
    assert 0 not in drawn
    assert [drawn[kind] / 1280 for kind in (1, 2, 3)] == pytest.approx(
        [1 / 8, 2 / 8, 5 / 8], abs=0.03
    )
    with pytest.raises(InputError, match="the train data"):
        batches_of(tmp_path, weights=weights.flip(0))


def test_lengths(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 100, 64)
    batches = batches_of(tmp_path, lengths=lengths)
    assert sorted(index for batch in batches[:8] for index in batch) == list(range(64))
    padded = sum(8 * lengths[batch].max() for batch in batches)
    assert padded < 1.4 * sum(lengths[batch].sum() for batch in batches)  # 1.75 at random


def test_weights_and_lengths_resume(tmp_path):
    assert_resumes_exactly(lambda: {"weights": range(32), "lengths": [3, 1] * 16}, tmp_path)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"weights": [1, 2]}, "dataset has 32 items"),
        ({"weights": [1] * 31 + [float("nan")]}, r"weights\[31\] is nan"),
        ({"weights": [0] * 32}, "all 0"),
        ({"lengths": len}, "not a sequence of numbers"),
        ({"count": "tokens"}, "count= is a str"),
        ({"count": lambda batch: batch[1]}, r"count function gave shape \(8, 1\)"),
        ({"metrics": lambda model, batches: 0.5}, "gave a float"),
        ({"metrics": lambda model, batches: {"f1": [1, 2]}}, "'f1' is not one number"),
        ({"metrics": worst_error, "val": None}, "no validation data"),
        ({"metrics": worst_error, "overrides": {"monitor.metric": "worst"}}, "monitor.direction"),
        ({"optimizer": [torch.optim.SGD(Net().parameters())] * 2}, "(?s)one optimizer.*Recipe"),
        ({"val": Points(8), "overrides": {"validate.at_start": True}}, "8 of 8 validation items"),
    ],
)
def test_refusals(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        fit(lambda: given, tmp_path)
