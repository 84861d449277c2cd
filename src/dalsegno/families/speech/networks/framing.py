"""How an encoder divides samples into frames."""

from typing import NamedTuple

import torch


class Framing(NamedTuple):
    hop: int
    receptive_field: int = 1
    """The samples that a frame needs. With 1, every hop that is begun has a frame."""

    def frames(self, samples: int) -> int:
        return torch.sym_max(samples - self.receptive_field, 0) // self.hop + 1
