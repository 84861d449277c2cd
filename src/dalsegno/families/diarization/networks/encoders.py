"""Front ends: (batch, samples) -> (batch, `width`, time), with time laid out as `frames`."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.networks.frames import Frames
from dalsegno.nn import spectral
from dalsegno.pretrained.teachers import Layout, build_teacher

INT16_SCALE = 32768
_CACHED_SAMPLES = 10 * RATE


class Encoder(nn.Module):
    width: int
    frames: Frames


class SincFilters(nn.Module):
    """Band-pass filters with learned edges, in even and odd pairs (Pariente et al., 2020)."""

    TAPS = 251
    STRIDE = 10
    PAIRS = 40
    _MIN_HERTZ = 50

    window: Tensor
    angles: Tensor

    def __init__(self) -> None:
        super().__init__()
        limits = spectral.hz_to_mel(torch.tensor([30.0, RATE / 2 - 2 * self._MIN_HERTZ]).double())
        ratios = torch.linspace(0, 1, self.PAIRS + 1, dtype=torch.float64, device=limits.device)
        edges = spectral.mel_to_hz(torch.lerp(limits[0], limits[1], ratios))[:, None]
        self.low_hertz = nn.Parameter(edges[:-1].float())
        self.band_hertz = nn.Parameter(edges.diff(dim=0).float())
        half = self.TAPS // 2
        # Rounded as in pyannote's files: one last bit here moves its models' output by 1e-3.
        window = torch.hamming_window(self.TAPS, periodic=False, dtype=torch.float64)[:half]
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("angles", 2 * math.pi * (torch.arange(-half, 0) / RATE), False)

    def filters(self) -> Tensor:
        """(2 * pairs, taps). The left halves are computed, and mirrored."""
        low = self._MIN_HERTZ + self.low_hertz.abs()
        high = (low + self._MIN_HERTZ + self.band_hertz.abs()).clamp(max=RATE / 2)
        taper = self.window / (self.angles * (high - low))
        even = taper * (torch.sin(high * self.angles) - torch.sin(low * self.angles))
        odd = taper * (torch.cos(low * self.angles) - torch.cos(high * self.angles))
        one = torch.ones_like(low)
        return torch.cat(
            [torch.cat([even, one, even.flip(1)], 1), torch.cat([odd, 0 * one, -odd.flip(1)], 1)]
        )

    def forward(self, waveforms: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
        """The response to `gain * waveforms + offset`.

        Folded into the filters, those two are learned without the waveforms' gradient, which
        would take half of a step.
        """
        filters = self.filters()
        bias = offset * filters.sum(1)
        if _is_eager_on_cpu(waveforms):
            return _polyphase(waveforms[:, 0], gain * filters, bias, self.STRIDE).abs()
        return nn.functional.conv1d(waveforms, gain * filters[:, None], bias, self.STRIDE).abs()


def _polyphase(waveforms: Tensor, filters: Tensor, bias: Tensor, stride: int) -> Tensor:
    """A strided convolution of one channel, as a plain one of `stride` channels that come last.

    A CPU's kernels for that, and for the pooling after it, are vectorised over the channels.
    """
    taps = -(-filters.shape[1] // stride)
    rows = (waveforms.shape[1] - filters.shape[1]) // stride + taps

    def in_phases(x: Tensor, length: int) -> Tensor:
        padded = nn.functional.pad(x, (0, length * stride - x.shape[1]))
        return padded.reshape(len(x), 1, length, stride).permute(0, 3, 1, 2)

    return nn.functional.conv2d(in_phases(waveforms, rows), in_phases(filters, taps), bias)[:, :, 0]


def _is_eager_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


class SincNet(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.width = 60
        first = 2 * SincFilters.PAIRS
        self.waveform_norm = nn.InstanceNorm1d(1, affine=True)
        self.convolutions = nn.ModuleList(
            [SincFilters(), nn.Conv1d(first, self.width, 5), nn.Conv1d(self.width, self.width, 5)]
        )
        self.norms = nn.ModuleList(
            nn.InstanceNorm1d(width, affine=True) for width in (first, self.width, self.width)
        )
        self.frames = Frames(SincFilters.STRIDE, SincFilters.TAPS).after(3, 3)
        for _ in range(2):
            self.frames = self.frames.after(5).after(3, 3)

    def forward(self, waveforms: Tensor) -> Tensor:
        if not _is_eager_on_cpu(waveforms):
            return self._encode(waveforms)
        # Examples are independent, and a few at a time stay in the processor's cache.
        groups = waveforms.split(max(_CACHED_SAMPLES // waveforms.shape[1], 1))
        return torch.cat([self._encode(group) for group in groups])

    def _encode(self, waveforms: Tensor) -> Tensor:
        x = nn.functional.instance_norm(waveforms[:, None])
        for depth, (layer, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            x = layer(x) if depth else layer(x, self.waveform_norm.weight, self.waveform_norm.bias)
            pooled = nn.functional.max_pool2d(x[:, :, None], (1, 3))[:, :, 0]
            x = nn.functional.leaky_relu(norm(pooled))
        return x


class LogMel(Encoder):
    """40 frames a second, at a small share of SincNet's cost.

    A frame's level is one feature, apart from its shape. Left in every band, it drowns the rest.
    """

    _BANDS = 80
    _FLOOR = 1e-8  # about the noise of 16-bit audio, so that digital silence is no outlier

    window: Tensor
    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.width = self._BANDS + 1
        self.frames = Frames(400, 512)
        filters = spectral.mel_filters(RATE, self.frames.field, self._BANDS, low=60, high=7600)
        self.register_buffer("window", torch.hann_window(self.frames.field), persistent=False)
        self.register_buffer("filters", filters, persistent=False)
        self.norm = nn.BatchNorm1d(self.width)

    def forward(self, waveforms: Tensor) -> Tensor:
        with torch.autocast(waveforms.device.type, enabled=False):
            step, field = self.frames
            spectrum = spectral.spectrum(waveforms, self.window, field, step, centred=False)
            bands = (spectral.power(spectrum) @ self.filters + self._FLOOR).log()
        level = bands.mean(-1, keepdim=True)
        return self.norm(torch.cat([bands - level, level], -1).mT)


class Mfcc(Encoder):
    _BANDS = 128
    _RANGE_DECIBELS = 80

    window: Tensor
    filters: Tensor
    cosines: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.width = 40
        self.frames = Frames(200, 400)
        bands, orders = torch.arange(self._BANDS)[:, None], torch.arange(self.width)
        cosines = torch.cos(math.pi / self._BANDS * (bands + 0.5) * orders)
        filters = spectral.mel_filters(RATE, self.frames.field, self._BANDS)
        self.register_buffer("window", torch.hann_window(self.frames.field), persistent=False)
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("cosines", cosines / cosines.norm(dim=0), persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        with torch.autocast(waveforms.device.type, enabled=False):
            spectrum = spectral.spectrum(
                waveforms, self.window, self.frames.field, self.frames.step
            )
            decibels = 10 * (spectral.power(spectrum) @ self.filters).clamp(min=1e-10).log10()
            floor = decibels.amax((1, 2), keepdim=True) - self._RANGE_DECIBELS
            return (torch.maximum(decibels, floor) @ self.cosines).mT


class Kaldi(Encoder):
    """Kaldi's filterbank, less each band's mean. The defaults give WeSpeaker's input."""

    def __init__(
        self,
        window: Literal["hamming", "povey"] = "hamming",
        scale: float = INT16_SCALE,
        bands: int = 80,
    ) -> None:
        super().__init__()
        self.width, self.scale = bands, scale
        self.filterbank = spectral.KaldiFilterbank(bands, window=window)
        self.frames = Frames(self.filterbank.HOP, self.filterbank.FRAME)

    def forward(self, waveforms: Tensor) -> Tensor:
        levels = self.filterbank(waveforms * self.scale)
        return (levels - levels.mean(1, keepdim=True)).mT


