import json
import time

import pytest

from dalsegno.engine.steps import stream
from dalsegno.engine.steps.learner import Learner
from tests.helpers import assert_same_result, interrupted_after


def slow_down(monkeypatch, owner, name):
    plain = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: time.sleep(0.1) or plain(*arguments))


def test_profiling_writes_a_trace_and_leaves_the_result_alone(train):
    with interrupted_after(3):
        train("profiled")
    run = train("profiled", "train.profile=true")
    assert_same_result(run, train("plain"))
    names = {event["name"] for event in json.loads((run / "trace.json").read_text())["traceEvents"]}
    assert "aten::addmm" in names
    assert sum(name.startswith("ProfilerStep#") for name in names) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "verdict"),
    [(stream, "load_order", "Data is the limit"), (Learner, "update", "Compute is the")],
)
def test_the_verdict_names_what_is_slow(train, monkeypatch, owner, name, verdict):
    slow_down(monkeypatch, owner, name)
    assert verdict in (train("run", "train.profile=true") / "train.log").read_text()


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_run_too_short_to_judge_says_so(train, steps):
    run = train("run", "train.profile=true", f"train.steps={steps}")
    assert "A profile needs more than 5 steps" in (run / "train.log").read_text()
