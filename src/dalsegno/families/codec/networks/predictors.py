"""The predictors that push each attribute of speech into its own codes and out of the others."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.families.codec.config.waveform import FaCodecTaskConfig

_TAPS = 12
_KAISER_BETA = 4.664


class Factors(NamedTuple):
    """The quantized parts of speech, each (batch, frames, width), and timbre, (batch, width)."""

    prosody: Tensor
    content: Tensor
    residual: Tensor
    timbre: Tensor


class Predictions(NamedTuple):
    pitch: Tensor
    energy: Tensor
    phones: Tensor
    speaker: Tensor


class Predictors(nn.Module):
    def __init__(self, width: int, phones: int, speakers: int, task: FaCodecTaskConfig) -> None:
        super().__init__()
        self.task = task
        layers = task.predictor_layers
        self.prosody = Predictor(width, 2, layers)
        self.phones = Predictor(width, phones, layers)
        self.speaker = nn.Linear(width, speakers)
        self.reversed_prosody = Predictor(width, 2, layers)
        self.reversed_phones = Predictor(width, phones, layers)
        self.reversed_speaker = Predictor(width, speakers, layers, pools=True)

    def forward(self, factors: Factors) -> tuple[Predictions, Predictions]:
        """From the codes that should hold each attribute, and from those that should not."""
        task = self.task
        pitch, energy = self.prosody(factors.prosody).unbind(-1)
        own = Predictions(pitch, energy, self.phones(factors.content), self.speaker(factors.timbre))

        prosody, content, residual = (reverse_gradient(each, task.reversal) for each in factors[:3])
        not_prosody = residual + content if task.reverse_pitch_in_content else residual
        not_content = residual + prosody if task.reverse_phones_in_prosody else residual
        pitch, energy = self.reversed_prosody(not_prosody).unbind(-1)
        speaker = self.reversed_speaker(prosody + content + residual)
        return own, Predictions(pitch, energy, self.reversed_phones(not_content), speaker)


def reverse_gradient(x: Tensor, scale: float) -> Tensor:
    """The same values, whose gradient is multiplied by `-scale`."""
    return x.detach() - scale * (x - x.detach())


class Predictor(nn.Module):
    def __init__(self, width: int, outputs: int, layers: int, *, pools: bool = False) -> None:
        super().__init__()
        self.pools = pools
        self.units = nn.ModuleList(
            nn.Sequential(
                AliasFreeSnake(width),
                weight_norm(nn.Conv1d(width, width, 7, padding=3 * dilation, dilation=dilation)),
                AliasFreeSnake(width),
                weight_norm(nn.Conv1d(width, width, 1)),
            )
            for dilation in range(1, layers + 1)
        )
        self.activation = AliasFreeSnake(width)
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(1, 2)
        for unit in self.units:
            x = x + unit(x)
        x = self.activation(x).transpose(1, 2)
        return self.head(x.mean(1) if self.pools else x)


class AliasFreeSnake(nn.Module):
    """A periodic activation at twice the frame rate, over (batch, channels, time)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_frequency = nn.Parameter(torch.zeros(channels))
        self.log_divisor = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        up, down = _resamplers(x.shape[-1], x.device)
        x = x @ up
        waves = (self.log_frequency.exp()[:, None] * x).sin().square()
        return (x + waves / (self.log_divisor.exp()[:, None] + 1e-9)) @ down


@lru_cache(maxsize=8)
def _resamplers(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Doubling and halving the rate with repeated edges, as (length, 2 length) and its like.

    Crops are short, so a matrix product beats a depthwise filter and is deterministic on CUDA.
    """
    window = torch.kaiser_window(_TAPS, periodic=False, beta=_KAISER_BETA, dtype=torch.float64)
    taps = window * torch.sinc((torch.arange(_TAPS) - (_TAPS - 1) / 2) / 2)
    taps = (taps / taps.sum())[None, None]
    edge = _TAPS // 2 - 1

    def impulses(count: int, right: int) -> Tensor:
        identity = torch.eye(count, dtype=torch.float64)[:, None]
        return nn.functional.pad(identity, (edge, right), mode="replicate")

    up = 2 * nn.functional.conv_transpose1d(
        impulses(length, edge), taps, stride=2, padding=3 * edge
    )
    down = nn.functional.conv1d(impulses(2 * length, edge + 1), taps, stride=2)
    return up[:, 0].float().to(device), down[:, 0].float().to(device)
