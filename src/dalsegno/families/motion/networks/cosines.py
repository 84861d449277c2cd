"""Shortcuts between a latent code and the frames, through cosines over time.

ACTOR's decoder adds the same code to every frame, so timing, such as the phase of a stride, has to
emerge from deep layers and long training. Until it does, a walk glides. A weight for each cosine
can say when things happen from the first steps on.
"""

import torch
from torch import Tensor, nn

_SLOWEST_PERIOD_FRAMES = 256


class CosineAnalysis(nn.Module):
    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.count = count
        self.network = _perceptron((count + 1) * width, 4 * width, width)

    def forward(self, frames: Tensor, action: Tensor, valid: Tensor) -> Tensor:
        """(batch, frames, width) and the action's (batch, width) token to (batch, width)."""
        shares = valid / valid.sum(1, keepdim=True)
        weights = _cosines(valid.shape[1], self.count, valid.device).T * shares[:, None, :]
        return self.network(torch.cat([(weights @ frames).flatten(1), action], dim=1))


class CosineSynthesis(nn.Module):
    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.count = count
        self.network = _perceptron(width, 4 * width, count * width)

    def forward(self, code: Tensor, frames: int) -> Tensor:
        """(batch, width) to (batch, frames, width)."""
        amplitudes = self.network(code).unflatten(1, (self.count, -1))
        return _cosines(frames, self.count, code.device) @ amplitudes / self.count**0.5


def _cosines(frames: int, count: int, device: torch.device) -> Tensor:
    """(frames, count). They do not stretch with the clip, so a longer walk takes more strides."""
    turns = (torch.arange(frames, device=device) + 0.5) / _SLOWEST_PERIOD_FRAMES
    return torch.cos(2 * torch.pi * turns[:, None] * torch.arange(count, device=device))


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))
