"""A script that was edited must not get the old run."""

import copy
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import dalsegno
from dalsegno import InputError
from tests.fitting.plain import Net, Points, fit, squared_error
from tests.helpers import assert_same_result, interrupted_after, snapshot


def with_relu():
    model = Net()
    model.body[2] = nn.ReLU()
    return {"model": model}


def absolute_error(model, batch):
    return F.l1_loss(model(batch[0]), batch[1])


def detached(model, batch):
    return F.mse_loss(model.head(model.body(batch[0]).detach()), batch[1])


def doubling(items):
    return [2 * each for each in torch.utils.data.default_collate(items)]


EDITS = {
    "activation": (with_relu, r"model.body.2: Tanh\(\) -> ReLU\(\)"),
    "dropout": (lambda: {"model": Net(0.5)}, "model.body.3.p was 0.1 and is 0.5"),
    "loss": (lambda: {"loss": absolute_error}, "(?s)absolute_error.*the loss on the same batch"),
    "gradient": (lambda: {"loss": detached}, "the gradient's norm on the same batch"),
    "collate": (lambda: {"collate": doubling}, "the function doubling"),
    "metrics": (lambda: {"metrics": lambda model, batches: {}}, "metrics: none -> code"),
}


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_refused_by_name_and_changes_nothing(tmp_path, name, is_finished):
    if is_finished:
        fit(dict, tmp_path)
    else:
        with interrupted_after(5):
            fit(dict, tmp_path)
    setup, message = EDITS[name]
    given, files = {"model": Net(), **setup()}, snapshot(tmp_path)
    weights = copy.deepcopy(given["model"].state_dict())
    with pytest.raises(InputError, match=f"{message}(?s:.*)fresh=True"):
        fit(lambda: given, tmp_path)
    torch.testing.assert_close(given["model"].state_dict(), weights, rtol=0, atol=0)
    assert snapshot(tmp_path) == files


def test_an_edit_that_computes_the_same_is_let_through(tmp_path):
    def rewritten(network, pair):
        inputs, targets = pair
        return {"loss": (network(inputs) - targets).square().mean(), "size": len(inputs)}

    first, _ = fit(dict, tmp_path)
    assert fit(dict, tmp_path, loss=rewritten)[0] == first


def test_a_notebook_cell_with_the_same_objects(tmp_path):
    model, cell = Net(), {"F": F, "__name__": "__main__"}
    exec("def loss(model, batch): return F.mse_loss(model(batch[0]), batch[1])", cell)
    fit(dict, tmp_path, model=model, loss=cell["loss"])
    exec("def loss(model, batch): return F.huber_loss(model(batch[0]), batch[1])", cell)
    with pytest.raises(InputError, match="the function loss: code"):
        fit(dict, tmp_path, model=model, loss=cell["loss"])


def test_without_checkpoints_the_outline_decides(tmp_path):
    fit(dict, tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    assert fit(dict, tmp_path)[0]["finished"]
    with pytest.raises(InputError, match="ReLU"):
        fit(with_relu, tmp_path)


def test_another_rate_for_an_optimizer_in_the_loss(tmp_path):
    def setup(rate):
        optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters(), rate)
        return lambda: {"loss": lambda model, batch: optimizer and squared_error(model, batch)}

    fit(setup(0.1), tmp_path)
    with pytest.raises(InputError, match=r"the optimizer beside.loss.optimizer: .*0\.1.*0\.2"):
        fit(setup(0.2), tmp_path)


def test_fresh_sets_the_run_aside(tmp_path):
    out = tmp_path / "run"
    fit(dict, out, overrides={"monitor.metric": "loss"})
    files = {path.relative_to(out): content for path, content in snapshot(out).items()}
    with pytest.raises(InputError, match="not a mean"):
        summed = {"loss": lambda model, batch: len(batch[0]) * squared_error(model, batch)}
        fit(lambda: summed, out, fresh=True, overrides={"train.micro_batch_size": 4})
    assert [path.name for path in tmp_path.iterdir()] == ["run"]

    status, _ = fit(with_relu, out, fresh=True)
    fit(with_relu, tmp_path / "new", fresh=True)
    assert_same_result(out, tmp_path / "new")
    assert status["exported_step"] == 12
    aside = tmp_path / "run.old-1"
    assert {path.relative_to(aside): each for path, each in snapshot(aside).items()} == files
    fit(dict, out, fresh=True)
    assert dalsegno.status(tmp_path / "run.old-2")["finished"]


def test_fresh_does_not_take_over_a_mirror(tmp_path):
    keys = {"checkpoint.mirror": str(tmp_path / "store")}
    fit(dict, tmp_path / "run", overrides=keys)
    with pytest.raises(InputError, match="mirror of another run"):
        fit(dict, tmp_path / "run", overrides=keys, fresh=True)


def test_an_amended_run_is_scored_again_and_held_to_the_new_code(tmp_path):
    fit(dict, tmp_path, overrides={"monitor.metric": "loss"})
    status, given = fit(with_relu, tmp_path, overrides={"monitor.metric": "loss"}, amend=True)
    batch = torch.utils.data.default_collate(list(Points(12, seed=1)))
    assert status["metrics"]["loss"] == pytest.approx(
        squared_error(given["model"].eval(), batch).item()
    )
    assert fit(with_relu, tmp_path, overrides={"monitor.metric": "loss"})[0] == status
    with pytest.raises(InputError, match="Tanh"):
        fit(dict, tmp_path, overrides={"monitor.metric": "loss"})
