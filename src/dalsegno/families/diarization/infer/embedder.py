"""The model that turns a voice into a vector: an x-vector or a ResNet."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.engine import Model
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config import EmbedderNetwork
from dalsegno.families.diarization.infer.windows import AudioInput, read_whole
from dalsegno.families.diarization.models import encoders
from dalsegno.families.diarization.models.trunks import ResNet, XVector, pool_statistics

_ENCODERS: dict[str, Callable[[], encoders.Encoder]] = {
    "mfcc": encoders.Mfcc,
    "sincnet": encoders.SincNet,
    "log_mel": encoders.LogMel,
    "kaldi": encoders.Kaldi,
}
_SHORTEST_SAMPLES = RATE // 2
_LONGEST_SAMPLES = 60 * RATE


class Embedder(Model):
    config: EmbedderNetwork
    trunk: XVector | ResNet

    def __init__(self, config: EmbedderNetwork) -> None:
        super().__init__(config)
        self.encoder = _ENCODERS[config.encoder]()
        if config.trunk == "resnet":
            self.trunk = ResNet(self.encoder.width, config.width, config.stage_blocks)
        else:
            widths = (self.encoder.width, config.width, config.pooled_width)
            self.trunk = XVector(*widths, config.contexts)
        norm = nn.BatchNorm1d if config.batch_norm else nn.Identity
        pooled, width = 2 * self.trunk.width, config.embedding_width
        self.embedding = nn.Sequential(norm(pooled), nn.Linear(pooled, width), norm(width))

    def forward(self, waveforms: Tensor, weights: Tensor | None = None) -> Tensor:
        """(batch, samples) -> (batch, width).

        With each speaker's activity (batch, speakers, frames): (batch, speakers, width).
        """
        statistics = pool_statistics(self.trunk(self.encoder(waveforms)), weights)
        return self.embedding(statistics.flatten(0, -2)).unflatten(0, statistics.shape[:-1])

    @torch.no_grad()
    def embed(self, audio: AudioInput) -> np.ndarray:
        """One speaker's recording as a unit vector. Compare two by their dot product."""
        waveform = read_whole(audio)
        waveform = np.resize(waveform, max(len(waveform), _SHORTEST_SAMPLES))
        pieces = np.array_split(waveform, -(-len(waveform) // _LONGEST_SAMPLES))
        vectors = [self(torch.from_numpy(piece)[None].to(self.device)) for piece in pieces]
        return nn.functional.normalize(torch.cat(vectors).mean(0), dim=0).cpu().numpy()

    def usage(self) -> Sequence[str]:
        others = ["--data", "DATA", "--out", "pipeline"]
        return ["diarization", "tune", "SEGMENTATION", "--embedding", "MODEL", *others]
