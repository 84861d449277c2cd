"""State outside `state_dict`: a resumed run is the unbroken one, or says that it is not."""

import itertools
import os
import random
import shutil
import subprocess
import sys
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import dalsegno
from tests.fitting.plain import Net, Points, assert_resumes_exactly, fit, resumed, squared_error
from tests.helpers import assert_same_result, interrupted_after
from tests.recipes import REGRESSION, Network, Regression, Sequences

GENERATORS = {
    "numpy": (np.random.default_rng, lambda rng: rng.random()),
    "legacy": (np.random.RandomState, lambda rng: rng.rand()),
    "python": (random.Random, lambda rng: rng.random()),
    "torch": (torch.Generator().manual_seed, lambda rng: torch.rand((), generator=rng).item()),
}


@pytest.mark.parametrize("kind", GENERATORS)
def test_a_generator_on_the_dataset_and_one_on_the_module(tmp_path, kind):
    make, draw = GENERATORS[kind]

    class Noisy(Points):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + draw(self.rng), y

    class Shaky(Net):
        def prepare(self, x):
            return x + draw(self.rng)

    def setup():
        dataset, model = Noisy(), Shaky()
        dataset.rng = make(1)
        model.rng = torch.Generator().manual_seed(2) if kind == "torch" else make(2)
        return {"dataset": dataset, "model": model}

    assert_resumes_exactly(setup, tmp_path, overrides={"data.workers": int(kind == "numpy")})


@dataclass
class Statistics:
    seen: int = 0


class Stateful(Net):
    """Every kind of state at once. Each moves the output, so each must come back."""

    created = 0

    def __init__(self):
        super().__init__()
        self.calls, self.average, self.first = 0, torch.zeros(4), None
        self.alias = self.average
        self.register_buffer("drift", torch.zeros(4), persistent=False)
        self.recent, self.by_call = deque(maxlen=3), {}
        self.array, self.statistics = np.zeros(1), Statistics()
        Stateful.created = 0

    def prepare(self, x):
        self.calls += 1
        Stateful.created += 1
        self.statistics.seen += len(x)
        self.average.lerp_(x.mean(0), 0.5)
        self.drift = self.drift + 0.01
        self.recent.append(x.mean().item())
        self.by_call[self.calls] = np.float32(x.std())
        self.array += 0.01
        if self.first is None:
            self.first, self.late_rng = x[0].clone(), np.random.default_rng(0)
        numbers = [self.calls, Stateful.created, self.statistics.seen, self.late_rng.random()]
        numbers += [*self.recent, *self.by_call.values(), self.array[0]]
        return x + self.alias + self.drift + self.first + 1e-3 * float(sum(numbers))


def test_counters_plain_tensors_and_passing_buffers(tmp_path):
    whole, broken = assert_resumes_exactly(lambda: {"model": Stateful()}, tmp_path)
    assert broken["model"].calls == whole["model"].calls > 12


CALLS = 0


def test_globals_closures_and_a_counter_on_the_dataset(tmp_path):
    class Counting(Points):
        reads = 0

        def __getitem__(self, index):
            self.reads += 1
            x, y = super().__getitem__(index)
            return x + 1e-3 * self.reads, y

    def setup():
        global CALLS
        CALLS, weight = 0, 1.0

        def loss(model, batch):
            global CALLS
            nonlocal weight
            CALLS, weight = CALLS + 1, weight * 0.9
            return (weight + CALLS) * squared_error(model, batch)

        return {"loss": loss, "dataset": Counting()}

    assert_resumes_exactly(setup, tmp_path)


class Counted:
    """Its count is in a closure of a library's, which only its extra state can reach."""

    as_tensor = False

    def count(self):
        self.__dict__.setdefault("_box", np.lib.npyio.DataSource("."))
        self._box.value = getattr(self._box, "value", 0) + self.training
        return self._box.value

    def get_extra_state(self):
        value = getattr(getattr(self, "_box", None), "value", 0)
        return torch.tensor(value) if self.as_tensor else {"count": value, "names": ("a", None)}

    def set_extra_state(self, state):
        self.count()
        self._box.value = int(state if self.as_tensor else state["count"])


class CountedNet(Counted, Net):
    def prepare(self, x):
        return x + 0.1 * self.count()


@pytest.mark.parametrize("as_tensor", [True, False])
def test_extra_state(tmp_path, monkeypatch, as_tensor):
    monkeypatch.setattr(Counted, "as_tensor", as_tensor)
    _, broken = assert_resumes_exactly(lambda: {"model": CountedNet()}, tmp_path)
    assert broken["model"]._box.value == 12


class OwnNetwork(Counted, Network):
    def __init__(self, config):
        super().__init__(config)
        self.rng, self.calls = np.random.default_rng(0), 0
        self.register_buffer("first", None)

    def forward(self, x):
        self.calls += 1
        if self.first is None:
            self.first = x[0].clone()
        return super().forward(
            x + self.first + 0.01 * (self.rng.random() + self.calls + self.count())
        )


class OwnSource(Sequences):
    def example(self, index, rng):
        self.__dict__.setdefault("rng", np.random.default_rng(0))
        return super().example(index, self.rng)


class OwnRecipe(Regression):
    def __init__(self, config, facts):
        super().__init__(config, facts)
        self.model = OwnNetwork(self.model.config)
        self.gain = 1.0

    def initialize(self, source):
        self.gain = 2.0

    def data(self, split):
        source = OwnSource(self.config.data, {"train": 44, "val": 11}[split])
        source.rng = np.random.default_rng(0)
        return source

    def forward(self, batch, phase, step):
        return super().forward(batch._replace(x=batch.x * self.gain), phase, step)


