"""The model that turns a voice into a vector: an x-vector, a ResNet or CAM++."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.engine import Model
from dalsegno.engine.export import OnnxGraph
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.recipes import EmbedderNetwork
from dalsegno.families.diarization.models.windows import (
    AudioInput,
    at_our_rate,
    read_whole,
    waveform_graph,
)
from dalsegno.families.diarization.networks import encoders
from dalsegno.families.diarization.networks.campplus import CamPlusPlus
from dalsegno.families.diarization.networks.trunks import ResNet, XVector, pool_statistics

ENCODERS: dict[str, Callable[..., encoders.Encoder]] = {
    "mfcc": encoders.Mfcc,
    "sincnet": encoders.SincNet,
    "log_mel": encoders.LogMel,
    "kaldi": encoders.Kaldi,
    "kaldi_povey": partial(encoders.Kaldi, "povey", scale=1),
}
SHORTEST_SAMPLES = RATE // 2
_LONGEST_SAMPLES = 60 * RATE


class BaseEmbedder(Model):
    """Any model whose `forward` takes (batch, samples) to (batch, `width`)."""

    width: int

    @torch.no_grad()
    def embed(self, audio: AudioInput, *, rate: int = RATE) -> np.ndarray:
        """One speaker's recording as a unit vector. Compare two by their dot product."""
        waveform = read_whole(at_our_rate(audio, rate))
        waveform = np.resize(waveform, max(len(waveform), SHORTEST_SAMPLES))
        pieces = np.array_split(waveform, -(-len(waveform) // _LONGEST_SAMPLES))
        vectors = [self(torch.from_numpy(piece)[None].to(self.device)) for piece in pieces]
        return nn.functional.normalize(torch.cat(vectors).mean(0), dim=0).cpu().numpy()

    def usage(self) -> Sequence[str]:
        others = ["--embedding", "MODEL", "--out", "turns"]
        return ["diarization", "run", "SEGMENTATION", "AUDIO", *others]


class Embedder(BaseEmbedder):
    config: EmbedderNetwork
    trunk: XVector | ResNet | CamPlusPlus

    def __init__(self, config: EmbedderNetwork) -> None:
        super().__init__(config)
        self.width = config.embedding_width
        self.encoder = ENCODERS[config.encoder]()
        self.trunk = _build_trunk(config, self.encoder.width)
        norm = nn.BatchNorm1d if config.batch_norm else nn.Identity
        pooled, width = 2 * self.trunk.width, config.embedding_width
        is_campplus = config.trunk == "campplus"
        self.embedding = nn.Sequential(
            norm(pooled),
            nn.Linear(pooled, width, bias=not is_campplus),
            nn.BatchNorm1d(width, affine=False) if is_campplus else norm(width),
        )

    def forward(self, waveforms: Tensor, weights: Tensor | None = None) -> Tensor:
        """(batch, samples) -> (batch, width).

        With each speaker's activity (batch, speakers, frames): (batch, speakers, width).
        """
        statistics = pool_statistics(self.trunk(self.encoder(waveforms)), weights)
        return self.embedding(statistics.flatten(0, -2)).unflatten(0, statistics.shape[:-1])

    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        return {"model": waveform_graph(self, "embedding")}


def _build_trunk(config: EmbedderNetwork, features: int) -> XVector | ResNet | CamPlusPlus:
    if config.trunk == "resnet":
        return ResNet(features, config.width, config.stage_blocks, bottleneck=config.bottleneck)
    if config.trunk == "campplus":
        return CamPlusPlus(features, config.width, config.stage_blocks)
    return XVector(features, config.width, config.pooled_width, config.contexts)
