"""Several real processes on loopback."""

import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dalsegno
from dalsegno import InputError
from dalsegno.config.schema import TrainConfig
from dalsegno.config.yaml_files import dump_yaml
from dalsegno.engine.parallel.batch_layout import (
    check_layout,
    contiguous_share,
    default_micro_batch_size,
)
from dalsegno.engine.parallel.ordered import Subtree, push, tree_sum
from dalsegno.runs.folder import RunFolder
from tests import processes
from tests.helpers import assert_same_result, model_weights, rows_with
from tests.recipes import GAN, REGRESSION

REPOSITORY = Path(__file__).parents[2]
MICRO = "train.micro_batch_size=2"
FSDP, PIPELINE = "train.strategy=fsdp", "train.strategy=pipeline"
ORDERED = "train.reduction=ordered"
ENDLESS = ["train.steps=1000000", "log.every=1"]


def job(out, *overrides, config=REGRESSION):
    return {"target": config, "out": out, "overrides": [MICRO, *overrides, "log.level=error"]}


def assert_close_result(run, other):
    torch.testing.assert_close(model_weights(run), model_weights(other), rtol=0, atol=1e-5)
    assert rows_with(run, "skipped") == rows_with(other, "skipped")
    for key in ("loss", "val/loss"):
        for row, expected in zip(rows_with(run, key), rows_with(other, key), strict=True):
            assert row == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 4])
def test_processes_match_one_process(train, tmp_path, ranks):
    cases = [
        (REGRESSION, ["train.ema_decay=0.9", "task.nan_gradient_steps=[3]"]),
        (REGRESSION, ["data.ragged=true"]),
        (GAN, []),
        (REGRESSION, [FSDP, "train.ema_decay=0.9", "optim.model.name=adan", "data.ragged=true"]),
        (REGRESSION, [FSDP, "train.activation_checkpointing=true", "train.freeze=[input]"]),
        (GAN, [FSDP]),
        (REGRESSION, [PIPELINE, "model.dropout=0", "train.ema_decay=0.9"]),
    ]
    jobs = [job(tmp_path / str(n), *keys, config=config) for n, (config, keys) in enumerate(cases)]
    processes.run(*jobs, ranks=ranks)
    for number, (config, keys) in enumerate(cases):
        alone = train(f"alone-{number}", MICRO, *keys, config=config)
        assert_close_result(tmp_path / str(number), alone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "config", "keys"),
    [
        (2, GAN, ["model.batch_norm=true"]),
        (4, GAN, ["model.batch_norm=true"]),
        (4, GAN, [FSDP, "model.batch_norm=true", "train.ema_decay=0.9"]),
        (3, REGRESSION, [PIPELINE, "model.batch_norm=true", "train.layers_per_stage=[0,2,1]"]),
    ],
)
def test_killed_ranks_resume_exactly(tmp_path, ranks, config, keys):
    """One rank dies in a step, then one while it saves. The others end by themselves."""
    killed = job(tmp_path / "killed", *keys, config=config)
    is_split = FSDP in keys or PIPELINE in keys
    for faults in (
        {ranks - 1: partial(processes.signal_at_step, 6)},
        {1 if is_split else 0: partial(processes.die_writing_checkpoint_file, 2)},
    ):
        statuses = processes.exit_statuses(processes.start(killed, ranks=ranks, faults=faults), 60)
        assert statuses.count(-signal.SIGKILL) == 1
        assert None not in statuses
    processes.run(killed, job(tmp_path / "unbroken", *keys, config=config), ranks=ranks)
    assert_same_result(tmp_path / "killed", tmp_path / "unbroken")


def stop_at(step, *jobs, ranks):
    """A signal to the last rank alone makes all of them save and stop."""
    for each in jobs:
        taken = dalsegno.status(each["out"])["step"] if each["out"].exists() else 0
        faults = {ranks - 1: partial(processes.signal_at_step, step - taken, signal.SIGUSR1)}
        statuses = processes.exit_statuses(processes.start(each, ranks=ranks, faults=faults))
        assert statuses == [128 + signal.SIGUSR1] * ranks
        assert dalsegno.status(each["out"])["step"] == step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "keys"), [(GAN, []), (REGRESSION, ["data.ragged=true", "train.ema_decay=0.9"])]
)
def test_ordered_reduction_is_identical_from_four_to_two_to_one(train, tmp_path, config, keys):
    elastic = job(tmp_path / "elastic", ORDERED, *keys, config=config)
    stop_at(5, elastic, ranks=4)
    stop_at(9, elastic, ranks=2)
    dalsegno.train(**elastic)
    assert_same_result(tmp_path / "elastic", train("alone", MICRO, ORDERED, *keys, config=config))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [FSDP, PIPELINE])
