"""PyanNet's LSTM, a layer at a time."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from dalsegno.nn.dropout import Dropout


class RecurrentLayer(nn.Module):
    """The dropout is ours because cuDNN's has a state that a resumed run cannot restore."""

    def __init__(self, in_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.lstm = nn.LSTM(in_width, width, bidirectional=True, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, frames, in_width) -> (batch, frames, 2 * width)"""
        # Many CPUs have no half-precision LSTM.
        with torch.autocast("cpu", enabled=False) if x.is_cpu else nullcontext():
            return self.lstm(self.dropout(x).float())[0]
