"""What the architectures have in common."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.nn.transformer import length_mask


class Encoder(nn.Module):
    """Maps padded inputs to a list of (batch, frames, width) states, which padding never affects.

    `forward` takes the inputs and `valid`, which is (batch, steps), or None if nothing is padded.
    """

    layers: nn.ModuleList
    state_count: int
    stride = 1
    """Input steps for each frame."""
    is_bound_to_crop = False
    """Whether it meets unfamiliar positions in inputs longer than its training crop."""

    def frames(self, steps: int) -> int:
        return -(-steps // self.stride)


def pad_inputs(inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """A batch padded with zeros, and its `valid`."""
    padded = pad_sequence(list(inputs), batch_first=True)
    lengths = [len(each) for each in inputs]
    if min(lengths) == max(lengths):
        return padded, None
    return padded, length_mask(torch.tensor(lengths, device=padded.device), max(lengths))


def without_padding(x: Tensor, valid: Tensor | None) -> Tensor:
    """(batch, time, width) with zeros where it is padded, as a convolution's own edge has."""
    return x if valid is None else x * valid[..., None]
