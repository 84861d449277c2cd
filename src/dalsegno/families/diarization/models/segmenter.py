"""The model that labels frames: PyanNet, SSeRiouSS and their cheap relative."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from dalsegno.config import Section
from dalsegno.engine import Model
from dalsegno.engine.export import OnnxGraph
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.recipes import ChunkSeconds, SegmenterNetwork
from dalsegno.families.diarization.models.windows import (
    AudioInput,
    Windows,
    at_our_rate,
    waveform_graph,
)
from dalsegno.families.diarization.networks import encoders
from dalsegno.families.diarization.networks.powerset import Powerset
from dalsegno.families.diarization.networks.recurrent import RecurrentLayer
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Turn


class Outputs(Section):
    target: Literal["speech", "overlap", "classes", "speakers"]
    """What the columns mean. Speakers have no fixed order."""
    labels: list[str]
    """A name for each column."""
    speakers_per_frame: PositiveInt | None = None
    """Set for a powerset classifier."""


class SegmenterConfig(Section):
    network: SegmenterNetwork
    outputs: Outputs
    chunk_seconds: ChunkSeconds
    """The length that it was trained on."""
    ssl_layout: dict[str, Any] | None = None
    """The shape of a self-supervised encoder."""


class Segmenter(Model):
    config: SegmenterConfig

    def __init__(self, config: SegmenterConfig) -> None:
        super().__init__(config)
        network, outputs = config.network, config.outputs
        self.encoder = _build_encoder(config)
        self.lstm = nn.Sequential(RecurrentLayer(self.encoder.width, network.width, 0.0))
        width = 2 * network.width
        for _ in range(network.layers - 1):
            self.lstm.append(RecurrentLayer(width, network.width, network.dropout))
        self.linear = nn.Sequential()
        for _ in range(network.linear_layers):
            self.linear.extend([nn.Linear(width, network.linear_width), nn.LeakyReLU()])
            width = network.linear_width
        columns, per_frame = len(outputs.labels), outputs.speakers_per_frame
        self.powerset = None if per_frame is None else Powerset(columns, per_frame)
        self.classifier = nn.Linear(width, self.powerset.classes if self.powerset else columns)
        self.windows = Windows(round(config.chunk_seconds * RATE), self.encoder.frames)

    def forward(self, waveforms: Tensor) -> Tensor:
        """(batch, samples) -> logits (batch, frames, classes)"""
        return self.classifier(self.linear(self.lstm(self.encoder(waveforms).mT))).float()

    def activity(self, logits: Tensor) -> Tensor:
        """(batch, frames, labels) in [0, 1]. A powerset's is 0 or 1."""
        return self.powerset.decode(logits) if self.powerset else logits.sigmoid()

    @torch.no_grad()
    def detect(
        self,
        audio: AudioInput,
        *,
        onset: float = 0.5,
        offset: float | None = None,
        min_gap_seconds: float = 0.0,
        min_turn_seconds: float = 0.0,
        rate: int = RATE,
    ) -> list[Turn]:
        """Where each class sounds. A model of speakers gives `speech`, where anyone speaks.

        A turn starts above `onset` and lasts while the score stays above `offset`. Shorter gaps
        than `min_gap_seconds` are filled, then shorter turns than `min_turn_seconds` are dropped.
        """
        offset = onset if offset is None else offset
        if not 0 <= offset <= onset <= 1:
            raise InputError(
                f"the onset is {onset} and the offset {offset}",
                remedy="Choose both between 0 and 1, with the offset at most the onset.",
            )
        is_speakers = self.config.outputs.target == "speakers"
        pieces, seconds = [], 0.0
        for batch, samples in self.windows.batches(at_our_rate(audio, rate)):
            activity = self.activity(self(torch.from_numpy(batch).to(self.device)))
            pieces.append((activity.amax(-1, keepdim=True) if is_speakers else activity).cpu())
            seconds = samples / RATE
        values = torch.cat(pieces).numpy()
        taper = np.broadcast_to(np.hamming(values.shape[1])[:, None], values.shape)
        scores = self.windows.add_up(values * taper) / self.windows.add_up(taper)

        found = {}
        labels = ["speech"] if is_speakers else self.config.outputs.labels
        for label, column in zip(labels, scores.T, strict=True):
            times = self.windows.frames.spans(hysteresis(column, onset, offset), seconds)
            filled = spans.union(times, bridge=min_gap_seconds)
            found[label] = [span for span in filled if span[1] - span[0] >= min_turn_seconds]
        return spans.as_turns(found)

    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        """`activity` is each label's probability, so that a powerset needs no decoding."""

        def label(waveforms: Tensor) -> tuple[Tensor, Tensor]:
            logits = self(waveforms)
            if self.powerset is None:
                return logits, logits.sigmoid()
            return logits, logits.softmax(-1) @ self.powerset.members

        graph = waveform_graph(
            label,
            "logits",
            "activity",
            labels=json.dumps(self.config.outputs.labels),
            window_samples=self.windows.length,
            frame_step_samples=self.windows.frames.step,
            frame_field_samples=self.windows.frames.field,
        )
        return {"model": graph}

    def usage(self) -> Sequence[str]:
        embedding = ["--embedding", "EMBEDDING"] if self.config.outputs.target == "speakers" else []
        return ["diarization", "run", "MODEL", "AUDIO", *embedding, "--out", "turns"]


def hysteresis(scores: np.ndarray, onset: float, offset: float) -> np.ndarray:
    active = np.zeros(len(scores), bool)
    for first, end in spans.runs(scores > offset):
        above = np.flatnonzero(scores[first:end] > onset)
        if len(above):
            active[first + above[0] : end] = True
    return active


def _build_encoder(config: SegmenterConfig) -> encoders.Encoder:
    network = config.network
    if network.encoder == "ssl":
        layout = config.ssl_layout or {}
        return encoders.SelfSupervised(layout, mixes_layers=network.ssl_layer is None)
    if network.encoder == "log_mel":
        return encoders.ConvolvedLogMel(network.encoder_width)
    return encoders.SincNet()
