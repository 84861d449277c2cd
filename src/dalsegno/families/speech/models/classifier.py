"""One label for each clip, from any encoder."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.engine.export import OnnxGraph
from dalsegno.families.speech.models.base import (
    Backbone,
    checked_lengths,
)
from dalsegno.families.speech.models.extraction import evaluating, samples_of
from dalsegno.families.speech.models.headed import HeadedConfig, HeadedModel, with_shared_rows
from dalsegno.families.speech.models.pretrained_encoder import PretrainedEncoder
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.streams import Audio, windows
from dalsegno.nn.framing import Encoded
from dalsegno.nn.transformer import length_mask
from dalsegno.pretrained.holder import public_provenance


class ClassifierConfig(HeadedConfig):
    classes: list[str]
    width: int
    mixes_layers: bool


class ClassifierHead(nn.Module):
    """As transformers lays it out: a mix of layers, a projection, a mean over time, the classes."""

    def __init__(self, config: ClassifierConfig, state_widths: Sequence[int]) -> None:
        super().__init__()
        even = torch.full([len(state_widths)], 1 / len(state_widths))
        self.layer_weights = nn.Parameter(even) if config.mixes_layers else None
        self.projector = nn.Linear(state_widths[-1], config.width)
        self.classifier = nn.Linear(config.width, len(config.classes))

    def forward(self, encoded: Encoded, shares: Tensor | None) -> Tensor:
        """`shares` is each frame's part in the mean: (batch, frames), or None for equal parts."""

        def mean(state: Tensor) -> Tensor:
            return state.mean(1) if shares is None else (state * shares[..., None]).sum(1)

        if self.layer_weights is None:
            pooled = mean(encoded.output)
        else:
            means = torch.stack([mean(state) for state in encoded.states], dim=-1)
            pooled = (means * self.layer_weights.softmax(0)).sum(-1)
        return self.classifier(self.projector(pooled))


class Classifier(HeadedModel):
    """Gives a clip one of its `classes`.

    >>> classifier = dalsegno.load("runs/commands")
    >>> classifier.classes
    ['no', 'yes']
    """

    config: ClassifierConfig
    head: ClassifierHead

    longest_clip = 30 * SAMPLE_RATE
    """A longer recording is heard in pieces, whose logits are averaged by their lengths."""

    def __init__(self, config: ClassifierConfig, encoder: Backbone | None = None) -> None:
        super().__init__(config, encoder)
        self.classes = config.classes
        self.head = ClassifierHead(config, self.state_widths)

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Self:
        architecture = settings["architectures"][0]
        encoder, network = PretrainedEncoder.read_inside(architecture, folder, settings, name)
        config = ClassifierConfig(
            encoder=encoder.config,
            classes=[str(label) for _, label in sorted(network.config.id2label.items())],
            width=network.config.classifier_proj_size,
            mixes_layers=network.config.use_weighted_layer_sum,
        )
        model = cls(config, encoder)
        weights = network.state_dict()
        model.head.load_state_dict({key: weights[key] for key in model.head.state_dict()})
        model.provenance = public_provenance(model, "speech/classify", name)
        return model.eval()

    def logits(self, waveforms: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, samples) -> (batch, classes)

        >>> classifier.logits(waveforms, lengths).argmax(-1)
        """
        return self.score(waveforms, checked_lengths(waveforms, lengths))

    def score(
        self, waveforms: Tensor, lengths: Sequence[int], masked: Tensor | None = None
    ) -> Tensor:
        """`logits` as training calls it: with masks, and with lengths that need no check."""
        encoded = self.run(waveforms, lengths, masked)
        if self.fills_windows and (window := self.window_samples):
            # transformers' classifier averages the frames of the padding too.
            lengths = [-(-length // window) * window for length in lengths]
        frames = torch.tensor([self.frames(length) for length in lengths], device=waveforms.device)
        return self.head(encoded, length_mask(frames, encoded.output.shape[1]) / frames[:, None])

    def score_stream(self, blocks: Iterable[np.ndarray]) -> Tensor:
        """(classes,) logits for consecutive blocks of 16 kHz samples."""
        total, samples = torch.zeros(len(self.classes), device=self.device), 0
        for window in windows(blocks, self.longest_clip):
            clip = torch.from_numpy(window.values).to(self.device)
            total += len(clip) * self.score(clip[None], [len(clip)])[0]
            samples += len(clip)
        return total / samples

    def classify(self, audio: Audio | Tensor, *, rate: int | None = None) -> dict[str, float]:
        """Each class's probability, the likeliest first, for a file or mono samples at `rate`.

        >>> classifier.classify("clip.flac")
        {'yes': 0.97, 'no': 0.03}
        """
        with evaluating(self), torch.no_grad():
            probabilities = self.score_stream(samples_of(audio, rate)).softmax(0).tolist()
        return dict(sorted(zip(self.classes, probabilities, strict=True), key=lambda x: -x[1]))

    def usage(self) -> Sequence[str]:
        return ["speech", "classify", "MODEL", "AUDIO", "--out", "labels.csv"]

    def head_weights_from(self, origin: Self) -> Mapping[str, Tensor]:
        """All but the rows of classes that are new."""
        if origin.config.width != self.config.width:
            return {}
        numbers = {label: number for number, label in enumerate(origin.classes)}
        rows = {own: numbers[label] for own, label in enumerate(self.classes) if label in numbers}
        weights = origin.head.state_dict()
        for name, own in self.head.classifier.state_dict(prefix="classifier.").items():
            weights[name] = with_shared_rows(own, weights[name], rows)
        return weights

    def save_pretrained(self, folder: Path) -> None:
        settings = {
            "id2label": dict(enumerate(self.classes)),
            "label2id": {label: number for number, label in enumerate(self.classes)},
            "num_labels": len(self.classes),
            "classifier_proj_size": self.config.width,
            "use_weighted_layer_sum": self.config.mixes_layers,
        }
        self.save_with_head(folder, "classifier", self.head.state_dict(), settings, {})

    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        def logits(waveforms: Tensor) -> Tensor:
            return self.head(self.run(waveforms), None)

        classes = json.dumps(self.classes, ensure_ascii=False)
        return {"model": self.onnx_graph(logits, "logits", self.logits, classes=classes)}
