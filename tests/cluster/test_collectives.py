"""What travels between real processes in a step, and when."""

import json
import signal
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch import nn

import dalsegno
from dalsegno.config.schema import TrainConfig
from dalsegno.engine.parallel import buckets
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.launchers import outer_launcher
from dalsegno.engine.parallel.observations import ObservationExchange
from dalsegno.engine.parallel.slot_table import SlotTable
from dalsegno.engine.steps.learner import Learner
from tests import processes
from tests.helpers import assert_same_result, rows_with
from tests.recipes import GAN, REGRESSION, Block

QUIET = ["validate.every=null", "validate.samples_every=null", "checkpoint.every=null"]


def job(out, *overrides, config=GAN):
    overrides = ["train.micro_batch_size=2", *overrides, "log.level=error"]
    return {"target": config, "out": out, "overrides": overrides}


def small_buckets():
    buckets._FEWEST_ELEMENTS = 1


def forbid_pickles_in_ordinary_steps():
    """From the start of step 7, when the discriminator has long begun, to that of the last."""
    update, pickled = Learner.update, dist.distributed_c10d._object_to_tensor

    def watched_update(self, micro_batches, progress):
        is_ordinary = 6 <= progress.step < 11
        dist.distributed_c10d._object_to_tensor = None if is_ordinary else pickled
        return update(self, micro_batches, progress)

    Learner.update = watched_update


def count_host_collectives():
    """A step of one phase has three: the counts, who has which gradient, and the losses."""
    update, keep_largest, calls = Learner.update, Cluster.keep_largest, []

    def watched_update(self, micro_batches, progress):
        assert progress.step < 2 or len(calls) == 3
        calls.clear()
        return update(self, micro_batches, progress)

    Learner.update = watched_update
    Cluster.keep_largest = lambda *arguments: calls.append(keep_largest(*arguments))


def check_table(cluster):
    rows = [{"b": float("inf"), "a": 0.1}, {}, {"a": -1e-300, ("c", 1): 2.0**60, "b": 0.0}]
    table = SlotTable(cluster)
    table.gather({0: {"a": 1.0, "old": 2.0}}, 1)
    gathered = table.gather({2 * cluster.rank: rows[2 * cluster.rank]}, 3)
    assert [list(row.items()) for row in gathered] == [list(row.items()) for row in rows]

    table.own_requests = lambda: [15 * cluster.rank, True, False]
    gathered = table.gather({4998 + cluster.rank: {"a": cluster.rank}}, 5000)  # too large to gather
    assert (gathered[-3:], table.requests) == ([{}, {"a": 0}, {"a": 1}], [15, 1, 0])


def check_observations(cluster):
    odd = {"kept": torch.tensor([True, False, True]), "x": torch.arange(6.0).view(2, 3).T}
    other = {"x": torch.empty(0, 2), "count": torch.tensor(3), "half": torch.ones(5).bfloat16()}
    mine = [{"a": {0: [odd, other]}, "b": {}}, {"a": {1: [odd]}, "b": {2: [other]}}][cluster.rank]
    gathered = ObservationExchange(cluster).gather(mine, 4)
    torch.testing.assert_close(gathered, {"a": [odd, other, odd], "b": [other]}, rtol=0, atol=0)


class OwnBackward(torch.autograd.Function):
    """Adds to a layer's gradients from inside the backward pass, as reversible layers do."""

    @staticmethod
    def forward(ctx, x, layer):
        ctx.x, ctx.layer = x.detach().requires_grad_(), layer
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            ctx.layer(ctx.x).backward(gradient)
        return ctx.x.grad, None


def check_sums(cluster):
    torch.manual_seed(0)
    first, dropped, never, last = layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(4))
    parameters = list(layers.parameters())
    total = buckets.OverlappedSum(parameters, cluster)

    def loss(rank, step):
        x = first(torch.full((3,), 1.0 + rank))
        x = dropped(x) if (rank + step) % 2 else x
        return OwnBackward.apply(OwnBackward.apply(x, last), last).square().sum()

    for step in range(3):
        layers.zero_grad()
        (loss(0, step) + loss(1, step)).backward()
        expected = [each.grad for each in parameters]
        layers.zero_grad()
        total.backward(loss(cluster.rank, step))
        torch.testing.assert_close([each.grad for each in parameters], expected)
        assert never.weight.grad is None


