"""An encoder and a decoder that never leave the frame rate, and so learn in minutes on a CPU.

A frame's window covers its own samples and the next frame's, in analysis and in synthesis alike.
"""

import torch
from torch import Tensor, nn

from dalsegno.families.codec.config.waveform import WaveformModelConfig
from dalsegno.families.codec.networks.causal import Causal, Chain, Memory, with_past
from dalsegno.families.codec.networks.convnext import ConvNextBlock
from dalsegno.nn.spectral import power, spectrum, trimmed

_POWER_FLOOR = 1e-6
COMPRESSION = 0.3
_LOUDEST_LOG_MAGNITUDE = 6.0


class FrameSpectrum(nn.Module):
    """(batch, samples + hop) -> (batch, frames, 3, bins): compressed real, imaginary, magnitude."""

    window: Tensor

    def __init__(self, hop: int) -> None:
        super().__init__()
        self.hop = hop
        self.register_buffer("window", _sine_window(hop), persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        bins = spectrum(waveform, self.window, 2 * self.hop, self.hop, centred=False)
        log_power = (power(bins) + _POWER_FLOOR).log()
        gain = (log_power * ((COMPRESSION - 1) / 2)).exp()
        magnitude = (log_power * (COMPRESSION / 2)).exp()
        return torch.stack([bins.real * gain, bins.imag * gain, magnitude], dim=-2)


class SpectralEncoder(Causal):
    """(batch, samples + lookahead) -> (batch, frames, width)."""

    def __init__(self, config: WaveformModelConfig) -> None:
        super().__init__()
        self.lookahead = config.hop
        self.spectrum = FrameSpectrum(config.hop)
        self.embed = nn.Linear(3 * (config.hop + 1), config.width)
        self.blocks = _blocks(config)

    def forward(self, waveform: Tensor, memory: Memory | None = None) -> Tensor:
        real, imaginary, magnitude = self.spectrum(waveform).unbind(-2)
        features = torch.cat([real, imaginary, magnitude.log() + 0.7], dim=-1)
        return self.blocks(self.embed(features), memory)


class SpectralDecoder(Causal):
    """(batch, frames, width) -> (batch, samples)."""

    window: Tensor

    def __init__(self, config: WaveformModelConfig) -> None:
        super().__init__()
        self.hop = config.hop
        self.blocks = _blocks(config)
        self.head = nn.Linear(config.width, 3 * (config.hop + 1))
        self.register_buffer("window", _sine_window(config.hop), persistent=False)

    def forward(self, x: Tensor, memory: Memory | None = None) -> Tensor:
        real, imaginary, level = self.head(self.blocks(x, memory)).float().chunk(3, dim=-1)
        # The first two give the phase. Normalising them softly keeps gradients finite at zero.
        gain = (level - 2).clamp(max=_LOUDEST_LOG_MAGNITUDE).exp()
        gain = gain * (real.square() + imaginary.square() + 0.1).rsqrt()
        frames = torch.fft.irfft(torch.complex(real * gain, imaginary * gain)) * self.window
        heads, tails = frames.split(self.hop, dim=-1)
        earlier_tails = with_past(self, tails.flatten(1), self.hop, memory, "constant")
        return heads.flatten(1) + trimmed(earlier_tails, 0, self.hop)


def _blocks(config: WaveformModelConfig) -> Chain:
    scale = 1 / config.layers
    return Chain(
        *(
            ConvNextBlock(config.width, config.inner_width, scale, causal=True)
            for _ in range(config.layers)
        )
    )


def _sine_window(hop: int) -> Tensor:
    """Used twice and overlapped by half, it sums to one."""
    return torch.sin(torch.pi * (torch.arange(2 * hop) + 0.5) / (2 * hop))
