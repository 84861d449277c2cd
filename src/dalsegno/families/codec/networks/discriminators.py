"""Discriminators over the folded waveform and over bands of its spectrum, with their losses."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.families.codec.config.waveform import DiscriminatorConfig
from dalsegno.families.codec.networks.losses import summed_means
from dalsegno.nn.spectral import reflect_pad, spectrum

_BAND_EDGES = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)


class Discriminators(nn.Module):
    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.judges = nn.ModuleList(
            [
                *(PeriodDiscriminator(period, config.period_width) for period in config.periods),
                *(BandDiscriminator(window, config.band_width) for window in config.windows),
            ]
        )

    def forward(self, waveform: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each discriminator's scores, and the hidden maps of all."""
        waveform = waveform - waveform.mean(-1, keepdim=True)
        waveform = 0.8 * waveform / (waveform.abs().amax(-1, keepdim=True) + 1e-9)
        outputs = [judge(waveform) for judge in self.judges]
        return [maps[-1] for maps in outputs], [each for maps in outputs for each in maps[:-1]]

    def own_loss(self, decoded: Tensor, original: Tensor) -> Tensor:
        scores, _ = self(torch.cat([decoded.detach(), original]))
        halves = [each.float().chunk(2) for each in scores]
        return summed_means([fake.square() + (1 - real).square() for fake, real in halves])

    def generator_losses(self, decoded: Tensor, original: Tensor) -> tuple[Tensor, Tensor]:
        """The adversarial loss and the feature-matching loss."""
        scores, maps = self(decoded)
        with torch.no_grad():
            _, real_maps = self(original)
        adversarial = summed_means([(1 - each.float()).square() for each in scores])
        pairs = zip(maps, real_maps, strict=True)
        return adversarial, summed_means([(fake - real).abs() for fake, real in pairs])


class PeriodDiscriminator(nn.Module):
    def __init__(self, period: int, width: int) -> None:
        super().__init__()
        self.period = period
        channels = [1, width, 4 * width, 16 * width, 32 * width, 32 * width]
        self.convs = nn.ModuleList(
            _conv(inputs, outputs, (5, 1), (stride, 1))
            for (inputs, outputs), stride in zip(pairwise(channels), (3, 3, 3, 3, 1), strict=True)
        )
        self.score = _conv(channels[-1], 1, (3, 1))

    def forward(self, waveform: Tensor) -> list[Tensor]:
        padded = reflect_pad(waveform, 0, -waveform.shape[-1] % self.period)
        maps = _hidden_maps(self.convs, padded.reshape(len(padded), 1, -1, self.period))
        return [*maps, self.score(maps[-1])]


class BandDiscriminator(nn.Module):
    window: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(length), persistent=False)
        self.edges = [int(edge * (length // 2 + 1)) for edge in _BAND_EDGES]
        self.bands = nn.ModuleList(
            nn.ModuleList(
                [
                    _conv(2, width, (3, 9)),
                    *(_conv(width, width, (3, 9), (1, 2)) for _ in range(3)),
                    _conv(width, width, (3, 3)),
                ]
            )
            for _ in pairwise(self.edges)
        )
        self.score = _conv(width, 1, (3, 3))

    def forward(self, waveform: Tensor) -> list[Tensor]:
        length = len(self.window)
        hop = length // 4
        margin = (length - hop) // 2
        padded = reflect_pad(waveform, margin, margin + -waveform.shape[-1] % hop)
        bins = spectrum(padded, self.window, length, hop, centred=False)
        parts = torch.view_as_real(bins).permute(0, 3, 1, 2)  # (batch, 2, time, frequency)
        by_band = [
            _hidden_maps(convs, parts[..., low:high])
            for convs, (low, high) in zip(self.bands, pairwise(self.edges), strict=True)
        ]
        scores = self.score(torch.cat([maps[-1] for maps in by_band], dim=-1))
        return [*(each for maps in by_band for each in maps), scores]


def _conv(
    inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int] = (1, 1)
) -> nn.Module:
    return weight_norm(nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2)))


def _hidden_maps(convs: nn.Module, x: Tensor) -> list[Tensor]:
    maps = []
    for conv in convs.children():
        x = nn.functional.leaky_relu(conv(x), 0.1)
        maps.append(x)
    return maps
