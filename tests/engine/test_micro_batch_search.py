"""`train.micro_batch_size=auto`, in processes whose memory is really capped."""

import os
import resource
import signal
import sys
from functools import partial
from itertools import pairwise

import numpy as np
import psutil
import pytest
import torch

import dalsegno
from dalsegno import DalsegnoError, InputError
from dalsegno.config.schema import TrainConfig
from dalsegno.engine import environment
from dalsegno.engine.parallel.batch_layout import auto_sizes, check_layout
from dalsegno.engine.prepare import micro_batch_search
from dalsegno.runs.folder import RunFolder
from tests import processes
from tests.helpers import assert_same_result, interrupted_after
from tests.recipes import GAN, REGRESSION, Regression, Sequences

AUTO = "train.micro_batch_size=auto"
CAP = 4 << 30
LONGEST = 17
HUNGRY = {**REGRESSION, "recipe": "tests.engine.test_micro_batch_search:Hungry"}
on_linux = pytest.mark.skipif(
    sys.platform != "linux" or environment.memory_capacity(torch.device("cpu"), 2) < CAP,
    reason="it needs Linux's RLIMIT_DATA, and room for two processes to reach it",
)


class Measured(Sequences):
    def lengths(self, indices):
        return np.where(indices == LONGEST, 10.0, 1.0)


class Hungry(Regression):
    """Reserves memory without touching it. Four of the longest example fit under the cap.

    After `task.discriminator_start` steps, one step takes more than the search saw.
    """

    def data(self, split):
        source = super().data(split)
        return source and Measured(source.config, source.count)

    def forward(self, batch, phase, step):
        each = CAP // (12 if LONGEST in batch.index else 100)
        if self.training and step.number == self.config.task.discriminator_start:
            each = CAP // 3
        torch.empty(len(batch.index), each, dtype=torch.uint8)
        return super().forward(batch, phase, step)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


def job(out, *overrides):
    overrides = [AUTO, "task.discriminator_start=99", *overrides, "log.level=error"]
    return {"target": HUNGRY, "out": out, "overrides": overrides}


def size_of(run):
    return RunFolder(run).read_record().micro_batch_size


def amendments(run):
    return [(each["step"], each["changes"]) for each in dalsegno.status(run)["amendments"]]


def forbid_search():
    micro_batch_search._search = None


def pretend_capacity(monkeypatch, capacity):
    monkeypatch.setattr(micro_batch_search, "memory_capacity", lambda *_: capacity)


