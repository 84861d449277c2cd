"""A learned prior: a flow that carries Gaussian noise to the latent codes of real motions.

A stride's phases form a ring of codes, and the middle of the ring is a figure that glides. A
Gaussian has much of its weight there. The flow is trained by flow matching (Lipman et al., 2023)
along a quarter turn from noise to code, so that it has nothing to do where codes are Gaussian.
"""

import torch
from torch import Tensor, nn

_DRAWS_FOR_EACH_CODE = 16
_SAMPLING_STEPS = 16
_TIME_WAVES = 8


class FlowPrior(nn.Module):
    def __init__(self, width: int, inner_width: int, actions: int) -> None:
        super().__init__()
        self.input = nn.Linear(width + _TIME_WAVES, inner_width)
        self.actions = nn.Embedding(actions, inner_width)
        self.hidden = nn.ModuleList(nn.Linear(inner_width, inner_width) for _ in range(3))
        self.output = nn.Linear(inner_width, width)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, noise: Tensor, actions: Tensor) -> Tensor:
        """(batch, width) Gaussian noise to codes, by the midpoint method."""
        step = torch.pi / 2 / _SAMPLING_STEPS
        x = noise
        for number in range(_SAMPLING_STEPS):
            angles = x.new_full((len(x), 1), number * step)
            halfway = x + step / 2 * self._velocity(x, angles, actions)
            x = x + step * self._velocity(halfway, angles + step / 2, actions)
        return x

    def loss(self, mean: Tensor, log_variance: Tensor, actions: Tensor) -> Tensor:
        """Summed over the batch. It teaches the flow alone, and leaves the encoder as it is."""
        mean, log_variance, actions = (
            each.detach().repeat_interleave(_DRAWS_FOR_EACH_CODE, dim=0)
            for each in (mean, log_variance, actions)
        )
        codes = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        noise, angles = torch.randn_like(mean), torch.pi / 2 * torch.rand_like(mean[:, :1])
        between = angles.cos() * noise + angles.sin() * codes
        velocity = angles.cos() * codes - angles.sin() * noise
        error = self._velocity(between, angles, actions).float() - velocity
        return error.square().mean(-1).sum() / _DRAWS_FOR_EACH_CODE

    def _velocity(self, x: Tensor, angles: Tensor, actions: Tensor) -> Tensor:
        waves = torch.cos(2 * angles * torch.arange(_TIME_WAVES, device=x.device))
        hidden = self.input(torch.cat([x, waves], dim=-1)) + self.actions(actions)
        for layer in self.hidden:
            hidden = hidden + layer(nn.functional.gelu(hidden))
        return self.output(nn.functional.gelu(hidden))
