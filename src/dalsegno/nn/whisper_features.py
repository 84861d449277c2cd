"""The spectrogram that Whisper hears."""

import torch
from torch import Tensor, nn

from dalsegno.nn.spectral import mel_filters, spectrogram


class WhisperLogMel(nn.Module):
    """At most one window of 16 kHz (batch, samples) -> (batch, 2 * positions, bands)"""

    HOP = 160
    _FFT_SIZE = 400

    taper: Tensor
    filters: Tensor

    def __init__(self, bands: int, positions: int) -> None:
        super().__init__()
        self.window_samples = 2 * positions * self.HOP
        filters = mel_filters(16_000, self._FFT_SIZE, bands, scale="slaney")
        self.register_buffer("taper", torch.hann_window(self._FFT_SIZE), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveforms: Tensor) -> Tensor:
        padded = nn.functional.pad(waveforms, (0, self.window_samples - waveforms.shape[1]))
        with torch.autocast(waveforms.device.type, enabled=False):
            energies = spectrogram(padded, self.taper, self.HOP)[:, :-1]
            levels = (energies @ self.filters).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4
