"""Speakers have no fixed order: sets of them as classes, and matching targets to predictions."""

from itertools import combinations, permutations

import torch
from torch import Tensor, nn


class Powerset(nn.Module):
    """One class for each set of at most `per_frame` speakers, by size and then by member."""

    members: Tensor

    def __init__(self, speakers: int, per_frame: int) -> None:
        super().__init__()
        everyone = range(speakers)
        sets = [chosen for size in range(per_frame + 1) for chosen in combinations(everyone, size)]
        members = [[float(speaker in chosen) for speaker in everyone] for chosen in sets]
        self.classes = len(sets)
        self.register_buffer("members", torch.tensor(members), persistent=False)

    def encode(self, activity: Tensor) -> Tensor:
        """(..., speakers) -> the first class that shares the most speakers."""
        return (activity @ self.members.T).argmax(-1)

    def decode(self, logits: Tensor) -> Tensor:
        """(..., classes) -> the likeliest class's speakers, as 0 and 1."""
        return self.members[logits.argmax(-1)]


class SpeakerMatching(nn.Module):
    """Tries every order on the device, where the Hungarian method would wait for the host."""

    orders: Tensor

    def __init__(self, speakers: int) -> None:
        super().__init__()
        orders = torch.tensor(list(permutations(range(speakers))))
        self.register_buffer("orders", orders, persistent=False)

    @torch.no_grad()
    def forward(self, target: Tensor, predicted: Tensor, weights: Tensor) -> Tensor:
        """The target's columns in the order of least squared difference from the prediction.

        All three are (batch, frames, speakers), and `weights` may have one column.
        """
        with torch.autocast(target.device.type, enabled=False):
            shared = (predicted.float() * weights).mT @ target
        columns = torch.arange(target.shape[-1], device=target.device)
        best = self.orders[shared[:, columns, self.orders].sum(-1).argmax(-1)]
        return target.gather(-1, best[:, None].expand_as(target))