@pytest.mark.slow
def test_through_a_recipe_class(tmp_path):
    config = {**REGRESSION, "recipe": OwnRecipe}
    dalsegno.train(config, out=tmp_path / "whole")
    with interrupted_after(5):
        dalsegno.train(config, out=tmp_path / "broken")
    assert dalsegno.train(config, out=tmp_path / "broken", overrides=["data.workers=1"])["exact"]
    assert_same_result(tmp_path / "whole", tmp_path / "broken")
    model = dalsegno.load(tmp_path / "broken", trust_code=True)
    assert (model._box.value, model.first.shape) == (12, (5, 3))


def assert_reported(status, capsys, cause):
    warnings = [line for line in capsys.readouterr().err.splitlines() if "is not exact" in line]
    assert any(cause in line for line in warnings), warnings
    assert status["exact"] is False
    assert any(cause in each for restart in status["restarts"] for each in restart["causes"])


def test_randomness_that_nothing_can_seed(tmp_path, capsys):
    class Wild(Points):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + np.random.default_rng().random(), y

    status, _ = resumed(lambda: {"dataset": Wild()}, tmp_path / "data", stops=[3])
    assert_reported(status, capsys, "the data gave another batch")
    assert "not exact" in (tmp_path / "data" / "report.html").read_text()

    def loss(model, batch):
        return squared_error(model, batch) * (1 + random.SystemRandom().random())

    status, _ = resumed(lambda: {"loss": loss}, tmp_path / "loss", stops=[3])
    assert_reported(status, capsys, "the same batch gave another loss")


def test_an_iterator_is_named_before_it_matters(tmp_path, capsys):
    class Switching(Net):
        def __init__(self):
            super().__init__()
            self.clock = itertools.count()

        def prepare(self, x):
            return x * 2 if next(self.clock) > 10 else x

    status, _ = resumed(lambda: {"model": Switching()}, tmp_path, stops=[3])
    assert_reported(status, capsys, "model.clock is an iterator")


class Crash(Exception):
    pass


def crashing_at(last):
    class Crashing:
        def on_step(self, model, step, values):
            if step == last:
                raise Crash

    return [Crashing()]


def test_a_late_difference_is_found_and_a_good_restart_clears_it(tmp_path, capsys):
    def setup(late_factor, crash=None):
        def loss(model, batch):
            late = model.body[1].num_batches_tracked > 5
            return squared_error(model, batch) * (late_factor if late else 1)

        return lambda: {"loss": loss, "val": None, "callbacks": crashing_at(crash)}

    for factor in (1, 2, 2):  # the second wrong attempt must not pass for agreeing with the first
        with pytest.raises(Crash):
            fit(setup(factor, crash=10), tmp_path / "run")
    status = dalsegno.status(tmp_path / "run")
    assert [(each["exact"], each["differs_at"]) for each in status["restarts"]] == [(False, 8)]
    assert_reported(status, capsys, "late_factor was 1 and is 2")
    assert fit(setup(1), tmp_path / "run")[0]["exact"] is True


def test_nothing_to_compare(tmp_path):
    with interrupted_after(3):
        fit(dict, tmp_path)
    (tmp_path / "probes.jsonl").unlink()
    status, _ = fit(dict, tmp_path)
    assert (status["exact"], status["restarts"][0]["compared"]) == (None, 0)


SCRIPT = """
import os, signal, sys, torch, dalsegno
WORDS = "ant bee cat dog eel fox gnu hen".split()

class Words(torch.utils.data.Dataset):
    def __init__(self):
        self.classes = sorted(set(WORDS))
    def __len__(self):
        return 16
    def __getitem__(self, index):
        return torch.eye(8)[index % 8], self.classes.index(WORDS[index % 8])

def loss(model, batch):
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1], label_smoothing=0.0)

class Stop:
    def on_step(self, model, step, values):
        if step == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)

keys = {"checkpoint.every": 2, "checkpoint.background": False, "log.tensorboard": False}
dalsegno.fit(torch.nn.Linear(8, 8), Words(), loss, out=sys.argv[1], steps=9, batch_size=4,
             callbacks=[Stop()], overrides=keys)
"""


def run_script(folder, source, kill_at, hash_seed):
    (folder / "train.py").write_text(source)
    command = [sys.executable, "train.py", "run", str(kill_at)]
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_real_kills_with_an_edit_between_them(tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], [*identity, "commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=tmp_path, text=True).strip()
    assert run_script(tmp_path, SCRIPT, 3, 1).returncode == -9

    harmless = SCRIPT.replace("steps=9", "steps=10") + "# a remark\n"
    assert "not exact" not in run_script(tmp_path, harmless, 5, 2).stderr
    assert dalsegno.status(tmp_path / "run")["exact"] is True
    assert commit in (tmp_path / "run" / "run.json").read_text()

    refused = run_script(tmp_path, harmless.replace("=0.0", "=0.1"), 7, 3)
    assert "the function loss: code" in refused.stderr

    edited = run_script(tmp_path, harmless + "print('done')\n", 7, 3)
    assert "not exact" in edited.stderr
    assert "train.py was edited" in edited.stderr
    assert dalsegno.status(tmp_path / "run")["exact"] is False


@pytest.mark.slow
def test_class_numbers_from_a_set(tmp_path):
    script = SCRIPT.replace("sorted(", "list(")
    assert run_script(tmp_path, script, 3, 1).returncode == -9
    again = run_script(tmp_path, script, 0, 2)
    assert again.returncode == 1
    assert "not exact" in again.stderr
    assert "train.dataset.classes has the same members in another order" in again.stderr
