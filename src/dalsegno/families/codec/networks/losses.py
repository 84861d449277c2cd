"""Distances between waveforms. Each is a mean within an example, summed over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dalsegno.nn.spectral import mel_filters, power, spectrum

MEL_WINDOWS = (32, 64, 128, 256, 512, 1024, 2048)
_TAPER_RATIO = 0.04
_LEAK_DECIBELS = -50
_SILENT_POWER = 1e-6


class MelDistance(nn.Module):
    """The L1 distance of log10 mel magnitudes, summed over window lengths, as DAC defines it."""

    def __init__(self, rate: int, windows: Sequence[int] = MEL_WINDOWS) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_LogMelMagnitudes(rate, window) for window in windows)

    def forward(
        self, decoded: Tensor, original: Tensor, bandwidths: Tensor | None = None
    ) -> Tensor:
        return self.by_example(decoded, original, bandwidths).sum()

    def by_example(
        self, decoded: Tensor, original: Tensor, bandwidths: Tensor | None = None
    ) -> Tensor:
        """(batch,). Mel bands above an example's bandwidth, in Hz, are left out of its mean."""
        distances = []
        with torch.autocast(decoded.device.type, enabled=False):
            for scale in self.scales:
                assert isinstance(scale, _LogMelMagnitudes)
                errors = (scale(decoded) - scale(original)).abs().mean(1)  # (batch, bands)
                is_present = torch.ones_like(errors)
                if bandwidths is not None:
                    is_present = (scale.centres < bandwidths[:, None]).float()
                distances.append((errors * is_present).sum(1) / is_present.sum(1).clamp(min=1))
        return torch.stack(distances).sum(0)


class _LogMelMagnitudes(nn.Module):
    window: Tensor
    filters: Tensor
    centres: Tensor

    def __init__(self, rate: int, length: int) -> None:
        super().__init__()
        filters = mel_filters(rate, length, 5 * length // 32, scale="slaney")
        self.register_buffer("window", torch.hann_window(length), persistent=False)
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("centres", filters.argmax(0) * rate / length, persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        length = len(self.window)
        magnitudes = (power(spectrum(waveform, self.window, length, length // 4)) + 1e-14).sqrt()
        return (magnitudes @ self.filters).clamp(min=1e-5).log10()


def within_band(decoded: Tensor, original: Tensor, bandwidths: Tensor, rate: int) -> Tensor:
    """`decoded` up to each example's bandwidth, and `original` above it.

    Whatever compares the two then finds no error in a band that the original lacks, so it cannot
    reward a low-pass filter. Waveforms are (batch, samples), and `bandwidths` (batch,) in Hz.
    """
    samples, edges = original.shape[-1], bandwidths[:, None].float()
    hertz = torch.fft.rfftfreq(samples, 1 / rate, device=original.device)
    gains = ((edges - hertz) / (_TAPER_RATIO * edges)).clamp(0, 1)
    errors = torch.fft.irfft(torch.fft.rfft(decoded.float() - original) * gains, samples)
    return torch.where((edges < rate / 2) & is_before_end(original), original + errors, decoded)


def is_before_end(waveform: Tensor) -> Tensor:
    """False in the zeros that follow a clip which is shorter than its crop."""
    return (waveform != 0).flip(-1).cumsum(-1).flip(-1) > 0


def leakage(outside: Tensor, original: Tensor) -> Tensor:
    """How far the sound `outside` the band is from inaudible, in log10 of its amplitude."""
    allowed = (original.square().mean(-1) + _SILENT_POWER) * 10 ** (_LEAK_DECIBELS / 10)
    return (outside.square().mean(-1) / allowed).clamp(min=1).log10().sum() / 2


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
