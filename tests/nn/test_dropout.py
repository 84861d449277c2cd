import pytest
import torch

from dalsegno.nn.dropout import Dropout, dropout


@pytest.mark.parametrize("probability", [0.01, 0.1, 0.5, 0.9])
def test_it_drops_its_share_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    output = dropout(torch.ones(250_000, 4), probability, training=True)
    # Each column takes a different quarter of the 64-bit draws.
    assert (output == 0).float().mean(0).tolist() == pytest.approx([probability] * 4, abs=0.004)
    assert output.max() == pytest.approx(1 / (1 - probability), rel=1e-3)


def test_neighbours_are_dropped_independently():
    torch.manual_seed(0)
    correlation = torch.corrcoef(dropout(torch.ones(100_000, 8), 0.3, training=True).T)
    assert (correlation - torch.eye(8)).abs().max() < 0.015


def test_the_gradient_has_the_same_mask():
    x = torch.ones(5, 7, 3).transpose(0, 1).requires_grad_()
    output = Dropout(0.5)(x)
    output.sum().backward()
    assert torch.equal(x.grad, output.detach())


def test_torchs_generator_decides_the_mask():
    def mask(seed):
        torch.manual_seed(seed)
        return dropout(torch.ones(101), 0.5, training=True)

    assert torch.equal(mask(1), mask(1))
    assert not torch.equal(mask(1), mask(2))


def test_it_does_nothing_in_evaluation():
    x = torch.randn(10)
    assert Dropout(0.5).eval()(x) is x


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 5)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_keeps_shape_and_type(shape, dtype):
    output = dropout(torch.ones(shape, dtype=dtype), 0.1, training=True)
    assert (output.shape, output.dtype) == (shape, dtype)


@pytest.mark.parametrize("training", [True, False])
def test_adding_in_one_pass_equals_adding_afterwards(training):
    layer = Dropout(0.3).train(training)
    inputs = [torch.randn(4, 9, requires_grad=True) for _ in range(2)]
    results = []
    for add in (layer.add, lambda base, x: base + layer(x)):
        torch.manual_seed(0)
        output = add(*inputs)
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    torch.testing.assert_close(*results)
