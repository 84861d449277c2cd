"""Teachers that need no other library: a speech model of ours, and an untrained one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from dalsegno import catalog
from dalsegno.config.keys import declared_config_class
from dalsegno.config.layers import Layer, build_config
from dalsegno.nn.spectral import KaldiFilterbank
from dalsegno.nn.transformer import TransformerLayer, length_mask
from dalsegno.pretrained.teachers.base import Layout, SpeechStates, Teacher, lengths_or_full

STORED_FAMILY = "speech/"


class StoredTeacher(Teacher):
    """All its layers run, even when only the first states are wanted."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        model_class: Any = catalog.find_class("MODELS", layout["kind"], trust_code=False)
        stored = Layer(layout["config"], "the teacher's config")
        self.encoder = model_class(build_config(declared_config_class(model_class), [stored]))
        self.sample_rate = self.encoder.sample_rate
        self.hop = self.window = self.encoder.hop  # it pads, so every hop begun has a frame
        self.state_widths = list(self.encoder.state_widths)[: layout["last_state"] + 1]

    @staticmethod
    def layer_count(model: Any) -> int:
        return len(model.state_widths) - 1

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> SpeechStates:
        features = self.encoder(waveforms, lengths)
        return SpeechStates(features.states[: len(self.state_widths)], features.lengths)


class UntrainedTeacher(Teacher):
    """A small transformer over a filterbank, with wav2vec 2.0's frames. For trying things out."""

    LAYERS = 4
    _WIDTH = 32
    _CLASSES = 16

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        width = self._WIDTH
        self.filterbank = KaldiFilterbank(width)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.layers = nn.ModuleList(
            TransformerLayer(width, 2, 2 * width) for _ in range(layout["last_state"])
        )
        self.state_widths = [width] * (layout["last_state"] + 1)
        self.classes = self._CLASSES if layout["logits"] else None
        self.head = nn.Linear(width, self._CLASSES) if layout["logits"] else None

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> SpeechStates:
        frames = (lengths_or_full(waveforms, lengths) - self.window) // self.hop + 1
        states = [self.project(self.filterbank(waveforms)[:, :: self.hop // KaldiFilterbank.HOP])]
        valid = None if lengths is None else length_mask(frames, states[0].shape[1])
        for layer in self.layers:
            states.append(layer(states[-1], valid))
        return SpeechStates(states, frames, None if self.head is None else self.head(states[-1]))

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.layers)
