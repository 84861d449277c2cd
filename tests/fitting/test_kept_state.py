"""Generated scripts that keep each kind of state in each kind of place.

After a restart, each must have the bits of a run that never stopped, and of the state too.
"""

import random
import re
import sys
import types

import pytest
import torch

import dalsegno
from dalsegno.engine.exactness.probes import digest_value
from tests.fitting.plain import KEYS, Net, fit, resumed, squared_error
from tests.helpers import assert_same_result, interrupted_after

# How each is built, how a step changes it, and a number that depends on all of it.
KINDS = {
    "number": ("0", "S += 1", "S"),
    "tensor": ("torch.zeros(2)", "S += x[0, :2]", "S.sum()"),
    "array": ("np.zeros(2)", "S += x[0, :2].numpy()", "S.sum()"),
    "history": ("deque([0.0], 3)", "S.append(x.sum().item())", "sum(S)"),
    "generator": ("[random.Random(0), 0]", "S[1] = S[0].random()", "S[1]"),
    "parameter": ("nn.Parameter(torch.ones(2))", "S.data += x[0, :2]", "S.sum()"),
    "batch norm": ("nn.BatchNorm1d(4)", "S(x)", "total(S)"),
    "average": ("AveragedModel(model)", "S.update_parameters(model)", "total(S)"),
    "momentum copy": (
        "copy.deepcopy(model).requires_grad_(False)",
        "S.head.weight.data.lerp_(model.head.weight.data, 0.5)",
        "total(S)",
    ),
    "late copy": ("None", "S = S or copy.deepcopy(model)", "total(S) if S else 0"),
    "replaced copy": (
        "copy.deepcopy(model)",
        "S = copy.deepcopy(model) if x.sum() > 0 else S",
        "total(S)",
    ),
    "alias, then copy": ("[model]", "S[0] = copy.deepcopy(model)", "total(S[0])"),
    "best copies": (
        "[]",
        "S = sorted([*S, (x.sum().item(), copy.deepcopy(model))], key=lambda e: e[0])[:2]",
        "sum(score + total(each) for score, each in S)",
    ),
    "state_dict": (
        "{}",
        "S = copy.deepcopy(model.state_dict()) if x.sum() > 0 else S",
        "sum(each.sum() for each in S.values())",
    ),
    "copied parameters": (
        "[]",
        "S = S or copy.deepcopy(list(model.parameters()))",
        "sum(each.sum() for each in S)",
    ),
    "deleted": ("types.SimpleNamespace(a=1)", "vars(S).pop('a', None)", "getattr(S, 'a', 0)"),
    "turns": ("[nn.Linear(4, 1), nn.Linear(4, 2)]", "S.reverse()", "total(S[0])"),
    "critic": ("critic()", "learn(*S, x)", "total(S[0])"),
    "optimizer alone": (
        "critic()[1]",
        "sum(p.square().sum() for p in S.param_groups[0]['params']).backward(); S.step()",
        "sum(p.sum() for p in S.param_groups[0]['params'])",
    ),
}

# What comes before the loss, what the loss declares, and the state's name in it.
PLACES = {
    "global": ("global state; state = INIT", "global state", "state"),
    "closure": ("state = INIT", "nonlocal state", "state"),
    "dict": ("box = {'a': {'b': INIT}}", "", "box['a']['b']"),
    "namespace": ("box = types.SimpleNamespace(state=INIT)", "", "box.state"),
    "slots": ("box = Slotted(); box.state = INIT", "", "box.state"),
    "class": ("Holder.state = INIT", "", "Holder.state"),
    "function": ("marked.state = INIT", "", "marked.state"),
    "callback": ("callback.state = INIT", "", "callback.state"),
    "dataset": ("dataset.state = INIT", "", "dataset.state"),
    "other module": ("other = nn.Identity(); other.box = [INIT]", "", "other.box[0]"),
}

SCRIPT = """
import copy, random, types
from collections import deque
import numpy as np, torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from tests.fitting.plain import Net, Points, squared_error

class Slotted:
    __slots__ = ("state",)

class Holder:
    def on_step(self, model, step, values):
        pass

def marked():
    pass

def total(module):
    return sum(each.sum() for each in module.state_dict().values())

def critic():
    network = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(network.parameters(), 0.1)
    return network, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

def learn(network, optimizer, scheduler, x):
    network(x).square().mean().backward()
    if x.sum() > 0:  # so gradients add up over some steps
        optimizer.step(); optimizer.zero_grad(); scheduler.step()

def build():
    torch.manual_seed(0)
    model, dataset, callback = Net(), Points(), Holder()
    {setup}

    def read():
        with torch.no_grad():
            return float({value})

    def loss(model, batch):
        {declaration}
        x = batch[0]
        if model.training:
            {update}
        return squared_error(model, batch) * (2 + np.sin(read()))

    return read, dict(model=model, dataset=dataset, loss=loss, callbacks=[callback])
"""


