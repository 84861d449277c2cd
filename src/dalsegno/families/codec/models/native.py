"""The encoder and decoder that our own waveform codecs share."""

from collections.abc import Sequence

from torch import Tensor, nn

from dalsegno.families.codec.config.waveform import WaveformModelConfig
from dalsegno.families.codec.models.waveform import WaveformCodec
from dalsegno.families.codec.networks.causal import Memory
from dalsegno.families.codec.networks.convnext import ConvNextBlock
from dalsegno.families.codec.networks.spectral import SpectralDecoder, SpectralEncoder
from dalsegno.families.codec.networks.waveform import (
    ResidualUnit,
    WaveformDecoder,
    WaveformEncoder,
    mirrored_frames,
)
from dalsegno.nn.spectral import trimmed


class NativeCodec(WaveformCodec):
    config: WaveformModelConfig

    def __init__(self, config: WaveformModelConfig) -> None:
        super().__init__(config)
        self.sample_rate = config.sample_rate
        self.hop = config.hop
        self.codebook_size = config.codebook_size
        self.encoder = (SpectralEncoder if self._is_spectral else WaveformEncoder)(config)
        self.margin = self.encoder.lookahead
        self.startup_frames = 1 if self._is_spectral else mirrored_frames(config)

    def blocks(self) -> Sequence[nn.Module]:
        return [each for each in self.modules() if isinstance(each, ResidualUnit | ConvNextBlock)]

    @property
    def _is_spectral(self) -> bool:
        return self.config.backbone == "spectral"

    def _new_decoder(self) -> nn.Module:
        return (SpectralDecoder if self._is_spectral else WaveformDecoder)(self.config)

    def _latents(self, block: Tensor, memory: Memory | None = None) -> Tensor:
        unused = self.margin - self.encoder.lookahead
        return self.encoder(trimmed(block, self.margin, unused), memory)
