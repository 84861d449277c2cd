"""What the recipes that start from any encoder have in common."""

import logging
from collections.abc import Sequence
from typing import Any

from torch import nn

from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.families.speech.config.tuning import HubertConfig, LabelledConfig
from dalsegno.families.speech.data.masking import SpanMasks
from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.families.speech.models.headed import (
    AnyEncoderConfig,
    HeadedConfig,
    as_speech_model,
    encoder_class,
)
from dalsegno.families.speech.models.untrained import untrained_hubert
from dalsegno.nn.frozen import round_frozen_weights_once
from dalsegno.nn.layer_drop import LayerDrop

logger = logging.getLogger(__name__)

TuningConfig = LabelledConfig | HubertConfig


class Tuning(Recipe):
    """Facts hold the model's whole config, as `model`."""

    config: TuningConfig

    @property
    def backbone(self) -> Backbone:
        """The module that has the layers."""
        return as_speech_model(self.model).backbone

    @property
    def span_masks(self) -> SpanMasks:
        keys = self.config.encoder
        return SpanMasks(self.backbone.framing, keys.mask_share, keys.mask_span)

    def with_dropout(self, config: HeadedConfig) -> Any:
        """The model's config as this run's keys have it: with its dropout, and its adapters."""
        if isinstance(self.config, LabelledConfig) and _has_adapters(self.config, config.encoder):
            config = config.model_copy(update={"adapters": self.config.lora})
        if (dropout := self.config.encoder.dropout) is None:
            return config
        encoder = encoder_class(config.encoder).with_dropout(config.encoder, dropout)
        return config.model_copy(update={"encoder": encoder})

    def prepare_backbone(self) -> None:
        """Apply the `encoder` keys, once the model is built."""
        keys, backbone = self.config.encoder, self.backbone
        is_sharded = self.config.train.strategy == "fsdp"
        backbone.layer_drop = LayerDrop(keys.layer_drop, is_sharded)
        backbone.convolution_gradient = keys.convolution_gradient
        if not keys.convolution_gradient and (convolutions := backbone.convolutions()) is not None:
            convolutions.requires_grad_(False)
        if frozen := int(keys.frozen_share * len(backbone.layers())):
            self._freeze_through(backbone.layers()[frozen - 1])
        if not is_sharded:  # a rounded copy would be whole in every process
            round_frozen_weights_once(self.model)
        if isinstance(backbone, SpeechEncoder):
            backbone.head.requires_grad_(False)
        for name, parameter in backbone.named_parameters():
            if name.endswith("masked_spec_embed") and not keys.mask_share:
                parameter.requires_grad_(False)

    def _freeze_through(self, layer: nn.Module) -> None:
        *_, last = layer.parameters()
        for parameter in self.backbone.parameters():
            parameter.requires_grad_(False)
            if parameter is last:
                break

    def blocks(self) -> Sequence[nn.Module]:
        return self.backbone.layers()

    def unfreezing_order(self) -> Sequence[str]:
        """The head, each layer from the last down, and then all that lies before the layers."""
        layers = set(self.blocks())
        parts: list[str] = []
        for name, module in self.model.named_modules():
            is_whole = module in layers or not layers & set(module.modules())
            is_new = not parts or not name.startswith(f"{parts[-1]}.")
            if is_whole and is_new and any(each.requires_grad for each in module.parameters()):
                parts.append(name)
        return parts[::-1]


def _has_adapters(config: LabelledConfig, encoder: AnyEncoderConfig) -> bool:
    """With `all`, our own encoders train whole: they are small, and some have no linear layer."""
    is_ours = encoder_class(encoder) is SpeechEncoder
    return bool(config.lora.rank) and not (is_ours and config.lora.modules == "all")


def starting_encoder(origin: Model | None, config: TuningConfig) -> AnyEncoderConfig:
    if origin is not None:
        layout: Any = as_speech_model(origin).bare_encoder().config
        return layout
    if config.encoder.frozen_share or not config.encoder.convolution_gradient:
        logger.warning(
            "There are no starting weights, so the frozen part of the encoder stays random. Pass "
            "--from, or set encoder.convolution_gradient=0.1 and encoder.frozen_share=0."
        )
    return untrained_hubert(config.model)
