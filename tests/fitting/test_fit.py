import copy
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

import dalsegno
from dalsegno import InputError
from tests import processes
from tests.fitting.plain import (
    KEYS,
    Net,
    Points,
    assert_resumes_exactly,
    fit,
    resumed,
    squared_error,
)
from tests.helpers import assert_same_result, interrupted_after, model_weights, rows_with

SCHEDULERS = {
    "step": lambda o: lr_scheduler.StepLR(o, 2, 0.5),
    "multi-step": lambda o: lr_scheduler.MultiStepLR(o, [2, 7]),
    "lambda": lambda o: lr_scheduler.LambdaLR(o, lambda step: 1 / (1 + step)),
    "one-cycle": lambda o: lr_scheduler.OneCycleLR(o, [0.1, 0.02], total_steps=12),
    "cyclic": lambda o: lr_scheduler.CyclicLR(o, 0.001, 0.05, 2, mode="triangular2"),
    "restarts": lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2, 2),
    "sequential": lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o, total_iters=4), lr_scheduler.CosineAnnealingLR(o, 8)], [4]
    ),
    "swa": lambda o: torch.optim.swa_utils.SWALR(o, 0.001, 5),
}


def with_optimizer(kind=torch.optim.AdamW, scheduler=None, every="step", dropout=0.1, **options):
    def setup():
        model = Net(dropout)
        groups = [
            {"params": model.body.parameters()},
            {"params": model.head.parameters(), "lr": 0.003},
        ]
        optimizer = kind(groups, **{"lr": 0.01, **options})
        given = {"model": model, "optimizer": optimizer}
        if scheduler:
            given |= {"scheduler": scheduler(optimizer), "scheduler_every": every}
        return given

    return setup


class Recording(Points):
    """It tells a plain loop which items each step had."""

    order = None

    def __getitem__(self, index):
        return (*super().__getitem__(index), index)


@pytest.mark.parametrize("every", ["step", "epoch"])
def test_it_equals_a_plain_loop_over_the_same_batches(tmp_path, every):
    setup = with_optimizer(torch.optim.SGD, SCHEDULERS["step"], every, dropout=0, momentum=0.9)
    batches = []

    def loss(model, batch):
        if model.training:
            batches.append(batch)
        return squared_error(model, batch)

    _, given = fit(setup, tmp_path, loss=loss, steps=None, epochs=5)

    torch.manual_seed(0)
    plain = setup()
    assert len(batches) == 20
    for number, batch in enumerate(batches, start=1):
        plain["optimizer"].zero_grad()
        squared_error(plain["model"], batch).backward()
        plain["optimizer"].step()
        if every == "step" or number % 4 == 0:
            plain["scheduler"].step()
    expected = plain["model"].state_dict()
    torch.testing.assert_close(given["model"].state_dict(), expected, rtol=0, atol=0)
    fresh = Net()
    fresh.load_state_dict(safetensors.torch.load_file(tmp_path / "model" / "model.safetensors"))
    torch.testing.assert_close(fresh.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "name", ["Adadelta", "Adafactor", "Adagrad", "ASGD", "NAdam", "RMSprop", "Rprop"]
)
def test_torchs_optimizers_resume(tmp_path, name):
    assert_resumes_exactly(with_optimizer(getattr(torch.optim, name)), tmp_path)


@pytest.mark.parametrize("name", SCHEDULERS)
def test_torchs_schedulers_resume(tmp_path, name):
    assert_resumes_exactly(with_optimizer(scheduler=SCHEDULERS[name]), tmp_path)
    assert len({row["lr"] for row in rows_with(tmp_path / "whole", "lr")}) > 1


def test_sparse_gradients(tmp_path):
    def setup():
        model = nn.Embedding(32, 1, sparse=True)
        return {
            "model": model,
            "dataset": Recording(),
            "val": None,
            "loss": lambda model, batch: F.mse_loss(model(batch[2]), batch[1]),
            "optimizer": torch.optim.SparseAdam(model.parameters(), lr=0.1),
        }

    assert_resumes_exactly(setup, tmp_path)


def test_the_plateau_scheduler_gets_the_validation_loss(tmp_path):
    def plateau(optimizer):
        return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.99)

    whole, _ = assert_resumes_exactly(with_optimizer(scheduler=plateau, every="epoch"), tmp_path)
    assert whole["scheduler"].best == rows_with(tmp_path / "whole", "val/loss")[0]["val/loss"]
    assert whole["optimizer"].param_groups[0]["lr"] == 0.01 / 4


class History(dalsegno.Callback):
    def __init__(self):
        self.steps, self.validated = [], []

    def on_step(self, model, step, values):
        self.steps.append((step, values["loss"]))

    def on_validation(self, model, step, metrics):
        self.validated.append((step, metrics["loss"]))
        model.eval()

    def state_dict(self):
        return {"steps": self.steps, "validated": self.validated}

    def load_state_dict(self, state):
        vars(self).update(state)


