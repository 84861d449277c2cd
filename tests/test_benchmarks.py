"""The benchmarks still run, and count correctly. Nothing here is timed."""

import json
import subprocess
import sys
from importlib import import_module

import pytest
import torch

from benchmarks import accelerator, limits
from benchmarks.cases import CASES, image, speech
from benchmarks.comparison import BenchmarkError, Comparison
from benchmarks.peer_environment import ROOT
from benchmarks.work import Bench, count_parameters
from dalsegno.families.speech.networks.recurrent import run_gru

CPU = torch.device("cpu")


SIDES_OF_KNOWN_SPEED = """#!{python}
import json, sys
is_peer = "peer" in sys.argv
times = iter([90, 90, 6, 4, 50] if is_peer else [90, 90, 2, 2, 1])  # two rounds warm up
for request in sys.stdin:
    facts = {{"parameters": {peer_parameters} if is_peer else 10}}
    print(json.dumps(next(times) if request == "seconds\\n" else facts), flush=True)
"""


def compare_known_sides(folder, peer_parameters):
    sides = folder / "sides"
    sides.write_text(
        SIDES_OF_KNOWN_SPEED.format(python=sys.executable, peer_parameters=peer_parameters)
    )
    sides.chmod(0o755)
    return Comparison(sides, rounds=3).run("actor")


def test_the_ratio_is_of_the_medians_after_warming_up(tmp_path):
    assert compare_known_sides(tmp_path, 10)["ratio"] == 3


def test_models_of_different_sizes_are_not_compared(tmp_path):
    with pytest.raises(BenchmarkError, match="10 and 11 parameters"):
        compare_known_sides(tmp_path, 11)


@pytest.mark.slow
def test_both_sides_of_actor_are_the_published_model():
    command = ["-m", "benchmarks", "actor", "--json", "--rounds=2", "--python", sys.executable]
    output = subprocess.run([sys.executable, *command], cwd=ROOT, check=True, capture_output=True)
    sides = json.loads(output.stdout)["cases"]["actor"]
    assert sides["ours"]["parameters"] == sides["peer"]["parameters"] == 14_832_022


@pytest.mark.parametrize("name", CASES)
def test_every_case_has_both_sides(name):
    module = import_module(f"benchmarks.cases.{CASES[name].module}")
    assert {f"{name}_ours", f"{name}_peer"} <= set(dir(module))


def test_our_dalle_cases_are_one_model(tmp_path):
    bench = Bench(CPU, 1, tmp_path)
    with bench.resources:
        step, generate = image.dalle_ours(bench), image.generate_ours(bench)
        assert step.parameters == generate.parameters
        assert min(step.measure(), generate.measure()) > 0


def test_our_apc_is_the_published_one(tmp_path):
    bench = Bench(CPU, 1, tmp_path)
    with bench.resources:
        assert speech.apc_ours(bench).parameters == 4_105_296


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_products_are_counted_inside_recurrent_layers(kind):
    layer, x = kind(8, 16, bias=True), torch.randn(5, 3, 8)
    run = (lambda: run_gru(layer, x)) if kind is torch.nn.GRU else (lambda: layer(x))
    biases = layer.bias_ih_l0.numel() + layer.bias_hh_l0.numel()
    assert limits.count_operations(run) == 2 * 5 * 3 * (count_parameters(layer) - biases)


def test_a_depthwise_convolutions_two_gradients_each_cost_its_forward_pass():
    layer, x = torch.nn.Conv1d(8, 8, 3, groups=8), torch.randn(2, 8, 12, requires_grad=True)
    assert limits.count_operations(lambda: layer(x).sum().backward()) == 3 * 2 * (2 * 8 * 10) * 3


@pytest.mark.slow
def test_the_resume_check_tells_a_faithful_run_from_a_drifting_one(tmp_path, monkeypatch):
    def check(name):
        return accelerator.resumes_exactly(CPU, tmp_path / name, "motion/actor", "tiny", None, {})

    assert check("faithful")
    monkeypatch.setattr(
        "dalsegno.engine.steps.learner.Learner.load_training_state", lambda *_: None
    )
    assert not check("drifting")
