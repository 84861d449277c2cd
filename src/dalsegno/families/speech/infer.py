"""The speech encoder that `dalsegno.load` returns."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.engine.contract.model import Model
from dalsegno.errors import InputError
from dalsegno.families.speech import extraction, probe
from dalsegno.families.speech.models import build_networks
from dalsegno.families.speech.models.config import EncoderConfig, WaveformConfig
from dalsegno.families.speech.models.encoder import pad_inputs
from dalsegno.families.speech.models.features import HOP, SAMPLE_RATE, FrontEnd, long_enough

PathLike = str | os.PathLike[str]


class Features(NamedTuple):
    states: list[Tensor]
    """(batch, frames, width) for each layer, with zeros past each utterance's end."""
    lengths: Tensor
    """Each utterance's frames: its samples divided by `hop`, rounded up."""


class SpeechEncoder(Model):
    """Turns 16 kHz speech into frames of features, at each of its layers.

    It is an ordinary module: put it in a network of your own and train it further. `head` is what
    pre-training predicted with.
    """

    config: EncoderConfig
    sample_rate = SAMPLE_RATE

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        network = config.network
        self.front_end = build_front_end(config)
        self.encoder, self.head = build_networks(config)
        self.feature_width = None if isinstance(network, WaveformConfig) else network.features.width
        self.hop: int = self.encoder.stride * (HOP if self.feature_width else 1)
        """Samples in each frame."""
        # A student's predictions of its teacher are features too, if they can join the others.
        self._heads_are_states = not self.feature_width and config.target_width == network.width
        extra_states = config.target_count if self._heads_are_states else 0
        self.state_widths = [network.width] * (self.encoder.state_count + extra_states)

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> Features:
        """Encode (batch, samples). An utterance's states do not depend on the rest of the batch."""
        counts = _checked_lengths(waveforms, lengths)
        encoded = self.encode([row[:count] for row, count in zip(waveforms, counts, strict=True)])
        missing = -(-waveforms.shape[1] // self.hop) - max(len(each) for each in encoded)
        padded = nn.functional.pad(
            pad_sequence(encoded, batch_first=True), (0, 0, 0, 0, 0, missing)
        )
        frames = torch.tensor([len(each) for each in encoded], device=waveforms.device)
        return Features(list(padded.unbind(2)), frames)

    def encode(self, utterances: Sequence[Tensor]) -> list[Tensor]:
        """(frames, layers, width) for each of a list of (samples,) or (frames, features)."""
        chunks = [
            self._chunks(self.front_end(each) if each.ndim == 1 else each) for each in utterances
        ]
        inputs = [chunk for own_chunks in chunks for chunk in own_chunks]
        states = self.encoder(*pad_inputs(inputs))
        if self._heads_are_states:
            states += self.head(states[-1])
        rows = iter(torch.stack(states, dim=2))
        encoded = []
        for utterance, own_chunks in zip(utterances, chunks, strict=True):
            pieces = [next(rows)[: self.encoder.frames(len(chunk))] for chunk in own_chunks]
            samples = len(utterance) * (1 if utterance.ndim == 1 else HOP)
            encoded.append(_fitted(torch.cat(pieces), -(-samples // self.hop)))
        return encoded

    def extract(
        self, *audio: PathLike, out: PathLike, layers: Sequence[int] | None = None
    ) -> dict[str, Any]:
        """Write a (layers, frames, width) `.npy` file under `out` for each recording.

        `audio` names files, folders or lists. `layers` may count back from -1; all by default.
        """
        return extraction.extract(self, [_path(each) for each in audio], _path(out), layers)

    def probe(
        self,
        *,
        train: PathLike,
        test: PathLike,
        label: str,
        ctc: bool = False,
        epochs: int = probe.CTC_EPOCHS,
    ) -> dict[str, Any]:
        """Score a linear head on the frozen states, beside two baselines.

        `label` is a column of both lists: a class or, with `ctc`, a transcript.
        """
        return probe.probe(self, _path(train), _path(test), label, ctc=ctc, epochs=epochs)

    def usage(self) -> Sequence[str]:
        return ["speech", "extract", "MODEL", "AUDIO", "--out", "features"]

    def _chunks(self, inputs: Tensor) -> list[Tensor]:
        """Near-equal pieces no longer than a training crop, where the encoder needs that."""
        if not self.encoder.is_bound_to_crop:
            return [inputs]
        frames = self.encoder.frames(len(inputs))
        crop_frames = self.encoder.frames(round(self.config.crop_seconds * SAMPLE_RATE) // HOP + 1)
        count = -(-frames // crop_frames)
        edges = [-(-frames * number // count) * self.encoder.stride for number in range(count + 1)]
        return [inputs[start:end] for start, end in pairwise(edges)]


def build_front_end(config: EncoderConfig) -> Callable[[Tensor], Tensor]:
    """What turns one waveform into the encoder's input."""
    if isinstance(config.network, WaveformConfig):
        return long_enough
    return FrontEnd(config.network.features)


def _fitted(states: Tensor, frames: int) -> Tensor:
    """Trim, or repeat the last frame."""
    if len(states) >= frames:
        return states[:frames]
    return torch.cat([states, states[-1:].expand(frames - len(states), -1, -1)])


def _checked_lengths(waveforms: Tensor, lengths: Tensor | None) -> list[int]:
    if waveforms.ndim != 2 or not waveforms.is_floating_point() or not waveforms.numel():
        raise InputError(
            f"the waveforms are {waveforms.dtype} of shape {tuple(waveforms.shape)}",
            remedy="Pass (batch, samples) floats in [-1, 1], mono, at 16 kHz.",
        )
    batch, samples = waveforms.shape
    if lengths is None:
        return [samples] * batch
    counts = lengths.flatten().tolist()
    if (
        lengths.is_floating_point()
        or len(counts) != batch
        or not 0 < min(counts) <= max(counts) <= samples
    ):
        raise InputError(
            f"the lengths {counts} do not describe waveforms of shape {(batch, samples)}",
            remedy="Pass each waveform's number of samples as an integer.",
        )
    return counts


def _path(path: PathLike) -> Path:
    return Path(path).expanduser()
