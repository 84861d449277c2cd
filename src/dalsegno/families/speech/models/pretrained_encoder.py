"""Any speech encoder of transformers, as a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor, nn

from dalsegno.families.speech.models.base import Backbone
from dalsegno.nn.framing import Encoded
from dalsegno.pretrained.holder import HuggingFaceModel
from dalsegno.pretrained.library import reading
from dalsegno.pretrained.networks import INCOMPLETE, HuggingFaceConfig
from dalsegno.pretrained.speech import base


class PretrainedEncoder(HuggingFaceModel, Backbone):
    """Its states are transformers' `hidden_states`.

    >>> dalsegno.load("microsoft/wavlm-base-plus").features("talk.flac")
    """

    config: HuggingFaceConfig
    sidecars: ClassVar[tuple[str, ...]] = ("preprocessor_config.json",)

    def __init__(self, config: HuggingFaceConfig, network: Any = None) -> None:
        super().__init__(config, network)
        architecture = base.architecture_class(type(self.stack).__name__)
        self.architecture = architecture(self.stack, config.preprocessing)
        self.front_end = self.architecture.front_end
        self.framing = self.architecture.framing
        self.state_widths = self.architecture.state_widths
        self.window_samples = self.architecture.window_samples
        self.fills_windows = self.window_samples is not None

    @property
    def stack(self) -> Any:
        """The encoder's modules."""
        return self.network

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Any:
        return PretrainedEncoder.read_inside(None, folder, settings, name)[0]

    @staticmethod
    def read_inside(
        architecture: str | None, folder: Path, settings: Mapping[str, Any], name: str
    ) -> tuple["PretrainedEncoder", Any]:
        """A checkpoint's encoder, and the network of this class that has it and a head."""
        config, encoder, whole = base.read_encoder(folder, settings, name, inside=architecture)
        with reading(name, INCOMPLETE):
            return PretrainedEncoder(config, encoder).eval(), whole

    def run(
        self, waveforms: Tensor, lengths: Sequence[int] | None = None, masked: Tensor | None = None
    ) -> Encoded:
        options = base.PassOptions(self.layer_drop, self.convolution_gradient, self.last_state)
        return self.architecture.run(waveforms, lengths, masked, options)

    def layers(self) -> Sequence[nn.Module]:
        return self.architecture.layers()

    def convolutions(self) -> nn.Module:
        return self.architecture.convolutions()

    def bypassed_layers(self) -> tuple[str, ...]:
        return self.architecture.bypassed_layers()

    @classmethod
    def with_dropout(cls, config: Any, probability: float) -> Any:
        dropouts = base.architecture_class(config.architecture).dropouts
        return config.with_settings(**dict.fromkeys(dropouts, probability))