class TimeDelayBlock(nn.Module):
    def __init__(self, in_width: int, width: int, kernel: int, dilation: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(in_width, width, kernel, dilation=dilation)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(nn.functional.leaky_relu(self.convolution(x)))


class ConvolvedLogMel(Encoder):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.log_mel = LogMel()
        self.blocks = nn.Sequential(
            TimeDelayBlock(self.log_mel.width, width, 3), TimeDelayBlock(width, width, 3)
        )
        self.frames = self.log_mel.frames.after(3).after(3)

    def forward(self, waveforms: Tensor) -> Tensor:
        return self.blocks(self.log_mel(waveforms))


class SelfSupervised(Encoder):
    """One layer of a pretrained speech network, or a learned mix of all its layers."""

    def __init__(self, layout: Layout, *, mixes_layers: bool) -> None:
        super().__init__()
        self.network = build_teacher(layout)
        if self.network.sample_rate != RATE:
            raise InputError(
                f"the encoder takes audio at {self.network.sample_rate} Hz",
                remedy=f"Set teacher.name to one for {RATE} Hz.",
            )
        self.width = self.network.state_widths[-1]
        self.frames = Frames(self.network.hop, self.network.window)
        layers = len(self.network.state_widths) - 1
        self.layer_weights = nn.Parameter(torch.ones(layers)) if mixes_layers else None

    def forward(self, waveforms: Tensor) -> Tensor:
        states = self.network(waveforms).states
        x = states[-1]
        if self.layer_weights is not None:
            x = torch.stack(states[1:], -1) @ self.layer_weights.softmax(0)
        # Networks differ by a frame or two in how they treat the end.
        return nn.functional.pad(x.mT, (0, self.frames.count(waveforms.shape[1]) - x.shape[1]))
