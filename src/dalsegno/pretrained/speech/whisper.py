"""Whisper's encoder. It takes 30 s at a time: shorter audio is padded, and longer audio cut up."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.nn.framing import Encoded, Framing
from dalsegno.nn.spectral import mel_filters, spectrogram
from dalsegno.nn.transformer import attend, length_mask
from dalsegno.pretrained.library import import_transformers
from dalsegno.pretrained.speech.base import SAMPLE_RATE, Architecture, PassOptions, call_layer

_ATTENTION = "dalsegno"
_NEAR_FRAMES, _SPREAD_FRAMES, _CLOSING_FRAMES = 8, 24, 16
"""The padding of a thinned window. Its last frames draw much attention, so all of them stay."""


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

    def forward(self, waveforms: Tensor, samples: int | None = None) -> Tensor:
        """With `samples`, of a window that is only so long."""
        padding = (samples or self.window_samples) - waveforms.shape[1]
        padded = nn.functional.pad(waveforms, (0, padding))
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
        attend_by_counts(layer.self_attn for layer in network.layers)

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
        log_mel = _hide(log_mel, masked, windows)
        states = [
            state.reshape(batch, -1, state.shape[-1]) for state in self.transform(log_mel, options)
        ]
        return Encoded(states, states[-1])

    def run_thinned(self, waveforms: Tensor, masked: Tensor | None, options: PassOptions) -> Tensor:
        """The output for at most one window, with a few frames in place of all of its padding.

        It is close to what `run` gives, at the cost of the audio alone.
        """
        hop = self.framing.hop
        frames = -(-waveforms.shape[1] // hop) + _NEAR_FRAMES + _SPREAD_FRAMES + _CLOSING_FRAMES
        log_mel = self.front_end(waveforms, min(frames * hop, self.window_samples))
        x = self._convolve(_hide(log_mel, masked))
        stack, frames = self.network, x.shape[1]
        places = stack.embed_positions.weight
        positions, counts = thinned_frames(frames, len(places), x.device)
        whole = x[:1].detach().repeat_interleave(counts, 1, output_size=len(places)) + places
        own = frames - (_SPREAD_FRAMES + _CLOSING_FRAMES if frames < len(places) else 0)

        def first_layer(x: Tensor) -> Tensor:
            """There, a frame of padding needs its neighbours, and little of the audio.

            So all rows take theirs from the first row's whole window.
            """
            heard = _call(stack.layers[0], x)[:, :own]
            with torch.no_grad():  # second, or autocast could cache weights that have no graph
                padding = _call(stack.layers[0], whole)[:, positions[own:]]
            return torch.cat([heard, padding.expand(len(x), -1, -1)], dim=1)

        return self._states(x + places[positions], options, first_layer)[-1]

    def transform(self, log_mel: Tensor, options: PassOptions) -> list[Tensor]:
        """The states of one window's (batch, frames, bands)."""
        x = self._convolve(log_mel) + self.network.embed_positions.weight
        return self._states(x, options, partial(_call, self.network.layers[0]))

    def _convolve(self, log_mel: Tensor) -> Tensor:
        stack, gelu = self.network, nn.functional.gelu
        return gelu(stack.conv2(gelu(stack.conv1(log_mel.transpose(1, 2))))).transpose(1, 2)

    def _states(
        self, x: Tensor, options: PassOptions, first_layer: Callable[[Tensor], Tensor]
    ) -> list[Tensor]:
        stack = self.network
        states = [nn.functional.dropout(x, stack.dropout, stack.training).contiguous()]
        for number, layer in enumerate(stack.layers):
            call = partial(_call, layer) if number else first_layer
            states.append(options.layer_drop(layer, states[-1], call))
        return [*states[:-1], stack.layer_norm(states[-1])]

    def convolutions(self) -> nn.Module:
        return nn.ModuleList([self.network.conv1, self.network.conv2])

    def drop_closing_norm(self) -> None:
        self.network.layer_norm = nn.Identity()


def attend_by_counts(attentions: Iterable[Any]) -> None:
    """Makes attention to the encoder's frames weigh each by the number that it stands for."""
    import_transformers().AttentionInterface.register(_ATTENTION, _attention)
    for attention in attentions:
        attention.config = copy.copy(attention.config)  # all attentions have the same one
        attention.config._attn_implementation = _ATTENTION


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def thinned_frames(frames: int, whole: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The position of each frame in the whole window, and how many it stands for."""
    if frames == whole:
        positions = torch.arange(whole, device=device)
        return positions, torch.ones_like(positions)
    first, last = frames - _SPREAD_FRAMES - _CLOSING_FRAMES, whole - _CLOSING_FRAMES
    # Closer together near the audio, where they differ most.
    skipped = (torch.linspace(0, 1, _SPREAD_FRAMES + 1).square() * (whole - frames)).round().long()
    spread = first + torch.arange(_SPREAD_FRAMES + 1) + skipped
    edges = torch.cat([torch.arange(first), spread[:-1], torch.arange(last, whole + 1)])
    return ((edges[:-1] + edges[1:]) // 2).to(device), edges.diff().to(device)


def _attention(
    layer: Any, *inputs: Any, dropout: float, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    query, key, value, bias = inputs
    if (frames := key.shape[2]) < (whole := layer.config.max_source_positions):
        bias = thinned_frames(frames, whole, key.device)[1][None].log().to(query.dtype)
    return attend(query, key, value, bias, dropout, scaling).transpose(1, 2), None


def _call(layer: nn.Module, x: Tensor) -> Tensor:
    return call_layer(layer, {"attention_mask": None}, x)


def _hide(log_mel: Tensor, masked: Tensor | None, windows: int = 1) -> Tensor:
    """`masked` has a row for every `windows` rows, and one frame for every two."""
    if masked is None:
        return log_mel
    positions = log_mel.shape[1] // 2
    masked = nn.functional.pad(masked, (0, windows * positions - masked.shape[1]))
    hidden = masked.reshape(-1, positions, 1).expand(-1, -1, 2).flatten(1)
    return log_mel.masked_fill(hidden[..., None], 0)
