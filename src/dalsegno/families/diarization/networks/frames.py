"""How a network's output frames lie in time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dalsegno.families.diarization import RATE
from dalsegno.media.turns.annotations import Span, Turn
from dalsegno.media.turns.spans import runs


class Frames(NamedTuple):
    """Frame i sees `field` samples from sample i * `step`."""

    step: int
    field: int

    def after(self, kernel: int, stride: int = 1) -> "Frames":
        """The frames of an unpadded convolution or pooling over these."""
        return Frames(self.step * stride, self.field + (kernel - 1) * self.step)

    def count(self, samples: int) -> int:
        return max((samples - self.field) // self.step + 1, 0)

    def centre(self, frame: int) -> float:
        return (frame * self.step + self.field / 2) / RATE

    def covering(self, start: float, end: float) -> slice:
        """From the frame nearest to `start` up to and with the one nearest to `end`."""
        first, last = (round((time * RATE - self.field / 2) / self.step) for time in (start, end))
        return slice(max(first, 0), max(last + 1, 0))

    def activity(self, turns: Iterable[Turn], labels: Sequence[str], count: int) -> np.ndarray:
        """(frames, labels), with 1 where the label is active. Other labels are left out."""
        columns = {label: column for column, label in enumerate(labels)}
        activity = np.zeros((count, len(labels)), np.float32)
        for turn in turns:
            if turn.label in columns:
                activity[self.covering(turn.start, turn.end), columns[turn.label]] = 1
        return activity

    def spans(self, active: np.ndarray, seconds: float) -> list[Span]:
        """From each run's first centre to the centre after its last, within the recording."""
        # Whole milliseconds, so that no turn passes the end once it is written.
        limit = int(seconds * 1000) / 1000
        found = [(self.centre(first), min(self.centre(end), limit)) for first, end in runs(active)]
        return [(start, end) for start, end in found if end > start]
