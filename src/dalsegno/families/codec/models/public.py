"""transformers' Mimi, EnCodec and DAC as codecs of this family."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.families.codec.models.waveform import Reconstruction, WaveformCodec
from dalsegno.families.codec.networks.causal import Memory
from dalsegno.families.codec.networks.public import LAYERS, CodecLayers
from dalsegno.families.codec.networks.quantizer import ABSENT
from dalsegno.media.audio.streams import windows
from dalsegno.pretrained.holder import HuggingFaceModel
from dalsegno.pretrained.networks import HuggingFaceConfig

_ARCHITECTURES = {"mimi": "MimiModel", "encodec": "EncodecModel", "dac": "DacModel"}
_UNBOUNDED = 1 << 40


class PublicCodec(HuggingFaceModel, WaveformCodec):
    """Its codebooks never learn. Its fingerprint leaves out the decoder, so code files stay valid
    for as long as the tokens mean the same.

    >>> codes = dalsegno.load("kyutai/mimi").encode("talk.flac", bitrate=1100)
    >>> audio = dalsegno.load("runs/mimi").decode(codes)
    """

    preset = "codec/mimi"

    def __init__(self, config: HuggingFaceConfig, network: Any = None) -> None:
        super().__init__(config, network)
        settings = self.network.config
        _require_tokens_alone(settings)
        self.network.quantizer.requires_grad_(False)
        self._layers: CodecLayers = LAYERS[config.architecture](self.network)
        self.sample_rate, self.codebook_size = settings.sampling_rate, settings.codebook_size
        self.hop, self.stages = self._layers.hop, self._layers.stages
        self.fewest_stages = self._layers.fewest_stages
        self.is_causal, self.startup_frames = self._layers.is_causal, self._layers.startup_frames

    @classmethod
    def architecture_for(cls, settings: Mapping[str, Any]) -> str:
        return _ARCHITECTURES[settings["model_type"]]

    def forward(self, waveform: Tensor, stages: int, stage_counts: Tensor) -> Reconstruction:
        """`waveform` is (batch, samples). Each example keeps `stage_counts` of the `stages`."""
        latents = self._layers.encode(self._with_margins(waveform))
        with torch.no_grad(), torch.autocast(latents.device.type, enabled=False):
            codes = self._layers.quantize(latents.float(), stages)
        counts = stage_counts.clamp(min=self.fewest_stages)[:, None, None]
        kept = torch.where(torch.arange(stages, device=codes.device) < counts, codes, ABSENT)
        values, commitment = self._layers.straight_through(latents, kept)
        decoded = self._layers.decode(values)[:, : waveform.shape[1]].float()
        return Reconstruction(decoded, codes, commitment, torch.zeros_like(commitment))

    def blocks(self) -> Sequence[nn.Module]:
        return self._layers.blocks()

    def _identifying_weights(self) -> Mapping[str, Tensor]:
        weights = self.network.state_dict()
        return {name: each for name, each in weights.items() if not name.startswith("decoder.")}

    def _encode_block(self, block: Tensor, stages: int, memory: Memory | None) -> Tensor:
        return self._layers.quantize(self._layers.encode(block, memory), stages)

    def _decode_block(self, tokens: Tensor, timbre: Tensor | None, memory: Memory | None) -> Tensor:
        return self._layers.decode(self._layers.embed(tokens), memory)

    def _encode(
        self, pieces: Iterator[np.ndarray], stages: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self.is_causal:
            return super()._encode(pieces, stages)
        tokens = []
        for samples, before, after in windows(pieces, *(self.hop * n for n in self._overlap())):
            block = self._with_margins(self._as_batch(samples))
            rows = self._encode_block(block, stages, None)[0].cpu().numpy()
            tokens.append(rows[before // self.hop : len(rows) - after // self.hop])
        return np.concatenate(tokens), None

    @torch.no_grad()
    def _decoded_blocks(self, tokens: np.ndarray, timbre: Tensor | None) -> Iterator[np.ndarray]:
        if self.is_causal:
            yield from super()._decoded_blocks(tokens, timbre)
            return
        for rows, before, after in windows([tokens], *self._overlap()):
            audio = self._decode_block(self._as_batch(rows.astype(np.int64)), None, None)[0]
            yield audio[before * self.hop : len(audio) - after * self.hop].cpu().numpy()

    def _overlap(self) -> tuple[int, int]:
        """The frames in a window of a codec that is not causal, and the context on each side."""
        reach = self._layers.reach
        return (_UNBOUNDED, 0) if reach is None else (self._block_frames, reach)


def _require_tokens_alone(settings: Any) -> None:
    is_stereo = getattr(settings, "audio_channels", 1) != 1
    is_scaled = settings.model_type == "encodec" and (settings.normalize or settings.chunk_length_s)
    if is_stereo or is_scaled:
        raise InputError(
            "this codec is stereo, or works in scaled chunks, as EnCodec at 48 kHz does",
            remedy="Name a mono codec whose tokens stand alone, such as facebook/encodec_24khz.",
        )
