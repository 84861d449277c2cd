"""How an encoder divides samples into frames."""

from typing import NamedTuple

import torch
from torch import Tensor


class Framing(NamedTuple):
    hop: int
    receptive_field: int = 1
    """The samples that a frame needs. With 1, every hop that is begun has a frame."""

    def frames(self, samples: int) -> int:
        return torch.sym_max(samples - self.receptive_field, 0) // self.hop + 1


class Encoded(NamedTuple):
    """A padded batch in the network's own frames. What lies past `frames(length)` means nothing."""

    states: list[Tensor]
    output: Tensor
    """What a head reads: the last layer, after any closing norm."""
    convolved: Tensor | None = None
    """The output of the convolutions over samples, where there are any."""
