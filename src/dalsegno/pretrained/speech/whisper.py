"""Whisper's encoder. It takes 30 s at a time: shorter audio is padded, and longer audio cut up."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.nn.framing import Encoded, Framing
from dalsegno.nn.spectral import mel_filters, spectrogram
from dalsegno.nn.transformer import attend, length_mask
from dalsegno.pretrained.library import import_transformers
from dalsegno.pretrained.speech.base import SAMPLE_RATE, Architecture, PassOptions, call_layer

_ATTENTION = "dalsegno"


class WhisperLogMel(nn.Module):
    """At most one window of 16 kHz (batch, samples) -> (batch, 2 * positions, bands)"""

    HOP = 160
    _FFT_SIZE = 400

    taper: Tensor
    filters: Tensor

    def __init__(self, bands: int, positions: int) -> None:
        super().__init__()
        self.window_samples = 2 * positions * self.HOP
        filters = mel_filters(SAMPLE_RATE, self._FFT_SIZE, bands, scale="slaney")
        self.register_buffer("taper", torch.hann_window(self._FFT_SIZE), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        padded = nn.functional.pad(waveforms, (0, self.window_samples - waveforms.shape[1]))
        with torch.autocast(waveforms.device.type, enabled=False):
            energies = spectrogram(padded, self.taper, self.HOP)[:, :-1]
            levels = (energies @ self.filters).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4


class Whisper(Architecture):
    """`run` keeps the frames of the padding."""

    dropouts = ("dropout", "attention_dropout", "activation_dropout")
    depth_key = "encoder_layers"
    framing = Framing(2 * WhisperLogMel.HOP)
    window_samples: int

    def __init__(self, network: Any, preprocessing: Mapping[str, Any]) -> None:
        super().__init__(network, preprocessing)
        log_mel = WhisperLogMel(network.config.num_mel_bins, network.config.max_source_positions)
        self.front_end, self.window_samples = log_mel, log_mel.window_samples
        network.embed_positions.requires_grad_(False)  # sinusoids
        import_transformers().AttentionInterface.register(_ATTENTION, _attention)
        for layer in network.layers:
            layer.self_attn.config = copy.copy(network.config)  # the decoder has the same one
            layer.self_attn.config._attn_implementation = _ATTENTION

    @classmethod
    def preprocessing(cls, settings: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "feature_size": settings.num_mel_bins,
            "chunk_length": settings.max_source_positions * cls.framing.hop // SAMPLE_RATE,
        }

    def run(
        self,
        waveforms: Tensor,
        lengths: Sequence[int] | None,
        masked: Tensor | None,
        options: PassOptions,
    ) -> Encoded:
        batch, samples = waveforms.shape
        if lengths is not None:
            counts = torch.tensor(lengths, device=waveforms.device)
            waveforms = waveforms * length_mask(counts, samples)
        windows = (samples + self.window_samples - 1) // self.window_samples
        padded = nn.functional.pad(waveforms, (0, windows * self.window_samples - samples))
        log_mel = self.front_end(padded.reshape(batch * windows, self.window_samples))
        positions = log_mel.shape[1] // 2
        if masked is not None:
            masked = nn.functional.pad(masked, (0, windows * positions - masked.shape[1]))
            hidden = masked.reshape(-1, positions, 1).expand(-1, -1, 2).flatten(1)
            log_mel = log_mel.masked_fill(hidden[..., None], 0)
        states = [
            state.reshape(batch, windows * positions, -1)
            for state in self.transform(log_mel, options)
        ]
        return Encoded(states, states[-1])

    def transform(self, log_mel: Tensor, options: PassOptions) -> list[Tensor]:
        """The states of one window's (batch, frames, bands)."""
        stack, gelu = self.network, nn.functional.gelu
        x = gelu(stack.conv2(gelu(stack.conv1(log_mel.transpose(1, 2))))).transpose(1, 2)
        x = nn.functional.dropout(x + stack.embed_positions.weight, stack.dropout, stack.training)
        states = [x.contiguous()]
        for layer in stack.layers:
            call = partial(call_layer, layer, {"attention_mask": None})
            states.append(options.layer_drop(layer, states[-1], call))
        return [*states[:-1], stack.layer_norm(states[-1])]

    def convolutions(self) -> nn.Module:
        return nn.ModuleList([self.network.conv1, self.network.conv2])

    def drop_closing_norm(self) -> None:
        self.network.layer_norm = nn.Identity()


def _attention(
    _layer: nn.Module, *inputs: Any, dropout: float, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    query, key, value, allowed = inputs
    return attend(query, key, value, allowed, dropout, scaling).transpose(1, 2), None
