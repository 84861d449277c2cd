import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.data.order import ComputedPlan, Interleaved, Passes, Permutation
from dalsegno.engine.contract.source import shuffled_plan
from dalsegno.engine.parallel.batch_layout import contiguous_share
from dalsegno.engine.steps.stream import training_orders
from dalsegno.runs.record import Timeline
from tests.recipes import Sequences, ToyData


class Uneven(Sequences):
    """Computed batches of several sizes, as a budget makes them."""

    def plan(self, epoch, batch_size, rng):
        short = ComputedPlan(Permutation(13, epoch), 13, batch_size, takes_all=True)
        return Interleaved([short, ComputedPlan(lambda at: 13 + at, 3, 3)], rng.random())


def positions_by_step(first_step, micro_batch_size, processes, kind=Sequences):
    """The random key and the index of each example, as all processes together load them."""
    source = kind(ToyData(ragged=True), 30)
    timeline = Timeline(steps_per_epoch=3, total_steps=10, horizon=10)
    steps = [[] for _ in range(first_step, 10)]
    for rank in range(processes):
        step = 0
        for order in training_orders(
            source,
            timeline,
            first_step=first_step,
            seed=1,
            batch_size=8,
            micro_batch_size=micro_batch_size,
            slots_here=lambda count, rank=rank: contiguous_share(count, rank, processes) or [None],
        ):
            if order.slot is not None:
                numbered = enumerate(order.indices, start=order.first_position)
                steps[step] += [(order.key, position, index) for position, index in numbered]
            step += order.is_last
    return steps


@given(
    st.integers(0, 9), st.integers(1, 8), st.integers(1, 4), st.sampled_from([Sequences, Uneven])
)
def test_a_steps_examples_depend_on_the_step_alone(first_step, micro_batch_size, processes, kind):
    expected = positions_by_step(0, 8, 1, kind)[first_step:]
    assert positions_by_step(first_step, micro_batch_size, processes, kind) == expected


def test_no_two_examples_share_a_random_key():
    keys = [(key, position) for step in positions_by_step(0, 8, 1) for key, position, _ in step]
    assert len(set(keys)) == len(keys)


def sorted_plan(lengths, batch_size):
    order = Passes(len(lengths), lambda seed: Permutation(len(lengths), seed), 0)
    return list(ComputedPlan(order, len(lengths), batch_size, lengths.take))


@given(st.integers(1, 300), st.integers(1, 12))
def test_plans_hold_full_batches_and_repeat_only_to_fill_one(count, batch_size):
    rng = np.random.default_rng(0)
    for plan in (
        shuffled_plan(count, batch_size, rng),
        sorted_plan(rng.random(count), batch_size),
    ):
        assert np.shape(plan) == (max(count // batch_size, 1), batch_size)
        assert len(np.unique(plan)) == min(np.size(plan), count)


def test_bucketing_saves_most_padding():
    rng = np.random.default_rng(0)
    lengths = rng.uniform(1, 17, 2000)
    batches = lengths[np.array(sorted_plan(lengths, 8))]
    assert batches.sum() / (8 * batches.max(1).sum()) > 0.94
