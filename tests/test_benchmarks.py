"""The benchmarks still run, and count correctly. Nothing here is timed."""

import json
import subprocess
import sys
from importlib import import_module

import pytest
import torch

from benchmarks import accelerator, limits
from benchmarks.cases import CASES, image, speech
from benchmarks.peer_environment import ROOT
from benchmarks.work import Bench, count_parameters
from dalsegno.families.speech.networks.recurrent import run_gru

CPU = torch.device("cpu")


def test_the_command_compares_actor_with_its_baseline():
    command = ["-m", "benchmarks", "actor", "--json", "--rounds=2", "--python", sys.executable]
    output = subprocess.run([sys.executable, *command], cwd=ROOT, check=True, capture_output=True)
    result = json.loads(output.stdout)
    ours, peer = (result["cases"]["actor"][side] for side in ("ours", "peer"))
    assert ours["parameters"] == peer["parameters"] == 14_832_022
    assert result["ratios"] == {"actor": peer["seconds"] / ours["seconds"]}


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


def test_the_resume_check_tells_a_faithful_run_from_a_drifting_one(tmp_path, monkeypatch):
    def check(name):
        return accelerator.resumes_exactly(CPU, tmp_path / name, "motion/actor", "tiny", None, {})

    assert check("faithful")
    monkeypatch.setattr(
        "dalsegno.engine.steps.learner.Learner.load_training_state", lambda *_: None
    )
    assert not check("drifting")
