"""What every speech model offers its user: features of tensors, arrays and files."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.engine.export import OnnxGraph
from dalsegno.engine.randomness import seeded
from dalsegno.errors import InputError
from dalsegno.families.speech.models import extraction, probe
from dalsegno.families.speech.models.frames import FrameModel
from dalsegno.families.speech.models.probe.start import starting_model
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.streams import Audio
from dalsegno.nn.layer_drop import LayerDrop
from dalsegno.outputs import JobOptions

PathLike = str | os.PathLike[str]


class Features(NamedTuple):
    states: list[Tensor]
    """(batch, frames, width) for each layer, with zeros past each utterance's end."""
    lengths: Tensor
    """Each utterance's frames: its samples divided by `hop`, rounded up."""


class SpeechModel(FrameModel):
    """Turns 16 kHz speech into frames of features, at each of its layers.

    It is an ordinary module: put it in a network of your own and train it further.

    >>> encoder = dalsegno.load("facebook/wav2vec2-base-960h")
    >>> states, lengths = encoder(torch.randn(2, 16_000))
    >>> len(states), states[-1].shape
    (13, torch.Size([2, 50, 768]))
    """

    @property
    def backbone(self) -> "Backbone":
        """The model's own module that has the layers, with any adapters."""
        raise NotImplementedError

    def bare_encoder(self) -> "Backbone":
        """The part that another task can put its head on. Adapters are added into its weights."""
        return self.backbone

    def forward(
        self, waveforms: Tensor | Audio, lengths: Tensor | None = None, *, rate: int | None = None
    ) -> Features:
        """Encode (batch, samples). An utterance's states do not depend on the rest of the batch.

        A path, or an array with its `rate`, gives `features` as a batch of one.

        >>> states, lengths = encoder(waveforms, torch.tensor([16_000, 12_000]))
        >>> states, lengths = encoder("talk.flac")
        """
        if rate is not None or not isinstance(waveforms, Tensor):
            states = torch.from_numpy(self.features(waveforms, rate=rate)).to(self.device)
            return Features(list(states[:, None]), torch.tensor([states.shape[1]]).to(self.device))
        counts = checked_lengths(waveforms, lengths)
        encoded = self.encode([row[:count] for row, count in zip(waveforms, counts, strict=True)])
        missing = -(-waveforms.shape[1] // self.hop) - max(len(each) for each in encoded)
        padded = nn.functional.pad(
            pad_sequence(encoded, batch_first=True), (0, 0, 0, 0, 0, missing)
        )
        frames = torch.tensor([len(each) for each in encoded], device=waveforms.device)
        return Features(list(padded.unbind(2)), frames)

    def features(
        self, audio: Audio | Tensor, *, rate: int | None = None, layers: Sequence[int] | None = None
    ) -> np.ndarray:
        """(layers, frames, width) of a file, or of mono samples at `rate`, as `extract` writes.

        >>> encoder.features("talk.flac", layers=[-1])
        >>> encoder.features(samples, rate=44_100)
        """
        return extraction.features_of(self, audio, rate, layers)

    def extract(
        self,
        *audio: PathLike,
        out: PathLike,
        layers: Sequence[int] | None = None,
        overwrite: bool = False,
        skip_existing: bool = False,
        shard: str | None = None,
    ) -> dict[str, Any]:
        """Write a (layers, frames, width) `.npy` file under `out` for each recording.

        `audio` is files, or what `--data` takes. `layers` may count back from -1; all by default.

        >>> encoder.extract("recordings", out="features", layers=[6])["files"]
        """
        job = JobOptions(overwrite=overwrite, skip_existing=skip_existing, shard=shard)
        return extraction.extract(self, audio, as_path(out), layers, job)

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

        >>> encoder.probe(train="train.csv", test="test.csv", label="digit")["accuracy"]
        """
        lists = as_path(train), as_path(test)
        return probe.probe(self, partial(untrained, self), *lists, label, ctc=ctc, epochs=epochs)

    def usage(self) -> Sequence[str]:
        return ["speech", "extract", "MODEL", "AUDIO", "--out", "features"]

    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        """(batch, samples) -> (batch, layers, frames, width)"""

        def states(waveforms: Tensor) -> Tensor:
            stacked = torch.stack(self.run(waveforms).states, dim=1)
            samples = waveforms.shape[1]
            wanted = torch.arange((samples + self.hop - 1) // self.hop)
            return stacked[:, :, wanted.clamp(max=self.frames(samples) - 1)]

        def reference(waveforms: Tensor) -> Tensor:
            return torch.stack(self(waveforms).states, dim=1)

        return {"model": self.onnx_graph(states, "states", reference)}

    def onnx_graph(
        self,
        function: Callable[[Tensor], Tensor],
        output: str,
        reference: Callable[[Tensor], Tensor],
        **metadata: Any,
    ) -> OnnxGraph:
        def noise_after_silence(batch: int, length: int) -> list[Tensor]:
            return [0.1 * torch.randn(batch, length) * (torch.arange(length) > length // 4)]

        # Traced and checked past one window, so that the cutting into windows is in the graph.
        window = self.window_samples or SAMPLE_RATE
        return OnnxGraph(
            function=function,
            inputs={"waveforms": ("batch", "samples")},
            outputs=[output],
            example=noise_after_silence,
            lengths=(2 * window + 7_001, window + 9_777, 5_003),
            metadata={"sample_rate": self.sample_rate, "hop": self.hop, **metadata},
            reference=reference,
        )


class Backbone(SpeechModel):
    """An encoder with no task of its own, and what fine-tuning needs to know of it."""

    layer_drop = LayerDrop()
    """Transformers' networks honour it."""
    last_state: int | None = None
    """A teacher's: `run` may stop after this state."""
    convolution_gradient = 1.0
    """A factor on the gradient of the convolutions over samples."""

    @property
    def backbone(self) -> "Backbone":
        return self

    def layers(self) -> Sequence[nn.Module]:
        raise NotImplementedError

    def adaptable_layers(self) -> list[str]:
        """The names of the linear layers inside `layers`, which LoRA can adapt."""
        inside = (pair for layer in self.layers() for pair in layer.named_modules())
        linear = (name for name, module in inside if isinstance(module, nn.Linear))
        names = dict.fromkeys(name.rpartition(".")[2] for name in linear)
        return [name for name in names if name not in self.bypassed_layers()]

    def bypassed_layers(self) -> tuple[str, ...]:
        """Linear layers whose weights are read without calling them, so nothing can stand in."""
        return ()

    def convolutions(self) -> nn.Module | None:
        """The part that reads the samples or their spectrum, before the layers."""
        return None

    @classmethod
    def with_dropout(cls, config: Any, probability: float) -> Any:
        """The config with all of its dropouts at this probability."""
        raise NotImplementedError


def untrained(model: SpeechModel) -> tuple[SpeechModel, str]:
    """The model as its run began, and whence that came. Others' models get random weights."""
    if model.provenance is not None and not model.provenance.is_imported:
        start, origin = starting_model(model, model.provenance)
        return cast(SpeechModel, start).to(model.device).eval(), origin
    with seeded(0, "build"):
        encoder = model.bare_encoder()
        return type(encoder)(encoder.config).to(model.device), "random weights"


def checked_lengths(waveforms: Tensor, lengths: Tensor | None) -> list[int]:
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


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser()
