"""A head on any encoder: ours, or one from transformers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from torch import Tensor, nn

from dalsegno.config.networks import LoraConfig
from dalsegno.config.section import Section
from dalsegno.engine.contract.model import Model
from dalsegno.engine.load.loading import require_kind
from dalsegno.errors import InputError
from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.models.base import Backbone, SpeechModel
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.families.speech.models.pretrained_encoder import PretrainedEncoder
from dalsegno.nn.framing import Encoded
from dalsegno.pretrained import lora
from dalsegno.pretrained.holder import HuggingFaceModel
from dalsegno.pretrained.library import without_initial_weights
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.pretrained.speech.base import encoder_name, kind_of

AnyEncoderConfig = EncoderConfig | HuggingFaceConfig

_USE_ONNX = "Use --format onnx, which other tools open too."


class HeadedConfig(Section):
    encoder: AnyEncoderConfig
    adapters: LoraConfig | None = None


class HeadedModel(SpeechModel):
    """Its features are its encoder's."""

    config: HeadedConfig
    head: nn.Module

    def __init__(self, config: HeadedConfig, encoder: Backbone | None = None) -> None:
        super().__init__(config)
        self.encoder = encoder or encoder_class(config.encoder)(config.encoder)
        if config.adapters is not None:
            lora.add_adapters(self.encoder, config.adapters, self.encoder.adaptable_layers())
        self.framing, self.state_widths = self.encoder.framing, self.encoder.state_widths
        self.feature_width = self.encoder.feature_width
        self.window_samples = self.encoder.window_samples
        self.fills_windows = self.encoder.fills_windows

    @classmethod
    def rebuild(cls, config: Any, files: Mapping[str, bytes]) -> Self:
        if isinstance(config.encoder, EncoderConfig):
            return cls(config)
        with without_initial_weights():
            return cls(config)

    def run(
        self, waveforms: Tensor, lengths: Sequence[int] | None = None, masked: Tensor | None = None
    ) -> Encoded:
        return self.encoder.run(waveforms, lengths, masked)

    def encode(self, utterances: Sequence[Tensor]) -> list[Tensor]:
        return self.encoder.encode(utterances)

    @property
    def backbone(self) -> Backbone:
        return self.encoder

    def bare_encoder(self) -> Backbone:
        return self.encoder if self.config.adapters is None else lora.merged(self.encoder)

    def weights_from(self, origin: Model) -> Mapping[str, Tensor]:
        encoder = as_speech_model(origin).bare_encoder().state_dict(prefix="encoder.")
        if self.config.adapters is not None:
            encoder = lora.under_adapters(encoder, self)
        head = self.head_weights_from(origin) if isinstance(origin, type(self)) else {}
        return {**encoder, **{f"head.{name}": each for name, each in head.items()}}

    def head_weights_from(self, origin: Self) -> Mapping[str, Tensor]:
        """What the head keeps of another of its kind. Equal shapes do not mean equal classes."""
        return {}

    def exported_encoder(self) -> PretrainedEncoder:
        """The bare encoder, which must be one of transformers'."""
        encoder = self.bare_encoder()
        if not isinstance(encoder, PretrainedEncoder):
            raise InputError("transformers has no class for one of our encoders", remedy=_USE_ONNX)
        return encoder

    def save_with_head(
        self,
        folder: Path,
        head: Literal["ctc", "classifier"],
        weights: Mapping[str, Tensor],
        settings: Mapping[str, Any],
        files: Mapping[str, str],
    ) -> None:
        """Save the encoder inside transformers' class for this head, with the head's `weights`."""
        encoder = self.exported_encoder()
        own = encoder.config
        if (architecture := getattr(kind_of(own.architecture), head)) is None:
            cause = f"transformers has no class for this head on {own.architecture}"
            raise InputError(cause, remedy=_USE_ONNX)
        config = HuggingFaceConfig(
            architecture=architecture,
            settings={**encoder.architecture.settings_with_head(own.settings), **settings},
            files={**own.files, **files},
        )
        whole = HuggingFaceModel.rebuild(config, {})
        whole.network.set_submodule(encoder_name(whole.network, own), encoder.network)
        for name, tensor in weights.items():
            parameter = whole.network.get_parameter(name).detach()
            parameter.copy_(tensor.view_as(parameter))
        whole.save_pretrained(folder)


def encoder_class(config: AnyEncoderConfig) -> Any:
    return SpeechEncoder if isinstance(config, EncoderConfig) else PretrainedEncoder


def as_speech_model(model: Model) -> SpeechModel:
    return require_kind(model, SpeechModel, "speech")


def with_shared_rows(own: Tensor, other: Tensor, rows: Mapping[int, int]) -> Tensor:
    """`own`, with each row `number` replaced by the other's `rows[number]`."""
    merged = own.detach().cpu().clone()
    merged[list(rows)] = other[list(rows.values())]
    return merged
