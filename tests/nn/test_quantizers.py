import copy

import numpy as np
import pytest
import torch

from dalsegno.nn.quantizers import (
    Codebook,
    EmaQuantizer,
    EuclideanQuantizer,
    FactorisedQuantizer,
    ResidualQuantizer,
    code_histogram,
    codebook_health,
    draw_stage_count,
    health_terms,
)

KINDS = [EmaQuantizer, EuclideanQuantizer, FactorisedQuantizer]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def train_step(quantizer, *micro_batches, valid=None):
    """What the engine does for the codebooks in one step."""
    codebooks = [each for each in quantizer.modules() if isinstance(each, Codebook)]
    for codebook in codebooks:
        codebook.is_observed = True
    for x in micro_batches:
        quantizer(x, valid)
    with torch.no_grad():
        for codebook in codebooks:
            codebook.is_observed = False
            if observations := codebook.take_observations():
                codebook.advance(observations)


def assert_same_state(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_euclidean_search_losses_and_gradient():
    quantizer = EuclideanQuantizer(4, 16)
    vectors = quantizer.codebook.vectors
    vectors.data.normal_()
    x = torch.randn(2, 9, 4, requires_grad=True)
    result = quantizer(x)
    assert torch.equal(result.codes, torch.cdist(x, vectors).argmin(-1))
    assert torch.equal(result.values, vectors[result.codes])
    torch.testing.assert_close(result.commitment / 18, (x - vectors[result.codes]).square().mean())
    assert torch.equal(torch.autograd.grad(result.values.sum(), x)[0], torch.ones_like(x))
    assert torch.autograd.grad(result.commitment, vectors, allow_unused=True) == (None,)
    assert torch.autograd.grad(result.codebook_loss, x, allow_unused=True) == (None,)


def test_rescaling_a_factorised_code_changes_outputs_but_not_indices():
    quantizer, x = FactorisedQuantizer(16, 32), torch.randn(200, 16)
    before = quantizer(x)
    quantizer.codebook.vectors.data[before.codes[0]] *= 4
    after = quantizer(x)
    assert torch.equal(before.codes, after.codes)
    assert not torch.allclose(before.values[0], after.values[0])


def test_ema_update_is_the_ratio_of_averaged_sums_and_counts():
    quantizer = EmaQuantizer(3, 4, decay=0.8, kmeans=False, revive_after=None)
    counts, sums = torch.zeros(4), torch.zeros(4, 3)
    for _ in range(5):
        x = torch.randn(300, 3)
        chosen = torch.nn.functional.one_hot(quantizer(x).codes, 4).float()
        counts, sums = 0.8 * counts + 0.2 * chosen.sum(0), 0.8 * sums + 0.2 * chosen.T @ x
        train_step(quantizer, x)
    torch.testing.assert_close(quantizer.codebook.vectors, sums / counts[:, None])


def test_an_unused_ema_code_stays_where_it_is():
    quantizer = EmaQuantizer(2, 2, decay=0.1, kmeans=False, revive_after=None)
    quantizer.codebook.vectors[1] = 50
    for _ in range(60):
        train_step(quantizer, torch.randn(20, 2))
    assert quantizer.codebook.vectors[1].tolist() == [50, 50]


@pytest.mark.parametrize("kind", [EmaQuantizer, EuclideanQuantizer])
def test_revived_codes_survive_later_updates(kind):
    quantizer = kind(2, 8, kmeans=False, revive_after=10)
    quantizer.codebook.vectors.data[1:] = 100
    train_step(quantizer, torch.randn(100, 2))
    for _ in range(3):
        x = torch.randn(400, 2)
        train_step(quantizer, x)
        assert quantizer.codebook.vectors.abs().max() < 6
    assert len(quantizer(x).codes.unique()) == 8


def test_revival_draws_what_torchs_multinomial_does_and_never_padding():
    quantizer = EuclideanQuantizer(2, 8, kmeans=False, revive_after=1)
    vectors = quantizer.codebook.vectors.data
    vectors[0], vectors[1:] = 5, 100
    x, valid = 5 + torch.randn(40, 2), torch.arange(40) % 2 == 0
    torch.manual_seed(1)
    expected = x[valid][torch.multinomial((x[valid] - 5).square().sum(-1), 5)]
    torch.manual_seed(1)
    train_step(quantizer, torch.where(valid[:, None], x, -50), valid=valid)
    assert torch.equal(vectors[1:6], expected)  # a quarter of the 20 vectors
    assert (vectors[6:] == 100).all()


@pytest.mark.parametrize("kind", KINDS)
def test_after_its_start_a_codebook_never_asks_the_device_for_a_value(kind):
    quantizer = kind(8, 16)
    for _ in range(2):
        train_step(quantizer, torch.randn(40, 8))
    # A meta tensor has no values, so whatever would make a GPU's host wait fails here.
    codebook = quantizer.codebook.to("meta")
    x = torch.empty(40, codebook.vectors.shape[1], device="meta")
    with torch.no_grad():
        codebook.advance([{"x": x, "codes": x.argmax(1), "kept": x[:, 0] > 0}])
    assert codebook.counts.is_meta


def test_loading_an_unstarted_state_brings_the_kmeans_start_back():
    used, x = EuclideanQuantizer(2, 8, revive_after=None), torch.randn(50, 2) + 5
    fresh = copy.deepcopy(used)
    for _ in range(2):
        train_step(used, x)
    used.load_state_dict(fresh.state_dict())
    for quantizer in (used, fresh):
        torch.manual_seed(1)
        train_step(quantizer, x)
    assert_same_state(used, fresh)


def test_kmeans_starts_each_stage_after_the_one_before():
    stack = ResidualQuantizer(EuclideanQuantizer(2, 32, revive_after=None) for _ in range(2))
    x = torch.randn(2000, 2) + 5
    errors = []
    for _ in range(2):
        train_step(stack, x)
        errors.append((stack(x).values - x).square().mean())
    assert errors[0] < 0.1
    assert errors[1] < errors[0] / 4


def test_a_codebook_larger_than_the_batch_fills_up():
    quantizer = EmaQuantizer(2, 64)
    for _ in range(20):
        train_step(quantizer, torch.randn(16, 2) + 30)
    assert quantizer.codebook.vectors.min() > 20


@pytest.mark.parametrize("kind", KINDS)
def test_evaluation_leaves_the_state_alone(kind):
    quantizer = kind(8, 16).eval()
    before = copy.deepcopy(quantizer)
    train_step(quantizer, torch.randn(40, 8))
    assert_same_state(quantizer, before)


@pytest.mark.parametrize("kind", [EmaQuantizer, EuclideanQuantizer])
def test_padding_and_micro_batches_change_nothing(kind):
    whole, x = kind(8, 16), torch.randn(40, 8)
    split, padded = copy.deepcopy(whole), copy.deepcopy(whole)
    with_padding, valid = torch.cat([x, torch.full((5, 8), 9.0)]), torch.arange(45) < 40
    torch.testing.assert_close(padded(with_padding, valid).commitment, whole(x).commitment)
    for quantizer, inputs, mask in [
        (whole, [x], None),
        (split, x.split(10), None),
        (padded, [with_padding], valid),
    ]:
        torch.manual_seed(1)
        train_step(quantizer, *inputs, valid=mask)
    assert_same_state(whole, split)
    assert_same_state(whole, padded)


@pytest.mark.parametrize("kind", KINDS)
def test_dropped_stages_add_nothing_and_decoding_matches(kind):
    stack, x = ResidualQuantizer(kind(8, 16) for _ in range(3)), torch.randn(2, 5, 8)
    whole = stack(x)
    assert torch.equal(stack.decode(whole.codes), whole.values)
    dropped = stack(x, stage_counts=torch.tensor([1, 3]))
    torch.testing.assert_close(dropped.values[0], stack.decode(whole.codes[0, :, :1]))
    torch.testing.assert_close(dropped.values[1], whole.values[1])
    expected = stack.stages[0](x[0]).commitment + stack(x[1:]).commitment
    torch.testing.assert_close(dropped.commitment, expected)


def test_stage_counts():
    rng = np.random.default_rng(0)
    drawn = np.bincount([draw_stage_count(4, 0.5, rng) for _ in range(4000)]) / 4000
    assert drawn == pytest.approx([0, 0.125, 0.125, 0.125, 0.625], abs=0.03)


def test_usage_and_perplexity():
    codes = torch.tensor([[0], [1], [0], [1], [3]])
    histogram = code_histogram(codes, 4, valid=torch.arange(5) < 4)
    expected = {"codebook_usage": 0.5, "codebook_perplexity": 2}
    assert codebook_health(histogram) == pytest.approx(expected)
    quantizer = EmaQuantizer(2, 4)
    quantizer.codebook.counts.copy_(histogram[0])
    logged = {name: float(term.total) / 3 for name, term in health_terms(quantizer, 3).items()}
    assert logged == pytest.approx(expected)