def test_split_checkpoints_load_at_any_process_count(train, tmp_path, strategy):
    keys = [strategy, "model.dropout=0", "train.ema_decay=0.9"]
    elastic = job(tmp_path / "elastic", *keys)
    stop_at(5, elastic, ranks=4)
    assert len(list(RunFolder(elastic["out"]).checkpoint_path(5).glob("weights-*"))) == 4
    stop_at(9, elastic, ranks=2)
    dalsegno.train(**elastic)
    assert_close_result(tmp_path / "elastic", train("alone", MICRO, *keys))


@given(st.integers(1, 24), st.integers(1, 8))
def test_the_tree_does_not_depend_on_how_slots_are_shared(slots, ranks):
    values = torch.randn(slots, 64, generator=torch.Generator().manual_seed(slots))

    def total(processes):
        nodes = []
        for rank in range(processes):
            stack = []
            for slot in contiguous_share(slots, rank, processes):
                push(stack, Subtree(slot, 1, values[slot].clone()))
            nodes += stack
        return tree_sum(nodes)

    assert torch.equal(total(ranks), total(1))
    torch.testing.assert_close(total(1), values.sum(0))


def test_ordered_reduction_is_refused_with_batch_statistics(train):
    with pytest.raises(InputError, match=r"model\.layers\.0\.norm keeps batch statistics"):
        train("run", ORDERED, "model.batch_norm=true")


@pytest.mark.parametrize(
    ("batch_size", "micro_batch_size", "remedy"),
    [
        (10, None, "to 8 or 12."),
        (3, None, "to 4."),
        (24, 4, "to 16 or 32, or train.micro_batch_size to 2."),
    ],
)
def test_an_indivisible_batch_is_refused_with_sizes_that_work(batch_size, micro_batch_size, remedy):
    train = TrainConfig(steps=1, batch_size=batch_size, micro_batch_size=micro_batch_size)
    with pytest.raises(InputError) as error:
        check_layout(train, default_micro_batch_size(train, 4), 4)
    assert error.value.remedy.endswith(remedy)


def test_slurms_variables_start_one_run(train, tmp_path):
    processes.run(job(tmp_path / "run"), ranks=2, launcher="srun")
    assert "on 2 x cpu" in (tmp_path / "run" / "train.log").read_text()
    assert_close_result(tmp_path / "run", train("alone", MICRO))


@pytest.fixture
def command(tmp_path):
    """Starts `python LAUNCHER... -m dalsegno train` on the toy recipe, in tmp_path / "run"."""
    config = tmp_path / "config.yaml"
    config.write_text(dump_yaml(REGRESSION))
    started = []

    def start(*overrides, launcher=()):
        arguments = ["-m", "dalsegno", "train", config, "--out", tmp_path / "run", MICRO]
        line = [sys.executable, *launcher, *arguments, *overrides]
        started.append(subprocess.Popen(list(map(str, line)), cwd=REPOSITORY))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def trainers_under(launcher):
    children = psutil.Process(launcher.pid).children()
    return [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]


@pytest.mark.slow
def test_the_built_in_launcher_passes_on_signals_and_leaves_no_process(command, tmp_path):
    run = tmp_path / "run"

    def running():
        rows = len(rows_with(run, "loss"))
        launcher = command(*ENDLESS, "train.processes=2", "checkpoint.every=5")
        processes.wait_until(lambda: len(rows_with(run, "loss")) > rows + 2)
        return launcher, trainers_under(launcher)

    launcher, ranks = running()
    assert len(ranks) == 2
    launcher.terminate()
    assert launcher.wait(60) == 128 + signal.SIGTERM
    assert dalsegno.status(run)["step"] == rows_with(run, "loss")[-1]["step"]

    launcher, ranks = running()
    ranks[1].kill()
    assert launcher.wait(60) == 1

    launcher, ranks = running()
    launcher.kill()
    processes.wait_until(lambda: all(map(processes.is_gone, ranks)), seconds=5)


@pytest.mark.slow
def test_two_torchrun_nodes_train_one_model(train, command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [command(launcher=[*torchrun, *meeting, f"--node-rank={node}"]) for node in range(2)]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert "on 2 x cpu" in (tmp_path / "run" / "train.log").read_text()
    assert_close_result(tmp_path / "run", train("alone", MICRO))


@pytest.mark.slow
def test_torchrun_restarts_after_a_rank_dies(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    launcher = command("train.steps=100", launcher=[*torchrun, *meeting])
    processes.wait_until(lambda: len(rows_with(tmp_path / "run", "loss")) > 3)
    trainers_under(launcher)[1].kill()
    assert launcher.wait(300) == 0
    assert "Continuing from step" in (tmp_path / "run" / "train.log").read_text()
    processes.run(job(tmp_path / "unbroken", "train.steps=100"), ranks=2)
    assert_same_result(tmp_path / "run", tmp_path / "unbroken")
