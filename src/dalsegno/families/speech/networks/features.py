"""Front ends: 16 kHz (..., samples) in, (..., frames, width) out, every 10 ms.

They take no padded batches, so that padding can never reach an utterance's level or statistics.
"""

import torch
from torch import Tensor, nn

from dalsegno.families.speech.config.networks import FeatureConfig
from dalsegno.nn.spectral import KaldiFilterbank, mel_filters, spectrogram

SAMPLE_RATE = 16_000
HOP = 160
SHORTEST_INPUT = 800
"""Shorter inputs are padded with silence, so that every front end gives a few frames."""

_FFT_SIZE = 400
LINEAR_BINS = _FFT_SIZE // 2 + 1
_EPSILON = 1e-10


class LogSpectrum(nn.Module):
    """The log power of a centred STFT: in mel bands, or with `linear` in its own bins."""

    window: Tensor
    filters: Tensor | None

    def __init__(self, config: FeatureConfig, *, linear: bool) -> None:
        super().__init__()
        self.level_db = config.level_db
        filters = mel_filters(SAMPLE_RATE, _FFT_SIZE, config.bands, high=config.highest_hz)
        self.register_buffer("window", torch.hann_window(_FFT_SIZE), persistent=False)
        self.register_buffer("filters", None if linear else filters, persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        if self.level_db is not None:
            level = waveform.square().mean(-1, keepdim=True).sqrt()
            waveform = waveform * (10 ** (self.level_db / 20) / _plus_epsilon(level))
        energies = spectrogram(waveform, self.window, HOP)
        if self.filters is not None:
            energies = energies @ self.filters
        return _plus_epsilon(energies).log()


class FrontEnd(nn.Module):
    def __init__(self, config: FeatureConfig, *, linear: bool = False) -> None:
        """With `linear`, the STFT's own bins take the place of the mel bands and deltas."""
        super().__init__()
        self.deltas = 0 if linear else config.deltas
        self.normalize = config.normalize
        self.spectrum: nn.Module
        if config.kind == "kaldi":
            self.spectrum = KaldiFilterbank(config.bands, config.window, config.highest_hz)
        else:
            self.spectrum = LogSpectrum(config, linear=linear)

    def forward(self, waveform: Tensor) -> Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            orders = [self.spectrum(long_enough(waveform.float()))]
            for _ in range(self.deltas):
                orders.append(delta(orders[-1]))
            features = torch.cat(orders, dim=-1)
            return normalized(features) if self.normalize else features


class Mfcc(nn.Module):
    """Kaldi's 13 cepstra with two orders of deltas, from which HuBERT's first units come."""

    WIDTH = 39
    _BANDS = 23
    _LIFTER = 22

    transform: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.filterbank = KaldiFilterbank(self._BANDS)
        orders = torch.arange(self.WIDTH // 3)
        bands = torch.arange(self._BANDS)[:, None] + 0.5
        cosines = nn.functional.normalize(torch.cos(torch.pi * bands * orders / self._BANDS), dim=0)
        lifter = 1 + self._LIFTER / 2 * torch.sin(torch.pi * orders / self._LIFTER)
        self.register_buffer("transform", cosines * lifter, persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            cepstra = self.filterbank(long_enough(waveform)) @ self.transform
            slopes = delta(cepstra)
            return torch.cat([cepstra, slopes, delta(slopes)], dim=-1)


def long_enough(waveform: Tensor) -> Tensor:
    samples = waveform.shape[-1]
    if torch.compiler.is_exporting():  # in this form, tracing knows that there are several frames
        places = torch.arange(torch.sym_max(samples, SHORTEST_INPUT))
        return nn.functional.pad(waveform, (0, SHORTEST_INPUT)).index_select(-1, places)
    return nn.functional.pad(waveform, (0, max(SHORTEST_INPUT - samples, 0)))


def delta(features: Tensor) -> Tensor:
    """The slope over five frames, with the first and last frame repeated."""
    first, last = features[..., :1, :], features[..., -1:, :]
    x = torch.cat([first, first, features, last, last], dim=-2)
    return (x[..., 3:-1, :] - x[..., 1:-3, :] + 2 * (x[..., 4:, :] - x[..., :-4, :])) / 10


def normalized(features: Tensor) -> Tensor:
    # Shifting first makes a constant feature, as in silence, exactly 0 and not magnified rounding.
    shifted = features - features[..., :1, :]
    centred = shifted - shifted.mean(-2, keepdim=True)
    deviation = (centred.square().sum(-2, keepdim=True) / (features.shape[-2] - 1)).sqrt()
    return centred / _plus_epsilon(deviation)


def _plus_epsilon(x: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # the ONNX exporter takes a constant below 1e-8 for zero
        return (x / _EPSILON + 1) * _EPSILON
    return x + _EPSILON
