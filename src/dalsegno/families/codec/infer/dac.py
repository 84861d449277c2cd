"""A plain waveform codec with a residual quantizer, in the style of the Descript codec."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from dalsegno.families.codec.config.waveform import DacModelConfig
from dalsegno.families.codec.infer.codes import Codes
from dalsegno.families.codec.infer.waveform import Reconstruction, WaveformCodec
from dalsegno.families.codec.models.causal import Memory
from dalsegno.families.codec.models.quantizer import factorised_stack


class Dac(WaveformCodec):
    config: DacModelConfig

    def __init__(self, config: DacModelConfig) -> None:
        super().__init__(config)
        self.stages = config.stages
        self.fewest_stages = 1
        self.quantizer = factorised_stack(config.width, config.stages, config)
        self.decoder = self._new_decoder()

    def forward(self, waveform: Tensor, stage_counts: Tensor | None = None) -> Reconstruction:
        """`waveform` is (batch, samples), and `stage_counts` the stages that each example keeps."""
        latents = self._latents(self._with_margins(waveform))
        values, codes, commitment, codebook_loss = self.quantizer(latents, None, stage_counts)
        decoded = self.decoder(values)[:, : waveform.shape[1]]
        return Reconstruction(decoded, codes, commitment, codebook_loss)

    def _encode(self, pieces: Iterator[np.ndarray]) -> tuple[np.ndarray, None]:
        memory: Memory = {}
        tokens = [
            self.quantizer(self._latents(block, memory)).codes[0].int().cpu().numpy()
            for block in self._audio_blocks(pieces)
        ]
        return np.concatenate(tokens), None

    def _decode_block(self, tokens: Tensor, codes: Codes, memory: Memory) -> Tensor:
        return self.decoder(self.quantizer.decode(tokens), memory)