def test_callbacks_see_every_step_once_and_keep_their_state(tmp_path):
    whole, broken = assert_resumes_exactly(lambda: {"callbacks": [History()]}, tmp_path)
    history = broken["callbacks"][0]
    assert history.state_dict() == whole["callbacks"][0].state_dict()
    assert [step for step, _ in history.steps] == list(range(1, 13))
    assert [step for step, _ in history.validated] == [4, 8, 12]
    assert broken["model"].body[1].num_batches_tracked == 12


def test_a_finished_run_fills_new_objects(tmp_path):
    def setup():
        return {**with_optimizer(scheduler=SCHEDULERS["step"])(), "callbacks": [History()]}

    (_, first), (status, again) = fit(setup, tmp_path), fit(setup, tmp_path)
    assert status["finished"]
    for name in ("model", "optimizer", "scheduler"):
        torch.testing.assert_close(
            *(
                {k: v for k, v in each[name].state_dict().items() if k != "param_groups"}
                for each in (first, again)
            )
        )
    assert again["callbacks"][0].steps == first["callbacks"][0].steps


def test_a_notebook_calls_it_again_with_the_same_objects(tmp_path):
    setup = with_optimizer(scheduler=SCHEDULERS["one-cycle"])
    fit(setup, tmp_path / "whole")
    torch.manual_seed(0)
    objects = setup()
    status, _ = resumed(lambda: objects, tmp_path / "broken")
    assert_same_result(tmp_path / "whole", tmp_path / "broken")
    assert (status["exact"], status["amendments"]) == (True, [])


def test_another_rate_is_refused_and_then_amended(tmp_path):
    with interrupted_after(6):
        fit(with_optimizer(), tmp_path)
    with pytest.raises(InputError, match=r"given.groups.0.lr: 0.01 -> 0.5"):
        fit(with_optimizer(lr=0.5), tmp_path)
    status, given = fit(with_optimizer(lr=0.5), tmp_path, amend=True)
    assert [row["lr"] for row in rows_with(tmp_path, "lr")] == [0.01] * 3 + [0.5] * 3
    assert given["optimizer"].state[given["model"].head.bias]["step"] == 12
    assert status["exact"] is None


def test_other_data_is_refused(tmp_path):
    with interrupted_after(3):
        fit(dict, tmp_path)
    with pytest.raises(InputError, match="the train data"):
        fit(dict, tmp_path, dataset=Points(seed=5))


class Tied(Net):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight

    def prepare(self, x):
        return self.second(self.first(x))


class Lazy(Net):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())

    def prepare(self, x):
        return self.first(x)


class Centred(Net):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", None)

    def prepare(self, x):
        if self.training:
            self.centre = x.mean(0) if self.centre is None else 0.9 * self.centre + 0.1 * x.mean(0)
        return x - self.centre


@pytest.mark.parametrize("kind", [Tied, Lazy, Centred])
def test_habits_of_models(tmp_path, kind):
    _, broken = assert_resumes_exactly(lambda: {"model": kind()}, tmp_path)
    torch.testing.assert_close(broken["model"].state_dict(), model_weights(tmp_path / "whole"))
    if kind is not Centred:  # torch itself does not load into a buffer that is None
        kind().load_state_dict(model_weights(tmp_path / "whole"))


def test_a_submodule_stays_in_eval_and_a_whole_model_does_not(tmp_path):
    def setup():
        model = Net()
        model.body[1].eval()
        return {"model": model}

    _, broken = assert_resumes_exactly(setup, tmp_path)
    assert broken["model"].body[1].num_batches_tracked == 0
    _, given = fit(lambda: {"model": Net().eval()}, tmp_path / "eval")
    assert given["model"].body[1].num_batches_tracked == 12


class Swap:
    """Freezes the head and releases the body."""

    def on_step(self, model, step, values):
        if step == 2:
            self.at_swap = copy.deepcopy(model.state_dict())
            model.head.requires_grad_(False)
            model.body.requires_grad_(True)


@pytest.mark.slow
@pytest.mark.parametrize("has_optimizer", [False, True])
def test_freezing_and_releasing_in_mid_run(tmp_path, has_optimizer):
    def setup():
        given = with_optimizer()() if has_optimizer else {"model": Net()}
        given["model"].body.requires_grad_(False)
        return {**given, "callbacks": [Swap()]}

    _, broken = assert_resumes_exactly(setup, tmp_path)
    at_swap, model = broken["callbacks"][0].at_swap, broken["model"]
    assert torch.equal(model.head.weight, at_swap["head.weight"])
    assert not torch.equal(model.body[0].weight, at_swap["body.0.weight"])


class FreezesItself(Net):
    calls = 0

    def prepare(self, x):
        self.calls += 1
        if self.calls == 2:
            self.head.requires_grad_(False)
        return x


def test_freezing_inside_forward(tmp_path):
    assert_resumes_exactly(lambda: {"model": FreezesItself()}, tmp_path)


