import copy

import torch
from torch import nn

from dalsegno.nn.frozen import round_frozen_weights_once


def both():
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(64, 64), nn.Conv1d(64, 96, 1)).requires_grad_(False)
    ours = copy.deepcopy(plain)
    round_frozen_weights_once(ours)
    return plain, ours


def in_bf16(network, x):
    with torch.autocast("cpu", torch.bfloat16):
        return network(x).float()


def test_it_computes_what_autocast_does_whatever_happens_to_the_weights():
    plain, ours = both()
    x = torch.randn(2, 64, 64, requires_grad=True)
    other = {name: each + 0.1 for name, each in plain.state_dict().items()}
    changes = [
        lambda each: None,
        lambda each: each.load_state_dict(other),
        lambda each: each[0].weight.mul_(2),
        lambda each: each.requires_grad_(True),
    ]
    with torch.inference_mode():  # as in a validation before the first step
        in_bf16(ours, x)
    for change in changes:
        results = []
        for network in (plain, ours):
            change(network)
            trained = [x, *(each for each in network.parameters() if each.requires_grad)]
            y = in_bf16(network, x)
            results.append([y, *torch.autograd.grad(y.square().mean(), trained)])
        torch.testing.assert_close(*results, rtol=0.02, atol=0.01)
        assert torch.equal(ours(x), plain(x))
    assert list(ours.state_dict()) == list(plain.state_dict())
