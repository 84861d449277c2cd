"""The scripts in `examples`, against plain loops and against a real kill."""

import os
import runpy
import signal
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import dalsegno
from dalsegno.runs.folder import RunFolder
from tests import processes
from tests.fitting.plain import KEYS
from tests.helpers import assert_same_result, rows_with

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
SHORTER = {
    "dcgan": {"epochs": 2},
    "ema_classifier": {"epochs": 12},
    "lora": {"steps": 4, "overrides": {"validate.every": 2}},
}


def arguments(name, **keys):
    given = runpy.run_path(str(EXAMPLES / f"{name}.py"))["arguments"]()
    if name == "lora":
        given["val"] = given["val"][:12]
    keys = {**KEYS, **given.get("overrides", {}), **SHORTER[name].get("overrides", {}), **keys}
    return {**given, **SHORTER[name], "overrides": keys}


def recorded_fit(name, out):
    """Also returns each call of the loss: its mode, its batch and the state of the generator."""
    given, calls = arguments(name), []

    def loss(model, batch, inner=given["loss"]):
        calls.append((model.training, batch, torch.get_rng_state()))
        return inner(model, batch)

    return dalsegno.fit(**{**given, "loss": loss}, out=out), given, calls


def plain_loop(name, calls, score):
    """The score at each validation, given the batches that the run had."""
    given, scores, held_out = arguments(name), [], []
    model, optimizer = given["model"], given["optimizer"]
    for training, batch, state in [*calls, (True, None, None)]:
        if not training:
            held_out.append((batch, state))
            continue
        if held_out:
            with torch.no_grad():
                model.eval()
                scores.append(score(given, held_out))
            held_out = []
        if batch is not None:
            torch.set_rng_state(state)
            optimizer.zero_grad()
            loss = given["loss"](model.train(), batch)
            (loss if torch.is_tensor(loss) else loss["loss"]).backward()
            optimizer.step()
            for callback in given.get("callbacks", ()):
                callback.on_step(model, 0, {})
    return scores


def assert_scores(run, expected):
    rows = rows_with(run, "val/loss")
    assert len(rows) == len(expected) >= 2
    for row, scores in zip(rows, expected, strict=True):
        assert {name: row[f"val/{name}"] for name in scores} == pytest.approx(scores, abs=1e-5)


def fit_until_killed(name, out, last, keys):
    class Kill:
        def on_step(self, model, step, values):
            if step == last:
                os.kill(os.getpid(), signal.SIGKILL)

    given = arguments(name, **keys)
    dalsegno.fit(**{**given, "callbacks": [*given.get("callbacks", ()), Kill()]}, out=out)


def assert_survives_a_kill(name, whole, last, every, **keys):
    out = whole.with_name("killed")
    keys = {**keys, "checkpoint.every": every, "checkpoint.background": False}
    started = processes.start(partial(fit_until_killed, name, out, last, keys))
    assert processes.exit_statuses(started) == [-signal.SIGKILL]
    given = arguments(name, **keys)
    assert dalsegno.fit(**given, out=out)["exact"] is True
    assert_same_result(whole, out)
    return given


def test_the_dcgan(tmp_path):
    def score(given, held_out):
        totals = torch.zeros(2)
        for batch, state in held_out:
            torch.set_rng_state(state)
            totals += len(batch) * torch.stack([*given["loss"](given["model"], batch).values()])
        return dict(zip(["loss", "discriminator"], (totals / 256).tolist(), strict=True))

    _, _, calls = recorded_fit("dcgan", tmp_path / "whole")
    assert_scores(tmp_path / "whole", plain_loop("dcgan", calls, score))
    assert_survives_a_kill("dcgan", tmp_path / "whole", last=45, every=20)


def test_the_classifier(tmp_path):
    def macro_f1(labels, predicted):
        scores = []
        for kind in range(4):
            recall = (predicted[labels == kind] == kind).double().mean()
            precision = (labels[predicted == kind] == kind).double().mean()
            scores.append((2 * precision * recall / (precision + recall)).nan_to_num().item())
        return sum(scores) / 4

    @torch.no_grad()
    def score(given, _held_out=None):
        inputs, labels = given["val"].tensors
        predicted = given["callbacks"][0].average(inputs).argmax(1)
        loss = F.cross_entropy(given["model"](inputs), labels).item()
        return {"loss": loss, "f1": macro_f1(labels, predicted)}

    status, given, calls = recorded_fit("ema_classifier", tmp_path / "whole")
    expected = plain_loop("ema_classifier", calls, score)
    assert_scores(tmp_path / "whole", expected)
    best = max(expected, key=lambda scores: scores["f1"])
    assert best is not expected[-1]
    assert status["metrics"] == pytest.approx(best, abs=1e-5) == score(given)

    divided = {"train.micro_batch_size": 7}
    dalsegno.fit(**arguments("ema_classifier", **divided), out=tmp_path / "divided")
    assert_scores(tmp_path / "divided", expected)
    again = assert_survives_a_kill("ema_classifier", tmp_path / "divided", 115, 100, **divided)
    assert score(again) == pytest.approx(best, abs=1e-5)


def test_distilgpt2_with_lora(tmp_path):
    import transformers

    @torch.no_grad()
    def score(given, _held_out=None):
        total = count = 0
        for row in map(torch.tensor, given["val"]):  # one at a time, with no padding
            logits = given["model"](input_ids=row[None]).logits[0, :-1]
            # In fp32, as the model scores: over 50,000 tokens, fp64 differs by 1.5e-5.
            total += F.cross_entropy(logits, row[1:], reduction="sum").item()
            count += len(row) - 1
        return {"loss": total / count}

    _, _, calls = recorded_fit("lora", tmp_path / "whole")
    expected = plain_loop("lora", calls, score)
    assert_scores(tmp_path / "whole", expected)

    divided = {"train.micro_batch_size": 3}
    status = dalsegno.fit(**arguments("lora", **divided), out=tmp_path / "divided")
    assert_scores(tmp_path / "divided", expected)
    assert status["changes"]["loss"]["before"] == pytest.approx(expected[0]["loss"], abs=1e-5)
    given = assert_survives_a_kill("lora", tmp_path / "divided", last=3, every=1, **divided)

    files = RunFolder(tmp_path / "killed").checkpoints.rglob("*.*")
    model_bytes = sum(each.nbytes for each in given["model"].parameters())
    assert sum(path.stat().st_size for path in files) < 1.2 * model_bytes

    folder = dalsegno.export(tmp_path / "killed", format="transformers", out=tmp_path / "model")
    pipeline = transformers.pipeline("text-generation", str(folder))
    assert score({**given, "model": pipeline.model}) == pytest.approx(expected[-1], abs=1e-4)
    assert pipeline("A class", max_new_tokens=2)[0]["generated_text"].startswith("A class")
