"""A plain waveform codec with a residual quantizer, in the style of the Descript codec."""

from torch import Tensor

from dalsegno.families.codec.config.waveform import DacModelConfig
from dalsegno.families.codec.models.native import NativeCodec
from dalsegno.families.codec.models.waveform import Reconstruction
from dalsegno.families.codec.networks.causal import Memory
from dalsegno.families.codec.networks.quantizer import factorised_stack, look_up


class Dac(NativeCodec):
    """Its later stages refine the earlier ones, so the first few give a lower bitrate.

    >>> codes = dalsegno.load("runs/dac").encode("talk.flac", bitrate=3000)
    """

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

    def _encode_block(self, block: Tensor, stages: int, memory: Memory | None) -> Tensor:
        return self.quantizer(self._latents(block, memory)).codes[..., :stages]

    def _decode_block(self, tokens: Tensor, timbre: Tensor | None, memory: Memory | None) -> Tensor:
        return self.decoder(look_up(self.quantizer, tokens), memory)
