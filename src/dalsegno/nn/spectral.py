"""Spectra and mel filterbanks. Waveforms are (..., samples); frames are (..., time, bins)."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

MelScale = Literal["htk", "slaney"]

_SLANEY_KNEE_HZ = 1000.0
_SLANEY_HZ_PER_MEL = 200 / 3
_SLANEY_LOG_STEP = math.log(6.4) / 27


def reflect_pad(x: Tensor, left: int, right: int) -> Tensor:
    """Mirror the last dimension, first adding zeros to an input too short to mirror.

    Torch's own reflection has no deterministic backward pass on CUDA.
    """
    length = x.shape[-1]
    if torch.compiler.is_exporting():
        return _reflect_by_index(x, left, right)
    long_enough = nn.functional.pad(x, (0, max(max(left, right) + 1 - length, 0)))
    end = long_enough.shape[-1] - 1
    before = long_enough[..., 1 : left + 1].flip(-1)
    after = long_enough[..., end - right : end].flip(-1)
    return torch.cat([before, long_enough, after], dim=-1)[..., : left + length + right]


def _reflect_by_index(x: Tensor, left: int, right: int) -> Tensor:
    """Every slice of a signal of unknown length makes tracing slower, so this takes none."""
    length, most = x.shape[-1], max(left, right)
    if not most:
        return x
    long_enough = nn.functional.pad(x, (0, most))
    pieces = [long_enough.index_select(-1, torch.arange(left, 0, -1)), x] if left else [x]
    if right:
        places = torch.arange(right) + length
        end = (places[0] - 1).clamp(min=most)
        pieces.append(long_enough.index_select(-1, end - (end - places).abs()))
    return torch.cat(pieces, dim=-1)


def trimmed(x: Tensor, left: int, right: int, dim: int = -1) -> Tensor:
    """`x[..., left:-right]`, with a length that tracing can follow."""
    if not torch.compiler.is_exporting():
        return x.narrow(dim, left, x.shape[dim] - left - right)
    return nn.functional.pad(x.transpose(dim, -1), (-left, -right)).transpose(dim, -1)


def spectrum(
    waveform: Tensor, window: Tensor, fft_size: int, hop: int, *, centred: bool = True
) -> Tensor:
    """The complex STFT in fp32. A shorter window sits in the middle of its frame."""
    if centred:
        waveform = reflect_pad(waveform, fft_size // 2, fft_size // 2)
    margin = fft_size - len(window)
    window = nn.functional.pad(window, (margin // 2, margin - margin // 2))
    return torch.fft.rfft(waveform.float().unfold(-1, fft_size, hop) * window)


def power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def spectrogram(waveform: Tensor, window: Tensor, hop: int) -> Tensor:
    """The power of a centred STFT of the window's own size."""
    size = len(window)
    if not torch.compiler.is_exporting():
        return power(spectrum(waveform, window, size, hop))
    # Unless the size is a power of two, onnxruntime's DFT is 50 times less accurate than this.
    frames = reflect_pad(waveform, size // 2, size // 2).unfold(-1, size, hop) * window
    basis = np.fft.rfft(np.eye(size))
    real, imaginary = (frames @ torch.tensor(each).float() for each in (basis.real, basis.imag))
    return real.square() + imaginary.square()


def hz_to_mel(hz: Tensor, scale: MelScale = "htk") -> Tensor:
    if scale == "htk":
        return 1127 * torch.log1p(hz / 700)
    knee = _SLANEY_KNEE_HZ / _SLANEY_HZ_PER_MEL
    above = knee + torch.log(hz / _SLANEY_KNEE_HZ) / _SLANEY_LOG_STEP
    return torch.where(hz < _SLANEY_KNEE_HZ, hz / _SLANEY_HZ_PER_MEL, above)


def mel_to_hz(mel: Tensor, scale: MelScale = "htk") -> Tensor:
    if scale == "htk":
        return 700 * torch.expm1(mel / 1127)
    knee = _SLANEY_KNEE_HZ / _SLANEY_HZ_PER_MEL
    above = _SLANEY_KNEE_HZ * torch.exp((mel - knee) * _SLANEY_LOG_STEP)
    return torch.where(mel < knee, mel * _SLANEY_HZ_PER_MEL, above)


def mel_filters(
    rate: int,
    fft_size: int,
    bands: int,
    *,
    low: float = 0.0,
    high: float | None = None,
    scale: MelScale = "htk",
    linear_in_mel: bool = False,
) -> Tensor:
    """(bins, bands) triangles: of peak 1 on the HTK scale, and of unit area on Slaney's."""
    limits = torch.tensor([low, high or rate / 2], dtype=torch.float64, device="cpu")
    lowest, highest = hz_to_mel(limits, scale).tolist()
    # Once transformers has loaded a model, linspace ignores `with torch.device(...)`.
    device = torch.get_default_device()
    edges = torch.linspace(lowest, highest, bands + 2, dtype=torch.float64, device=device)
    bins = torch.arange(fft_size // 2 + 1, dtype=torch.float64)[:, None] * rate / fft_size
    if linear_in_mel:
        bins = hz_to_mel(bins, scale)
    else:
        edges = mel_to_hz(edges, scale)
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (bins - left) / (centre - left), (right - bins) / (right - centre)
    filters = torch.minimum(rising, falling).clamp(min=0)
    return (filters * 2 / (right - left) if scale == "slaney" else filters).float()


class KaldiFilterbank(nn.Module):
    """Kaldi's log filterbank at 16 kHz, without dither: whole frames of 25 ms every 10 ms."""

    FRAME = 400
    HOP = 160
    _FFT_SIZE = 512
    _PRE_EMPHASIS = 0.97

    window: Tensor
    filters: Tensor

    def __init__(
        self, bands: int = 80, window: Literal["povey", "hamming"] = "povey", high: float = 8000
    ) -> None:
        super().__init__()
        if window == "povey":
            taper = torch.hann_window(self.FRAME, periodic=False) ** 0.85
        else:
            taper = torch.hamming_window(self.FRAME, periodic=False)
        filters = mel_filters(16_000, self._FFT_SIZE, bands, low=20, high=high, linear_in_mel=True)
        self.register_buffer("window", taper, persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            frames = waveform.float().unfold(-1, self.FRAME, self.HOP)
            frames = frames - frames.mean(-1, keepdim=True)
            previous = torch.cat([frames[..., :1], frames[..., :-1]], dim=-1)
            frames = (frames - self._PRE_EMPHASIS * previous) * self.window
            energies = power(torch.fft.rfft(frames, self._FFT_SIZE)) @ self.filters
            return energies.clamp(min=torch.finfo(torch.float32).eps).log()
