import copy

import pytest
import torch
from torch import nn

from dalsegno.nn.frozen import round_frozen_weights_once
from dalsegno.nn.int8 import has_int8_kernels

needs_int8 = pytest.mark.skipif(not has_int8_kernels(), reason="int8 needs x86 with AVX2")


def both(*, in_int8=False):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(64, 64), nn.Conv1d(64, 96, 1)).requires_grad_(False)
    ours = copy.deepcopy(plain)
    round_frozen_weights_once(ours)
    for layer in ours:
        layer.in_int8 = in_int8
    return plain, ours


def results(network, x, *, in_bf16=False):
    trained = [x, *(each for each in network.parameters() if each.requires_grad)]
    with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        y = network(x).float()
    return [y, *torch.autograd.grad(y.square().mean(), trained)]


@pytest.mark.parametrize("in_bf16", [True, pytest.param(False, marks=needs_int8)])
def test_it_computes_what_plain_layers_do_whatever_happens_to_the_weights(in_bf16):
    plain, ours = both(in_int8=not in_bf16)
    x = torch.randn(2, 64, 64, requires_grad=True)
    other = {name: each * -1.5 for name, each in plain.state_dict().items()}
    changes = [
        lambda each: None,
        lambda each: each.load_state_dict(other),
        lambda each: each[0].weight.mul_(2),
        lambda each: each[1].bias.add_(1),
        lambda each: each.requires_grad_(True),
    ]
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        ours(x)  # as in a validation before the first step
    for change in changes:
        for network in (plain, ours):
            change(network)
        exact, rounded = (results(network, x, in_bf16=in_bf16) for network in (plain, ours))
        for theirs, own in zip(exact, rounded, strict=True):
            assert (own - theirs).norm() < 0.03 * theirs.norm()
    assert list(ours.state_dict()) == list(plain.state_dict())


def test_it_is_exact_unless_it_is_told_to_round():
    x = torch.randn(2, 64, 64, requires_grad=True)
    torch.testing.assert_close(*(results(each, x) for each in both()), rtol=0, atol=0)


@needs_int8
def test_an_expanded_row_gives_what_its_copies_give():
    _, ours = both(in_int8=True)
    row = torch.randn(1, 64, 64, requires_grad=True)
    outputs = [ours(x) for x in (row.expand(3, -1, -1), row.repeat(3, 1, 1))]
    assert torch.equal(*outputs)
    once, thrice = (torch.autograd.grad(y.square().sum(), row)[0] for y in outputs)
    assert (once - thrice).norm() < 0.02 * thrice.norm()
