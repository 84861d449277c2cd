import itertools

import numpy as np
import pytest
import scipy.linalg
import torch

from dalsegno.nn import distances
from dalsegno.nn.distances import frechet_distance, kernel_distance


def correlated(seed, count, width=6):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, width)) @ rng.normal(size=(width, width)) + rng.normal()


def test_frechet_distance_matches_the_formula_with_a_matrix_square_root():
    a, b = correlated(0, 80), correlated(1, 50)
    first, second = np.cov(a.T), np.cov(b.T)
    root = scipy.linalg.sqrtm(first @ second).real
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * root)
    assert frechet_distance(a, b) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("count", [3, 200])
def test_frechet_distance_of_a_shifted_copy_is_the_squared_shift(count):
    a = correlated(0, count, width=32)
    assert 0 <= frechet_distance(a, a) < 1e-9
    assert frechet_distance(a, a + 0.5) == pytest.approx(32 * 0.25, rel=1e-9)


def test_kernel_distance_matches_a_loop_over_pairs(monkeypatch):
    monkeypatch.setattr(distances, "_KERNEL_ROWS", 4)
    a, b = correlated(0, 9), correlated(1, 14)

    def mean_kernel(pairs):
        return np.mean([(x @ y / 6 + 1) ** 3 for x, y in pairs])

    within = mean_kernel(itertools.permutations(a, 2)) + mean_kernel(itertools.permutations(b, 2))
    expected = within - 2 * mean_kernel(itertools.product(a, b))
    assert kernel_distance(a, b) == pytest.approx(expected, rel=1e-10)


def test_kernel_distance_is_unbiased_for_small_sets():
    draws = np.random.default_rng(0).normal(size=(1000, 2, 8, 4))
    estimates = np.array([kernel_distance(a, b) for a, b in draws])
    assert abs(estimates.mean()) < 3 * estimates.std() / np.sqrt(len(estimates))
    assert np.mean([kernel_distance(a, b + 1) for a, b in draws[:50]]) > 5


@pytest.mark.parametrize("distance", [frechet_distance, kernel_distance])
def test_float32_tensors_are_measured_in_float64(distance):
    a, b = (torch.from_numpy(correlated(seed, 20)).float() + 1000 for seed in (0, 1))
    assert distance(a, b) == distance(a.double().numpy(), b.double().numpy())


@pytest.mark.parametrize("distance", [frechet_distance, kernel_distance])
@pytest.mark.parametrize("shape", [(1, 6), (5, 4), (6,)])
def test_sets_that_cannot_be_compared_are_refused(distance, shape):
    with pytest.raises(ValueError, match="two"):
        distance(correlated(0, 5), np.zeros(shape))