def script(kind, place):
    (start, update, value), (setup, declaration, name) = KINDS[kind], PLACES[place]

    def named(code):
        return re.sub(r"\bS\b", name, code)

    setup = setup.replace("INIT", start)
    return SCRIPT.format(
        setup=setup, declaration=declaration, update=named(update), value=named(value)
    )


def run(source, out, monkeypatch):
    """As a new process would. Returns the status, and the state's number at the end."""
    module = types.ModuleType("generated")
    monkeypatch.delitem(sys.modules, "generated", raising=False)
    exec(source, vars(module))
    read, given = module.build()
    keys = {**KEYS, "checkpoint.every": 4}
    return dalsegno.fit(**given, out=out, steps=9, batch_size=8, overrides=keys), read()


def cases():
    """All of them are slow together. The quick ones have each kind and each place at least once."""
    quick = dict(zip(KINDS, random.Random(0).sample([*PLACES] * 2, 2 * len(PLACES)), strict=False))
    return [
        pytest.param(kind, place, marks=[pytest.mark.slow] * (quick[kind] != place))
        for kind in KINDS
        for place in PLACES
    ]


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize(("kind", "place"), cases())
def test_the_state_comes_back(tmp_path, monkeypatch, kind, place):
    source = script(kind, place)
    monkeypatch.setattr("dalsegno.api.verbs.report", lambda *runs, out: None)
    _, expected = run(source, tmp_path / "whole", monkeypatch)
    with interrupted_after(random.Random(kind + place).randint(1, 7)):
        run(source, tmp_path / "broken", monkeypatch)
    status, found = run(source, tmp_path / "broken", monkeypatch)
    assert status["exact"] is True, status["restarts"]
    assert_same_result(tmp_path / "whole", tmp_path / "broken")
    assert found == expected == run(source, tmp_path / "broken", monkeypatch)[1]


class Averaging:
    """Its `state_dict` forgets the average."""

    def __init__(self, model):
        self.average, self.best = torch.optim.swa_utils.AveragedModel(model), None

    def on_step(self, model, step, values):
        self.average.update_parameters(model)

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def averaging():
    model = Net()
    return {"model": model, "callbacks": [Averaging(model)]}


def test_a_module_that_a_callbacks_state_dict_leaves_out(tmp_path):
    (_, whole), (status, broken) = (
        fit(averaging, tmp_path / "a"),
        resumed(averaging, tmp_path / "b"),
    )
    first, second = (each["callbacks"][0].average for each in (whole, broken))
    assert (status["exact"], second.n_averaged) == (True, 12)
    assert digest_value(first.state_dict()) == digest_value(second.state_dict())


class Crash(Exception):
    pass


def test_a_script_that_seeds_nothing_goes_on_from_step_0(tmp_path):
    def setup(last):
        torch.seed()
        critic = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(critic.parameters(), 0.1)

        def loss(model, batch):
            if model.training:
                critic(batch[0]).square().mean().backward()
                optimizer.step()
            return squared_error(model, batch) * critic.bias.item()

        class Stop:
            def on_step(self, model, step, values):
                if step == last:
                    raise Crash

        given = averaging()
        return {**given, "loss": loss, "callbacks": [*given["callbacks"], Stop()], "val": None}

    with pytest.raises(Crash):
        fit(lambda: setup(3), tmp_path)
    status, _ = fit(lambda: setup(None), tmp_path)
    assert (status["exact"], status["restarts"][0]["step"]) == (True, 0)


def test_a_module_that_never_changes_is_left_out(tmp_path):
    def setup():
        teacher = torch.nn.Linear(4, 100_000)
        return {"loss": lambda model, batch: (model(batch[0]) - teacher(batch[0])).square().mean()}

    assert resumed(setup, tmp_path, overrides={"checkpoint.keep": 9})[0]["exact"]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors")) < 400_000


def test_a_probe_sees_a_module_that_the_model_does_not_depend_on(tmp_path):
    class Drifting(Averaging):
        def on_step(self, model, step, values):
            self.average.module.head.bias.data += random.SystemRandom().random()
            if step == 3 and not (tmp_path / "crashed").exists():
                (tmp_path / "crashed").touch()
                raise Crash

    def setup():
        return {"model": (model := Net()), "callbacks": [Drifting(model)]}

    with pytest.raises(Crash):
        fit(setup, tmp_path / "run")
    status, _ = fit(setup, tmp_path / "run")
    assert status["exact"] is False
    assert "callbacks[0].average has other values" in status["restarts"][0]["causes"]


def test_a_new_module_that_is_no_copy_is_named(tmp_path, capsys):
    class Late:
        def on_step(self, model, step, values):
            if step == 2:
                self.probe = torch.nn.Conv1d(1, 1, 1)

    with interrupted_after(3):
        fit(lambda: {"callbacks": [Late()]}, tmp_path)
    assert "would not be exact: callbacks[0].probe is a module" in capsys.readouterr().err
    status, _ = fit(lambda: {"callbacks": [Late()]}, tmp_path)
    assert status["exact"] is False
    assert status["restarts"][0]["causes"][0].startswith("callbacks[0].probe")
