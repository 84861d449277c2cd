"""The benchmarks still run, and count correctly. Nothing here is timed."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib import import_module

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import limits
from benchmarks.cases import CASES, image, speech
from benchmarks.comparison import BenchmarkError, Comparison
from benchmarks.gpu_check import resume
from benchmarks.gpu_check.isolation import Check, run_checks
from benchmarks.gpu_check.starting_models import WRITERS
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


def test_fused_attention_counts_as_its_plain_products_do():
    query, key = (torch.randn(2, 3, length, 8, requires_grad=True) for length in (5, 7))

    def step():
        torch.nn.functional.scaled_dot_product_attention(query, key, key).sum().backward()

    with sdpa_kernel(SDPBackend.MATH):
        plain = limits.count_operations(step)
    assert limits.count_operations(step) == plain == 3 * 2 * 2 * (2 * 3 * 5 * 7 * 8)


@pytest.mark.slow
def test_the_gpu_check_rehearses_on_a_cpu_and_goes_past_a_failure(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--out", tmp_path / "report.json"]
    command += ["--device=cpu", "--size=tiny", "--minutes=30", "--resume", "no/such", "codec/dac"]
    assert subprocess.run(command, cwd=ROOT).returncode == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["finished"] and "no/such" in report["resume"]["no/such"]["error"]
    assert report["resume"]["codec/dac"] == {"steps": 20, "resumed_at": 10, "exact": True}
    assert len(report["speed"]) == 5
    for result in report["speed"].values():
        assert "error" not in result, result
        assert 0 < result["mfu"] < 1 and result["peak_megabytes"] > 0
        assert result["host_waits"] == 0 and result["cost_of_determinism"] > -1


def crash():
    yield {"reached": True}
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    time.sleep(600)
    yield {}


@pytest.mark.slow
def test_a_check_that_crashes_or_hangs_keeps_its_figures_and_ends():
    crashed, hung = Check(crash, {}), Check(hang, {})
    run_checks([crashed], 1, 300, lambda: None)
    run_checks([hung], 1, 0.5, lambda: None)
    assert crashed.result == {"reached": True, "error": "its process ended with -9"}
    assert "cut off" in hung.result["error"]


@pytest.mark.slow
def test_the_resume_check_notices_a_run_that_drifts(tmp_path, monkeypatch):
    arguments = ("speech/apc", "cpu", tmp_path)
    list(resume.train_unbroken(*arguments))
    monkeypatch.setattr(
        "dalsegno.engine.steps.learner.Learner.load_training_state", lambda *_: None
    )
    assert next(resume.continue_from_middle(*arguments))["exact"] is False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "published"),
    [("speech/ctc", 608_799_745), ("speech/whisper", 241_734_912), ("codec/mimi", 79_308_609)],
)
def test_the_random_starting_models_have_the_published_sizes(preset, published, tmp_path):
    with torch.device("meta"):
        network = WRITERS[preset](tmp_path, False)
    assert sum(each.numel() for each in network.parameters()) == published
