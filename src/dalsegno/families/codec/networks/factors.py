"""FAcodec's networks for prosody and timbre, and the mel spectrogram that they read."""

import torch
from torch import Tensor, nn

from dalsegno.families.codec.config.waveform import FaCodecModelConfig
from dalsegno.families.codec.networks.causal import Causal, CausalConv, Memory
from dalsegno.nn.dropout import Dropout
from dalsegno.nn.spectral import mel_filters, power, reflect_pad, spectrum, trimmed
from dalsegno.nn.transformer import SelfAttention, length_mask

MEL_BANDS = 80
PROSODY_KERNEL = 5
_PROSODY_BANDS = 20


class LogMel(nn.Module):
    """(..., samples) -> (..., samples // hop, 80), with frame t centred on sample t * hop."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: FaCodecModelConfig) -> None:
        super().__init__()
        self.hop = config.hop
        self.margin = config.mel_fft_size // 2
        filters = mel_filters(config.sample_rate, config.mel_fft_size, MEL_BANDS)
        self.register_buffer("window", torch.hann_window(config.mel_window), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveform: Tensor, margin: int = 0) -> Tensor:
        """`margin` samples at each end are context only. Without any, the ends are mirrored."""
        if margin:
            waveform = trimmed(waveform, margin - self.margin, margin - self.margin)
        else:
            waveform = reflect_pad(waveform, self.margin, self.margin)
        with torch.autocast(waveform.device.type, enabled=False):
            # Without the last hop, no frame is centred past the last whole one.
            waveform = trimmed(waveform, 0, self.hop)
            bins = spectrum(waveform, self.window, 2 * self.margin, self.hop, centred=False)
            return ((power(bins) @ self.filters + 1e-5).log() + 4) / 4


def log_energy(log_mel: Tensor) -> Tensor:
    """The log of the L2 norm of each frame's mel powers."""
    return torch.logsumexp(2 * (4 * log_mel - 4), dim=-1) / 2


class ProsodyEncoder(Causal):
    """A causal WaveNet over the lowest mel bands."""

    def __init__(self, config: FaCodecModelConfig) -> None:
        super().__init__()
        width, layers = config.prosody_width, config.prosody_layers
        self.embed = nn.Linear(_PROSODY_BANDS, width)
        self.gates = nn.ModuleList(
            CausalConv(width, 2 * width, PROSODY_KERNEL) for _ in range(layers)
        )
        self.mixes = nn.ModuleList(
            CausalConv(width, width if layer == layers - 1 else 2 * width, 1)
            for layer in range(layers)
        )
        self.dropout = Dropout(config.prosody_dropout)
        self.output = nn.Linear(width, config.width)

    def forward(self, log_mel: Tensor, memory: Memory | None = None) -> Tensor:
        x = self.embed(log_mel[..., :_PROSODY_BANDS]).transpose(1, 2)
        skips = torch.zeros_like(x)
        for gate, mix in zip(self.gates, self.mixes, strict=True):
            values, gates = gate(x, memory).chunk(2, dim=1)
            *residual, skip = mix(self.dropout(values.tanh() * gates.sigmoid())).split(
                x.shape[1], 1
            )
            x, skips = sum(residual, x), skips + skip  # the last layer has no residual
        return self.output(skips.transpose(1, 2))


class TimbreEncoder(nn.Module):
    """(batch, frames, 80) -> (batch, width). Padding changes nothing."""

    def __init__(self, config: FaCodecModelConfig) -> None:
        super().__init__()
        width = config.timbre_width
        self.dropout = Dropout(config.timbre_dropout)
        self.spectral = nn.ModuleList([nn.Linear(MEL_BANDS, width), nn.Linear(width, width)])
        self.temporal = nn.ModuleList(nn.Conv1d(width, 2 * width, 5, padding=2) for _ in range(2))
        self.attention = SelfAttention(width, 2, config.timbre_dropout)
        self.output = nn.Linear(width, config.width)
        with torch.no_grad():
            for parameter in self.attention.query_key_value.parameters():
                query, key, value = parameter.chunk(3)
                if parameter.ndim == 2:
                    nn.init.xavier_uniform_(query)
                    nn.init.xavier_uniform_(value)
                key.copy_(query)

    def forward(self, log_mel: Tensor, lengths: Tensor | None = None) -> Tensor:
        valid = None if lengths is None else length_mask(lengths, log_mel.shape[1])
        weights = torch.ones_like(log_mel[..., :1]) if valid is None else valid[..., None]
        x = log_mel
        for layer in self.spectral:
            x = self.dropout(nn.functional.mish(layer(x)))
        for conv in self.temporal:
            mixed = conv((x * weights).transpose(1, 2)).transpose(1, 2)
            x = x + self.dropout(nn.functional.glu(mixed))
        x = x + self.dropout(self.attention(x, valid))
        return self.output((x * weights).sum(1) / weights.sum(1))
