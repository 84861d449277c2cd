"""Distances between waveforms. Each is a mean within an example, summed over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dalsegno.nn.spectral import mel_filters, power, spectrum

MEL_WINDOWS = (32, 64, 128, 256, 512, 1024, 2048)


class MelDistance(nn.Module):
    """The L1 distance of log10 mel magnitudes, summed over window lengths, as DAC defines it."""

    def __init__(self, rate: int, windows: Sequence[int] = MEL_WINDOWS) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_LogMelMagnitudes(rate, window) for window in windows)

    def forward(self, decoded: Tensor, original: Tensor) -> Tensor:
        with torch.autocast(decoded.device.type, enabled=False):
            return summed_means([(each(decoded) - each(original)).abs() for each in self.scales])


class _LogMelMagnitudes(nn.Module):
    window: Tensor
    filters: Tensor

    def __init__(self, rate: int, length: int) -> None:
        super().__init__()
        filters = mel_filters(rate, length, 5 * length // 32, scale="slaney")
        self.register_buffer("window", torch.hann_window(length), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        length = len(self.window)
        magnitudes = (power(spectrum(waveform, self.window, length, length // 4)) + 1e-14).sqrt()
        return (magnitudes @ self.filters).clamp(min=1e-5).log10()


def summed_means(errors: Sequence[Tensor]) -> Tensor:
    """The sum, over tensors and over the examples in each, of an example's mean."""
    return torch.stack([each.float().mean() * len(each) for each in errors]).sum()


def si_sdr(decoded: Tensor, original: Tensor) -> Tensor:
    """The scale-invariant signal-to-distortion ratio of each waveform, in dB."""
    decoded, original = (each - each.mean(-1, keepdim=True) for each in (decoded, original))
    tiny = 1e-10
    scale = (decoded * original).sum(-1) / (original.square().sum(-1) + tiny)
    target = scale[..., None] * original
    ratio = (target.square().sum(-1) + tiny) / ((decoded - target).square().sum(-1) + tiny)
    return 10 * ratio.log10()
