"""From batches of samples to frames: all that extraction and probing need of a model."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.engine.contract.model import Model
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.nn.framing import Encoded, Framing


class FrameModel(Model):
    """The tensor level of a speech model. A subclass implements `run`."""

    sample_rate = SAMPLE_RATE
    framing: Framing
    state_widths: list[int]
    feature_width: int | None = None
    """The width of the precomputed features that it takes in place of audio, if it does."""
    window_samples: int | None = None
    """The most that it hears at once, if it cuts longer audio up."""
    fills_windows = False
    """Whether it pads every clip to a whole window, as Whisper does."""

    @property
    def hop(self) -> int:
        """Samples in each frame."""
        return self.framing.hop

    def run(
        self, waveforms: Tensor, lengths: Sequence[int] | None = None, masked: Tensor | None = None
    ) -> Encoded:
        """The pass that training and export share. `masked` is (batch, frames), true to hide."""
        raise NotImplementedError

    def frames(self, samples: int) -> int:
        """How many frames `run` gives an utterance."""
        return self.framing.frames(samples)

    def encode(self, utterances: Sequence[Tensor]) -> list[Tensor]:
        """(frames, layers, width) for each of a list of (samples,)."""
        lengths = [len(each) for each in utterances]
        states = self.run(pad_sequence(list(utterances), batch_first=True), lengths).states
        return [
            fitted(row[: self.frames(length)], -(-length // self.hop))
            for row, length in zip(torch.stack(states, dim=2), lengths, strict=True)
        ]


def fitted(states: Tensor, frames: int) -> Tensor:
    """Trim, or repeat the last frame."""
    if len(states) >= frames:
        return states[:frames]
    return torch.cat([states, states[-1:].expand(frames - len(states), -1, -1)])
