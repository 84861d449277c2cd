"""What all teachers have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Layout = dict[str, Any]
"""A teacher's architecture as JSON, which a run stores among its facts.

>>> layout: Layout = describe_teacher(UNTRAINED)
>>> layout["kind"]
'untrained'
"""


class SpeechStates(NamedTuple):
    """What a teacher makes of a batch of waveforms.

    >>> teacher = build_teacher(describe_teacher(UNTRAINED, last_state=1))
    >>> output: SpeechStates = teacher(torch.randn(2, 16_000))
    >>> len(output.states), output.logits
    (2, None)
    """

    states: list[Tensor]
    """Each (batch, frames, width). State 0 is the first layer's input; k is layer k's output."""
    lengths: Tensor
    """(batch,) frames."""
    logits: Tensor | None = None
    """(batch, frames, classes), if the teacher was described with `logits`."""


class Teacher(nn.Module):
    """Waveforms (batch, samples) at `sample_rate` -> `SpeechStates`, one frame every `hop`.

    >>> teacher: Teacher = build_teacher(describe_teacher(UNTRAINED))
    >>> teacher.sample_rate / teacher.hop  # frames a second
    50.0
    """

    sample_rate: int = 16_000
    hop: int = 320
    window: int = 400
    """The samples of one frame, and so the shortest input."""
    state_widths: list[int]
    classes: int | None = None

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> SpeechStates:
        """`lengths` is (batch,) samples, where the waveforms are padded."""
        raise NotImplementedError

    def blocks(self) -> Sequence[nn.Module]:
        """The repeated layers, for a recipe that fine-tunes the network."""
        return ()


def lengths_or_full(waveforms: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is not None:
        return lengths
    return torch.full(waveforms.shape[:1], waveforms.shape[1], device=waveforms.device)
