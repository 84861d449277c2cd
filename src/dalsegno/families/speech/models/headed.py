"""A head on any encoder: ours, or one from transformers."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from dalsegno.config.section import Section
from dalsegno.engine.contract.model import Model
from dalsegno.engine.load.loading import require_kind
from dalsegno.errors import InputError
from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.models import whisper_encoder
from dalsegno.families.speech.models.base import Backbone, SpeechModel
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.families.speech.models.frames import Encoded
from dalsegno.families.speech.models.wav2vec2 import CLASS_PREFIXES, Wav2Vec2Encoder
from dalsegno.nn.hugging_face import HuggingFaceConfig, HuggingFaceModel, without_initial_weights

AnyEncoderConfig = EncoderConfig | HuggingFaceConfig


class HeadedConfig(Section):
    encoder: AnyEncoderConfig


class HeadedModel(SpeechModel):
    """Its features are its encoder's."""

    config: HeadedConfig
    head: nn.Module

    def __init__(self, config: HeadedConfig, encoder: Backbone | None = None) -> None:
        super().__init__(config)
        self.encoder = encoder or encoder_class(config.encoder)(config.encoder)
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

    def bare_encoder(self) -> Backbone:
        return self.encoder

    def weights_from(self, origin: Model) -> Mapping[str, Tensor]:
        encoder = as_speech_model(origin).bare_encoder().state_dict(prefix="encoder.")
        head = self.head_weights_from(origin) if isinstance(origin, type(self)) else {}
        return {**encoder, **{f"head.{name}": each for name, each in head.items()}}

    def head_weights_from(self, origin: Self) -> Mapping[str, Tensor]:
        """What the head keeps of another of its kind. Equal shapes do not mean equal classes."""
        return {}

    def save_with_head(
        self,
        folder: Path,
        class_endings: Mapping[str, str],
        parts: Mapping[str, nn.Module | nn.Parameter],
        settings: Mapping[str, Any],
        files: Mapping[str, str],
    ) -> None:
        """Save the encoder inside the transformers class that has these `parts` for its head."""
        encoder = self.encoder
        kind = encoder.network.config.model_type if isinstance(encoder, HuggingFaceModel) else ""
        if kind not in class_endings or not isinstance(encoder, HuggingFaceModel):
            raise InputError(
                f"transformers has no class for this head on {kind or 'one of our encoders'}",
                remedy="Use --format onnx, which other tools open too.",
            )
        config = HuggingFaceConfig(
            architecture=CLASS_PREFIXES.get(kind, "Whisper") + class_endings[kind],
            settings=copy.deepcopy({**encoder.config.settings, **settings}),
            files={**encoder.config.files, **files},
        )
        whole = HuggingFaceModel.rebuild(config, {})
        place = "encoder" if kind == "whisper" else whole.network.base_model_prefix
        for name, part in {place: encoder.network, **parts}.items():
            setattr(whole.network, name, part)
        whole.save_pretrained(folder)


def encoder_class(config: AnyEncoderConfig) -> Any:
    if isinstance(config, EncoderConfig):
        return SpeechEncoder
    is_whisper = config.architecture == whisper_encoder.ARCHITECTURE
    return whisper_encoder.WhisperEncoder if is_whisper else Wav2Vec2Encoder


def as_speech_model(model: Model) -> SpeechModel:
    return require_kind(model, SpeechModel, "speech")


def with_shared_rows(own: Tensor, other: Tensor, rows: Mapping[int, int]) -> Tensor:
    """`own`, with each row `number` replaced by the other's `rows[number]`."""
    merged = own.detach().cpu().clone()
    merged[list(rows)] = other[list(rows.values())]
    return merged