def check_parts():
    small_buckets()
    cluster = Cluster(TrainConfig(steps=1, device="cpu"), outer_launcher())
    for check in (check_table, check_observations, check_sums):
        check(cluster)


@pytest.mark.slow
def test_numbers_observations_and_gradients_arrive_as_they_were():
    processes.run(check_parts, ranks=2)


@pytest.mark.slow
def test_an_ordinary_step_pickles_nothing(tmp_path):
    cases = [
        (GAN, "model.batch_norm=true"),
        (GAN, "train.reduction=ordered"),
        (GAN, "train.strategy=fsdp"),
        (REGRESSION, "train.strategy=pipeline"),
    ]
    jobs = [job(tmp_path / key, key, *QUIET, config=config) for config, key in cases]
    counted = job(tmp_path / "counted", *QUIET, config=REGRESSION)
    processes.run(forbid_pickles_in_ordinary_steps, *jobs, count_host_collectives, counted, ranks=2)


@pytest.mark.slow
def test_the_trace_shows_sums_that_start_within_the_backward_pass(tmp_path):
    settings = ["train.profile=true", "train.batch_size=4", "model.width=400", *QUIET]
    processes.run(small_buckets, job(tmp_path / "run", *settings, config=REGRESSION), ranks=2)
    events = json.loads((tmp_path / "run" / "trace.json").read_text())["traceEvents"]

    def starts(name):
        return [event["ts"] for event in events if event["name"] == name]

    first_pass = min(starts("AddmmBackward0"))
    last_layer = sorted(starts("AddmmBackward0"))[4]  # of five
    assert sum(first_pass < start < last_layer for start in starts("c10d::allreduce_")) >= 2


@pytest.mark.slow
def test_four_ranks_with_many_buckets_resume_exactly(tmp_path):
    stopped, unbroken = (job(tmp_path / name, "data.ragged=true") for name in "ab")
    faults = {3: partial(processes.signal_at_step, 7, signal.SIGUSR1)}
    ranks = processes.start(small_buckets, stopped, ranks=4, faults=faults)
    assert processes.exit_statuses(ranks) == [128 + signal.SIGUSR1] * 4
    processes.run(small_buckets, stopped, unbroken, ranks=4)
    assert_same_result(tmp_path / "a", tmp_path / "b")


def require_half_weights_in_blocks():
    forward = Block.forward

    def checked(self, x):
        assert self.linear.weight.dtype == (torch.bfloat16 if self.training else torch.float32)
        assert self.norm.weight.dtype == torch.float32
        return forward(self, x)

    Block.forward = checked


@pytest.mark.slow
def test_fsdp_gathers_matrices_in_half_precision_and_learns_the_same(tmp_path):
    settings = ["train.precision=bf16", "model.batch_norm=true"]
    whole, sharded = (
        job(tmp_path / name, f"train.strategy={name}", *settings, config=REGRESSION)
        for name in ("replicate", "fsdp")
    )
    processes.run(whole, require_half_weights_in_blocks, sharded, ranks=2)
    expected = [row["loss"] for row in rows_with(whole["out"], "loss")]
    losses = [row["loss"] for row in rows_with(sharded["out"], "loss")]
    assert losses == pytest.approx(expected, rel=1e-3)


def move_recurrent_weights_as_cudnn_does():
    def flatten(self):
        for weight in self._flat_weights:
            if type(weight) is nn.Parameter:
                weight.data = weight.data.clone()

    def forward(self, x):
        self._update_flat_weights()
        return plain_forward(self, x)

    plain_forward = nn.GRU.forward
    nn.GRU.flatten_parameters, nn.GRU.forward = flatten, forward


@pytest.mark.slow
def test_recurrent_layers_learn_under_fsdp_although_their_weights_move(sample_data, tmp_path):
    def gru(strategy):
        overrides = ["train.steps=4", "log.every=1", "log.level=error"]
        overrides += ["model.encoder=gru", "model.decoder=gru"]
        return {
            "target": "motion/actor",
            "size": "tiny",
            "data": sample_data("motion/actor"),
            "out": tmp_path / strategy,
            "overrides": [*overrides, *QUIET, f"train.strategy={strategy}"],
        }

    processes.run(move_recurrent_weights_as_cudnn_does, gru("replicate"), gru("fsdp"), ranks=2)
    assert dalsegno.status(tmp_path / "fsdp")["metrics"] == pytest.approx(
        dalsegno.status(tmp_path / "replicate")["metrics"], rel=1e-4
    )
