"""An encoder with HuBERT's head, which predicts the k-means units of masked frames."""

from pathlib import Path

import torch
from torch import Tensor, nn

from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.headed import HeadedConfig, HeadedModel
from dalsegno.families.speech.networks.k_means import nearest_centroids

_TEMPERATURE = 0.1


class UnitsConfig(HeadedConfig):
    units: int
    target_width: int
    """Of the MFCCs, or of the layer, that the units cluster."""
    width: int


class UnitHead(nn.Module):
    """Scores the units. It also holds the centroids that define them."""

    centroids: Tensor

    def __init__(self, config: UnitsConfig, input_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(input_width, config.width)
        self.embeddings = nn.Parameter(torch.randn(config.units, config.width) / config.width**0.5)
        self.register_buffer("centroids", torch.zeros(config.units, config.target_width))

    def forward(self, x: Tensor) -> Tensor:
        directions = nn.functional.normalize(self.projection(x).float(), dim=-1)
        return directions @ nn.functional.normalize(self.embeddings).T / _TEMPERATURE

    def units(self, targets: Tensor) -> Tensor:
        """The nearest centroid to each of (..., target width)."""
        with torch.autocast(targets.device.type, enabled=False):
            return nearest_centroids(targets.float(), self.centroids)


class UnitPredictor(HeadedModel):
    """What `speech/hubert` trains. Its features are its encoder's.

    >>> dalsegno.load("runs/hubert").features("talk.flac")
    """

    config: UnitsConfig
    head: UnitHead

    def __init__(self, config: UnitsConfig, encoder: Backbone | None = None) -> None:
        super().__init__(config, encoder)
        self.head = UnitHead(config, self.state_widths[-1])

    def save_pretrained(self, folder: Path) -> None:
        """The encoder alone, as HuBERT is published."""
        self.exported_encoder().save_pretrained(folder)
