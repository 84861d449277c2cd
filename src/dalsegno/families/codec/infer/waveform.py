"""What the codecs that give audio back have in common.

Long audio passes through in blocks of a fixed size, and the layers carry their state across. So
memory is bounded, and the result is that of one pass over everything.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.families.codec.config.waveform import WaveformModelConfig
from dalsegno.families.codec.infer.codec import Codec
from dalsegno.families.codec.infer.codes import Codes
from dalsegno.families.codec.infer.streams import exactly, resampled, windows
from dalsegno.families.codec.models.causal import Memory
from dalsegno.families.codec.models.convnext import ConvNextBlock
from dalsegno.families.codec.models.predictors import Factors
from dalsegno.families.codec.models.spectral import (
    SpectralDecoder,
    SpectralEncoder,
)
from dalsegno.families.codec.models.waveform import ResidualUnit, WaveformDecoder, WaveformEncoder
from dalsegno.nn.spectral import reflect_pad

BLOCK_SECONDS = 20


class Reconstruction(NamedTuple):
    """A training pass. The losses are sums over frames and stages."""

    waveform: Tensor
    codes: Tensor
    commitment: Tensor
    codebook_loss: Tensor
    factors: Factors | None = None


class WaveformCodec(Codec):
    config: WaveformModelConfig

    def __init__(self, config: WaveformModelConfig) -> None:
        super().__init__(config)
        self.sample_rate = config.sample_rate
        self.hop = config.hop
        self.codebook_size = config.codebook_size
        self.encoder = (SpectralEncoder if self._is_spectral else WaveformEncoder)(config)
        self.margin = self.encoder.lookahead
        """The samples of context on each side of a block."""

    def blocks(self) -> Sequence[nn.Module]:
        return [each for each in self.modules() if isinstance(each, ResidualUnit | ConvNextBlock)]

    def _decode_block(self, tokens: Tensor, codes: Codes, memory: Memory) -> Tensor:
        raise NotImplementedError

    @property
    def _is_spectral(self) -> bool:
        return self.config.backbone == "spectral"

    @property
    def _block_frames(self) -> int:
        return BLOCK_SECONDS * self.sample_rate // self.hop

    def _new_decoder(self) -> nn.Module:
        return (SpectralDecoder if self._is_spectral else WaveformDecoder)(self.config)

    def _with_margins(self, waveform: Tensor, before: int = 0, after: int = 0) -> Tensor:
        """Whole frames between margins. `before` and `after` samples of those are there already."""
        waveform = nn.functional.pad(
            waveform, (0, -(waveform.shape[1] - before - after) % self.hop)
        )
        return reflect_pad(waveform, self.margin - before, self.margin - after)

    def _latents(self, block: Tensor, memory: Memory | None = None) -> Tensor:
        end = block.shape[1] - self.margin + self.encoder.lookahead
        return self.encoder(block[:, self.margin : end], memory)

    def _audio_blocks(self, pieces: Iterable[np.ndarray]) -> Iterator[Tensor]:
        for values, before, after in windows(pieces, self._block_frames * self.hop, self.margin):
            yield self._with_margins(self._as_batch(values), before, after)

    def _decode(self, codes: Codes) -> Iterator[np.ndarray]:
        original = self.original_of(codes)
        pieces = resampled(self._decoded_blocks(codes), self.sample_rate, original.rate)
        return exactly(pieces, original.frames)

    @torch.no_grad()
    def _decoded_blocks(self, codes: Codes) -> Iterator[np.ndarray]:
        memory: Memory = {}
        for window in windows([codes.tokens], self._block_frames):
            tokens = self._as_batch(window.values.astype(np.int64))
            yield self._decode_block(tokens, codes, memory)[0].cpu().numpy()
