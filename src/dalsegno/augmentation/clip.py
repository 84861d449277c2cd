"""What transforms work on, and what they may draw from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dalsegno.media.turns.annotations import Turn

if TYPE_CHECKING:
    from dalsegno.data.audio import Recording


@dataclass(frozen=True)
class Clip:
    """Audio with labels in seconds from its start. Its length never changes."""

    waveform: np.ndarray
    turns: Sequence[Turn] = ()
    """Equal labels mean the same speaker or class, also between clips."""
    marks: Sequence[Turn] = ()
    """Other spans that move with the audio, such as loss weights."""

    def sounding(self, waveform: np.ndarray) -> "Clip":
        return replace(self, waveform=waveform.astype(np.float32, copy=False))

    def retimed(self, waveform: np.ndarray, move: Callable[[Turn], Iterable[Turn]]) -> "Clip":
        def moved(turns: Sequence[Turn]) -> list[Turn]:
            return [piece for turn in turns for piece in move(turn) if piece.end > piece.start]

        return Clip(np.ascontiguousarray(waveform), moved(self.turns), moved(self.marks))


Partner = Callable[[np.random.Generator], Clip | None]
"""Draws another clip of the same length, or None if the draw cannot be mixed with this one."""


@dataclass(frozen=True)
class Context:
    rate: int
    rng: np.random.Generator
    sounds: Mapping[tuple[str, str], Sequence["Recording"]]
    """By the key of their folder, and the subfolder."""
    partner: Partner | None

    def draw_sound(self, key: str, subfolder: str) -> "Recording":
        choices = self.sounds[key, subfolder]
        return choices[int(self.rng.integers(len(choices)))]