def test_a_group_added_in_mid_run_and_a_parameter_in_the_loss(tmp_path):
    def setup():
        model, scale = Net(), nn.Parameter(torch.ones(()))
        optimizer = torch.optim.Adam([*model.head.parameters(), scale], lr=0.01)

        class Grow:
            def on_step(self, model, step, values):
                if step == 2:
                    optimizer.add_param_group({"params": list(model.body.parameters()), "lr": 0.1})

        def loss(model, batch):
            return F.mse_loss(scale * model(batch[0]), batch[1])

        return {"model": model, "optimizer": optimizer, "loss": loss, "callbacks": [Grow()]}

    whole, broken = assert_resumes_exactly(setup, tmp_path)
    scales = [each["optimizer"].param_groups[0]["params"][-1] for each in (whole, broken)]
    assert scales[0] == scales[1] != 1
    assert set(model_weights(tmp_path / "whole")) == set(Net().state_dict())


def test_a_transformers_model(tmp_path):
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=8, vocab_size=20, n_positions=8)
    tokens = torch.randint(20, (32, 8), generator=torch.Generator().manual_seed(0))

    def setup():
        return {
            "model": transformers.GPT2LMHeadModel(config).eval(),
            "dataset": [{"input_ids": row, "labels": row} for row in tokens],
            "val": None,
            "loss": lambda model, batch: model(**batch),
        }

    assert_resumes_exactly(setup, tmp_path)
    transformers.GPT2LMHeadModel(config).load_state_dict(model_weights(tmp_path / "broken"))


def test_the_run_opens_without_the_users_code(tmp_path, cli):
    def loss(model, batch):
        error = squared_error(model, batch)
        return {"loss": error, "root": error.sqrt().item()}

    status, given = fit(dict, tmp_path / "run", loss=loss, overrides={"train.ema_decay": 0.5})
    assert set(status["metrics"]) == {"loss", "root"}
    assert cli("status", tmp_path / "run", "--json").json["exact"] is None
    assert cli("report", tmp_path / "run", "--out", tmp_path / "page.html").status == 0
    assert cli("export", tmp_path / "run", "--step", 12, "--out", tmp_path / "m").status == 0
    torch.testing.assert_close(
        dalsegno.load(tmp_path / "m").state_dict(), given["model"].state_dict()
    )
    assert "Run that script again" in cli("train", "--out", tmp_path / "run", "train.steps=20").err


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from Points()


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (lambda: {"dataset": Stream()}, "(?s)only be iterated.*shards"),
        (lambda: {"dataset": torch.utils.data.DataLoader(Points())}, "Pass its dataset"),
        (lambda: {"loss": nn.MSELoss()}, "function of the model and a batch"),
        (lambda: {"loss": lambda m, b: m(b[0])}, r"'loss' has shape \(8, 1\)"),
        (lambda: {"loss": lambda m, b: {"mse": squared_error(m, b)}}, "gave a dict of mse"),
        (lambda: {"loss": lambda m, b: squared_error(m, b).detach()}, "nothing would be learned"),
        (lambda: {"callbacks": [print]}, "never be called"),
        (lambda: {"optimizer": torch.optim.SGD(Net().parameters())}, "none of the model's"),
        (lambda: {"optimizer": torch.optim.LBFGS(Net().parameters())}, "needs a closure"),
        (with_optimizer(scheduler=SCHEDULERS["step"], every=None), "scheduler_every="),
        (
            with_optimizer(
                scheduler=lambda o: lr_scheduler.ReduceLROnPlateau(o, "max"), every="epoch"
            ),
            "seeks a max",
        ),
        (lambda: {**with_optimizer()(), "overrides": {"optim.model.lr": 1}}, "both optimizer="),
        (lambda: {"overrides": {"train.processes": 2}}, "torchrun"),
    ],
)
def test_refusals(tmp_path, setup, message):
    with pytest.raises(InputError, match=message):
        fit(setup, tmp_path)


def fit_unseeded(out):
    torch.seed()
    model = Centred()
    keys = {**KEYS, "checkpoint.every": 3, "data.workers": 1}
    # Centring on the batch makes the loss depend on it, which `count` accepts.
    options = {"steps": 8, "batch_size": 8, "count": lambda batch: len(batch[0])}
    dalsegno.fit(model, Points(), squared_error, out=out, overrides=keys, **options)
    rank = torch.distributed.get_rank()
    safetensors.torch.save_file(model.state_dict(), out.parent / f"rank-{rank}.safetensors")


def test_processes_train_one_model_even_if_the_script_seeds_none(tmp_path):
    from functools import partial

    started = processes.start(partial(fit_unseeded, tmp_path / "run"), ranks=2)
    assert processes.exit_statuses(started) == [0, 0]
    for rank in (0, 1):
        in_place = safetensors.torch.load_file(tmp_path / f"rank-{rank}.safetensors")
        torch.testing.assert_close(in_place, model_weights(tmp_path / "run"))


def test_the_readmes_example(tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    (example,) = [
        each for each in re.findall(r"```python\n(.*?)```", readme, re.S) if "fit(" in each
    ]
    assert len([line for line in example.splitlines() if line.strip()]) <= 10
    (tmp_path / "train.py").write_text(example)
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True)
    (record,) = tmp_path.glob("runs/*/run.json")
    assert json.loads(record.read_text())["code"]["hashes"].keys() == {"train.py"}
    losses = [row["loss"] for row in rows_with(record.parent, "loss")]
    assert losses[-1] < losses[0] / 2