def hold_some_memory():
    hold_some_memory.held = torch.empty(CAP // 8, dtype=torch.uint8)


@on_linux
@pytest.mark.slow
def test_under_a_cap_it_fits_the_longest_examples_and_a_killed_run_keeps_its_size(tmp_path):
    killed, busy, fixed = (tmp_path / name for name in ("killed", "busy", "fixed"))
    dying = processes.start(cap_memory, job(killed), faults={0: partial(kill_at, 8)})
    assert processes.exit_statuses(dying) == [-signal.SIGKILL]
    processes.run(forbid_search, job(killed), job(fixed, "train.micro_batch_size=4"))
    processes.run(cap_memory, hold_some_memory, job(busy))
    assert size_of(killed) == size_of(busy) == 4
    assert dalsegno.status(killed)["exact"] is True
    assert_same_result(killed, fixed)
    assert_same_result(busy, fixed)


def kill_at(step):
    forward = Hungry.forward

    def dying(self, batch, phase, now):
        if now.number == step - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return forward(self, batch, phase, now)

    Hungry.forward = dying


@on_linux
@pytest.mark.slow
def test_when_memory_runs_out_it_goes_back_shrinks_and_records_that(tmp_path, train):
    shrunk, killed = (job(tmp_path / name, "task.discriminator_start=7") for name in "ab")
    processes.run(cap_memory, shrunk)
    assert amendments(shrunk["out"]) == [(6, {"train.micro_batch_size": [4, 2]})]

    dying = processes.start(cap_memory, killed, faults={0: partial(kill_at, 9)})
    assert processes.exit_statuses(dying) == [-signal.SIGKILL]
    processes.run(forbid_search, killed)
    assert amendments(killed["out"]) == amendments(shrunk["out"])
    assert_same_result(killed["out"], shrunk["out"])

    with interrupted_after(6):
        train("by-hand", "train.micro_batch_size=4")
    assert_same_result(train("by-hand", "train.micro_batch_size=2", amend=True), shrunk["out"])


@on_linux
@pytest.mark.slow
def test_processes_agree_on_the_smallest_capacity_and_shrink_after_one_runs_out(tmp_path):
    run = job(tmp_path, "train.batch_size=16", "task.discriminator_start=7")
    statuses = processes.exit_statuses(processes.start(run, ranks=2, faults={1: cap_memory}))
    assert (statuses, size_of(tmp_path)) == ([1, 1], 4)
    processes.run(run, ranks=2, faults={1: cap_memory})
    assert amendments(tmp_path) == [(6, {"train.micro_batch_size": [4, 2]})]


@on_linux
@pytest.mark.slow
def test_our_own_launcher_starts_its_processes_again(tmp_path):
    run = job(tmp_path, "train.processes=2", "task.discriminator_start=7")
    processes.run(cap_memory, run)
    assert amendments(tmp_path) == [(6, {"train.micro_batch_size": [4, 2]})]
    assert dalsegno.status(tmp_path)["finished"]


@on_linux
@pytest.mark.slow
def test_a_trial_that_runs_out_settles_for_less(tmp_path):
    processes.run(cap_memory, leave_little_free, job(tmp_path))
    assert (size_of(tmp_path), amendments(tmp_path)) == (2, [])


def leave_little_free():
    free = CAP - psutil.Process().memory_info().data
    leave_little_free.held = torch.empty(free - CAP * 28 // 100, dtype=torch.uint8)
    Hungry.after_step = lambda *_: vars(leave_little_free).clear()


@pytest.mark.parametrize(
    "settings",
    [
        ["model.batch_norm=true", "train.ema_decay=0.9", "train.unfreeze_every=3"],
        ["train.activation_checkpointing=true", "train.precision=fp16"],
    ],
)
def test_the_search_leaves_no_trace(train, settings):
    searched = train("auto", AUTO, *settings, config=GAN)
    assert size_of(searched) == 8
    assert_same_result(searched, train("fixed", *settings, config=GAN))


def test_gradients_and_moments_are_counted(train, monkeypatch):
    weights = 3 * 500 * 500 * 4
    pretend_capacity(monkeypatch, (1 << 30) + 2 * 3.9 * weights)
    settings = [AUTO, "model.width=500", "train.steps=1"]
    assert size_of(train("adam", *settings)) == 1
    assert size_of(train("sgd", *settings, "optim.model.name=sgd")) == 8


def test_going_over_to_auto_is_an_amendment(train):
    train("run", "train.micro_batch_size=2", "train.steps=3")
    with pytest.raises(InputError, match="micro_batch_size: 2 -> auto"):
        train("run", AUTO)
    assert amendments(train("run", AUTO, amend=True)) == [(3, {"train.micro_batch_size": [2, 8]})]


def test_it_gives_up_once_one_example_is_too_much(train, monkeypatch, tmp_path):
    forward = Regression.forward

    def failing(self, batch, phase, step):
        if step.number == 4 and len(batch.index) == 4:
            raise RuntimeError("could not create a primitive")  # as oneDNN does under a ulimit
        if step.number == 4:
            torch.empty(2**60, dtype=torch.uint8)
        return forward(self, batch, phase, step)

    monkeypatch.setattr(Regression, "forward", failing)
    with pytest.raises(DalsegnoError, match="same command continues"):  # in a new process
        train("run", AUTO, "train.batch_size=4")
    with pytest.raises(DalsegnoError, match="ran out of memory"):
        train("run", AUTO, "train.batch_size=4")
    sizes = [changes["train.micro_batch_size"] for _, changes in amendments(tmp_path / "run")]
    assert sizes == [[4, 2], [2, 1]]


def test_fit_gets_its_live_objects_back_as_they_were(tmp_path):
    def fitted(name, size):
        torch.manual_seed(0)
        model, calls = torch.nn.Linear(3, 1), []
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)

        def loss(model, batch):
            calls.append(None)
            return model(batch[0]).square().mean()

        data = torch.utils.data.TensorDataset(torch.randn(16, 3))
        options = {"optimizer": optimizer, "overrides": {"train.micro_batch_size": size}}
        dalsegno.fit(model, data, loss, out=tmp_path / name, steps=3, batch_size=8, **options)
        return model.weight.tolist(), len(calls)

    assert fitted("auto", "auto") == fitted("fixed", None)


def test_every_size_on_the_ladder_can_be_shared_out():
    for batch_size in (1, 7, 24, 74, 224):
        for count in (each for each in (1, 2, 8) if batch_size % each == 0):
            train = TrainConfig(steps=1, batch_size=batch_size, micro_batch_size="auto")
            sizes = auto_sizes(train, count)
            assert (sizes[0], sizes[-1]) == (batch_size // count, 1)
            assert all(2 * b <= a + 1 for a, b in pairwise(sizes))
            for size in sizes:
                check_layout(train, size, count)


def test_a_parent_cgroups_limit_counts_in_either_version(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/job/step\n3:cpu:/other\n0::/slice/unit\n",
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1000\n",
        "sys/fs/cgroup/slice/unit/memory.max": "max\n",
        "sys/fs/cgroup/slice/memory.max": "2000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(environment._cgroup_memory_limits(tmp_path)) == [1000, 2000]


@pytest.mark.parametrize("size", ["0", "2.5", "most"])
def test_another_word_is_refused(train, size):
    with pytest.raises(InputError, match=r"train\.micro_batch_size.* is .*should be"):
        train("run", f"train.micro_batch_size={size}")
