"""Shared with `peer_models.py`, which runs where Dalsegno is not installed."""

import torch
from torch import nn

TOLERANCE = 1e-4


@torch.no_grad()
def disturbed(module, seed=0):
    """Away from its starting values, where every norm is the same and a mix-up would not show."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        spread = 0.2 if parameter.squeeze().ndim < 2 else 0.5 * float(parameter.std())
        parameter += spread * torch.randn(parameter.shape, generator=generator)
    for each in module.modules():
        if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d):
            each.running_mean.normal_(std=0.2, generator=generator)
            each.running_var.uniform_(0.7, 1.5, generator=generator)
    return module.eval()


def sound(samples):
    """A rising tone in noise that swells and fades, as (samples,)."""
    time = torch.arange(samples) / 16_000
    noise = torch.randn(samples, generator=torch.Generator().manual_seed(1))
    return 0.1 * torch.sin(2000 * time * (1 + time)) + 0.05 * noise * (1.2 + torch.sin(9 * time))


def assert_same(ours, theirs):
    assert theirs.std() > 10 * TOLERANCE, "outputs this flat would agree by accident"
    torch.testing.assert_close(ours, theirs, atol=TOLERANCE, rtol=0)


class Parts(nn.Module):
    """Gives modules the names that they have in another tool's files."""

    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)
