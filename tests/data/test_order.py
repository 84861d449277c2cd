import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.data.order import ComputedPlan, Mixture, Passes, Permutation


@given(count=st.integers(1, 3000), seed=st.integers(0, 2**62))
def test_a_permutation_has_every_example_once(count, seed):
    order = Permutation(count, seed)(np.arange(count))
    assert sorted(order) == list(range(count))
    assert Permutation(count, seed)(np.array([count - 1])) == order[-1]


@pytest.mark.slow
def test_every_example_is_as_likely_at_every_position():
    orders = np.array([Permutation(5, seed)(np.arange(5)) for seed in range(1000)])
    counts = np.array([np.bincount(position) for position in orders.T])
    assert ((counts - 200) ** 2 / 200).sum() < 49  # chi-squared's 99.9th percentile, with room


def test_neighbours_land_far_apart():
    order = Permutation(10**7, 0)(np.arange(10_000))
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.04
    assert abs(np.abs(np.diff(order)).mean() / 10**7 - 1 / 3) < 0.01


@given(weights=st.lists(st.floats(0.01, 100), min_size=1, max_size=5), phase=st.floats(0, 0.99))
def test_a_mixture_keeps_its_shares_in_every_stretch_and_skips_nothing(weights, phase):
    corpora, ranks = Mixture(weights, phase)(np.arange(2048))
    for corpus, weight in enumerate(weights):
        assert ranks[corpora == corpus].tolist() == list(range((corpora == corpus).sum()))
        in_batches = (corpora == corpus).reshape(-1, 64).sum(axis=1)
        assert np.abs(in_batches - 64 * weight / sum(weights)).max() <= len(weights)


def test_data_smaller_than_a_batch_is_repeated_in_new_orders():
    (batch,) = ComputedPlan(Passes(10, lambda seed: Permutation(10, seed), 0), 10, 20)
    assert sorted(batch[:10]) == sorted(batch[10:]) == list(range(10))
    assert batch[:10] != batch[10:]


@pytest.mark.parametrize(("lanes", "spread"), [(1, 0.1), (8, 0.45)])
def test_batches_of_like_lengths_keep_each_example_in_its_lane(lanes, spread):
    plain = np.array(ComputedPlan(Permutation(4000, 0), 4000, 8))
    alike = np.array(ComputedPlan(Permutation(4000, 0), 4000, 8, lambda each: each, lanes=lanes))
    for ours, theirs in zip(np.hsplit(alike, lanes), np.hsplit(plain, lanes), strict=True):
        assert sorted(ours.flat) == sorted(theirs.flat)
    assert np.ptp(alike, axis=1).mean() < spread * np.ptp(plain, axis=1).mean()
