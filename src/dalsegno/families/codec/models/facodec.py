"""FAcodec: prosody, content and residual codes beside one timbre vector."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.families.codec.config.waveform import FaCodecModelConfig
from dalsegno.families.codec.models.codec import CodesLike
from dalsegno.families.codec.models.codes import Codes
from dalsegno.families.codec.models.native import NativeCodec
from dalsegno.families.codec.models.waveform import Reconstruction, mean_timbre
from dalsegno.families.codec.networks.causal import Memory
from dalsegno.families.codec.networks.factors import (
    PROSODY_KERNEL,
    LogMel,
    ProsodyEncoder,
    TimbreEncoder,
)
from dalsegno.families.codec.networks.predictors import Factors
from dalsegno.families.codec.networks.quantizer import factorised_stack, look_up
from dalsegno.media.audio.streams import Audio, open_audio
from dalsegno.nn.quantizers import Quantized


class FaCodec(NativeCodec):
    """The columns of its tokens are the prosody stages, then content, then residual.

    >>> facodec = dalsegno.load("runs/facodec")
    >>> prosody = facodec.encode("talk.flac").tokens[:, : facodec.config.prosody_stages]
    """

    config: FaCodecModelConfig

    def __init__(self, config: FaCodecModelConfig) -> None:
        super().__init__(config)
        self.fewest_stages = config.prosody_stages + config.content_stages
        self.stages = self.fewest_stages + config.residual_stages
        self.log_mel = LogMel(config)
        self.margin = max(self.margin, self.log_mel.margin)
        self.startup_frames = max(self.startup_frames, PROSODY_KERNEL)
        self.timbre_width = config.width
        self.prosody_encoder = ProsodyEncoder(config)
        self.timbre_encoder = TimbreEncoder(config)
        self.prosody_quantizer = factorised_stack(config.width, config.prosody_stages, config)
        self.content_quantizer = factorised_stack(config.width, config.content_stages, config)
        self.residual_quantizer = factorised_stack(config.width, config.residual_stages, config)
        self.timbre_affine = nn.Linear(config.width, 2 * config.width)
        nn.init.ones_(self.timbre_affine.bias[: config.width])
        nn.init.zeros_(self.timbre_affine.bias[config.width :])
        self.decoder = self._new_decoder()

    def forward(
        self,
        waveform: Tensor,
        voice_mel: Tensor,
        voice_lengths: Tensor | None = None,
        stage_counts: Tensor | None = None,
        has_residual: Tensor | None = None,
    ) -> Reconstruction:
        """Timbre comes from `voice_mel`. `stage_counts` is (batch, 3), for the three quantizers."""
        parts = self._quantize(self._with_margins(waveform), stage_counts=stage_counts)
        prosody, content, residual = (part.values for part in parts)
        timbre = self.timbre_encoder(voice_mel, voice_lengths)
        kept = residual if has_residual is None else residual * has_residual[:, None, None]
        # Only the predictors shape prosody and content, or reconstruction would mix them up again.
        voiced = self._in_voice(prosody.detach() + content.detach() + kept, timbre)
        return Reconstruction(
            self.decoder(voiced)[:, : waveform.shape[1]],
            torch.cat([part.codes for part in parts], dim=-1),
            torch.stack([part.commitment for part in parts]).sum(),
            torch.stack([part.codebook_loss for part in parts]).sum(),
            Factors(prosody, content, residual, timbre),
        )

    def timbre(self, audio: Audio, *, rate: int | None = None) -> np.ndarray:
        """The voice of a recording, as one vector.

        >>> anna = facodec.timbre("anna.wav")
        """
        _, pieces = open_audio(audio, rate, self.sample_rate)
        with torch.no_grad():
            return mean_timbre([self._weighed_timbre(each) for each in self._audio_blocks(pieces)])

    def with_timbre(self, codes: CodesLike, timbre: np.ndarray) -> Codes:
        """The codes in another voice. The residual codes go, as they hold some of the old one.

        >>> audio = facodec.decode(facodec.with_timbre("talk.dsc", anna))
        """
        codes = self.checked(codes)
        kept = self.stages if codes.timbre is None else self.fewest_stages
        return replace(codes, tokens=codes.tokens[:, :kept], timbre=timbre)

    def convert(self, audio: Audio, voice: Audio, *, rate: int | None = None) -> np.ndarray:
        """What `audio` says, in the voice of `voice`, with the rate and length of `audio`.

        A `small` model moves the timbre, but not the pitch.

        >>> audio = facodec.convert("talk.flac", voice="anna.wav")
        """
        timbre = self.timbre(voice, rate=rate)
        return self.decode(self.with_timbre(self.encode(audio, rate=rate), timbre))

    def usage(self) -> Sequence[str]:
        return ("codec", "convert", "MODEL", "a.wav", "--voice", "b.wav", "--out", "a-as-b.wav")

    def _quantize(
        self, block: Tensor, memory: Memory | None = None, stage_counts: Tensor | None = None
    ) -> tuple[Quantized, Quantized, Quantized]:
        counts = [None] * 3 if stage_counts is None else stage_counts.unbind(-1)
        latents = self._latents(block, memory)
        melody = self.prosody_encoder(self.log_mel(block, self.margin), memory)
        prosody = self.prosody_quantizer(melody, None, counts[0])
        content = self.content_quantizer(latents, None, counts[1])
        left_over = latents - prosody.values.detach() - content.values.detach()
        return prosody, content, self.residual_quantizer(left_over, None, counts[2])

    def _in_voice(self, x: Tensor, timbre: Tensor) -> Tensor:
        gain, shift = self.timbre_affine(timbre)[:, None].chunk(2, dim=-1)
        return gain * nn.functional.layer_norm(x, x.shape[-1:]) + shift

    def _block_timbre(self, block: Tensor) -> Tensor:
        return self.timbre_encoder(self.log_mel(block, self.margin))

    def _encode_block(self, block: Tensor, stages: int, memory: Memory | None) -> Tensor:
        return torch.cat([part.codes for part in self._quantize(block, memory)], -1)[..., :stages]

    def _decode_block(self, tokens: Tensor, timbre: Tensor | None, memory: Memory | None) -> Tensor:
        assert timbre is not None
        first_content = self.config.prosody_stages
        prosody, content = (
            tokens[..., :first_content],
            tokens[..., first_content : self.fewest_stages],
        )
        x = look_up(self.prosody_quantizer, prosody) + look_up(self.content_quantizer, content)
        if tokens.shape[-1] > self.fewest_stages:
            x = x + look_up(self.residual_quantizer, tokens[..., self.fewest_stages :])
        return self.decoder(self._in_voice(x, timbre), memory)
