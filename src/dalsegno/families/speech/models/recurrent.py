"""The GRU encoder of APC and VQ-APC."""

from torch import Tensor, nn

from dalsegno.families.speech.models.config import RecurrentConfig
from dalsegno.families.speech.models.encoder import Encoder
from dalsegno.nn.dropout import Dropout


class RecurrentLayer(nn.Module):
    def __init__(self, input_width: int, width: int, dropout: float, *, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.gru = nn.GRU(input_width, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        """(time, batch, width)"""
        output = self.dropout(self.gru(x)[0])
        return output + x if self.residual else output


class Recurrent(Encoder):
    """Its states are each layer's output."""

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.state_count = config.layers
        self.layers = nn.ModuleList(
            RecurrentLayer(
                config.width if depth else config.features.width,
                config.width,
                config.dropout,
                residual=config.residual and depth > 0,
            )
            for depth in range(config.layers)
        )

    def forward(self, features: Tensor, valid: Tensor | None) -> list[Tensor]:
        # Padding comes after an utterance and so cannot reach it. Packing would only cost time.
        x = features.transpose(0, 1).contiguous()
        states = []
        for layer in self.layers:
            x = layer(x)
            states.append(x.transpose(0, 1))
        return states
