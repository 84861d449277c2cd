"""wav2vec 2.0, HuBERT and WavLM, which share one layout in transformers.

Their modules are called from here, and not through the library's `forward`: a Base model's group
norm would hear a batch's padding, and masks and LayerDrop must be ours to key.
"""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.errors import InputError
from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.frames import Encoded
from dalsegno.families.speech.networks.encoder import without_padding
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.networks.framing import Framing
from dalsegno.nn.hugging_face import HuggingFaceConfig, HuggingFaceModel
from dalsegno.nn.transformer import length_mask

logger = logging.getLogger(__name__)

CLASS_PREFIXES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}
_SHORT_INPUT = 1 << 18
_DROPOUTS = ("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout")


class Wav2Vec2Encoder(HuggingFaceModel, Backbone):
    """Its states are transformers' `hidden_states`.

    >>> dalsegno.load("microsoft/wavlm-base-plus").features("talk.flac")
    """

    config: HuggingFaceConfig
    companions = ("preprocessor_config.json",)

    def __init__(self, config: HuggingFaceConfig, network: Any = None) -> None:
        super().__init__(config, network)
        settings = self.network.config
        strides = list(settings.conv_stride)
        self.state_widths = [settings.hidden_size] * (settings.num_hidden_layers + 1)
        receptive_field = 1 + sum(
            (kernel - 1) * math.prod(strides[:depth])
            for depth, kernel in enumerate(settings.conv_kernel)
        )
        self.framing = Framing(math.prod(strides), receptive_field)
        self._standardizes = config.preprocessing.get("do_normalize", True)

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Any:
        bare = {**settings, "architectures": [f"{CLASS_PREFIXES[settings['model_type']]}Model"]}
        return cls.inside(HuggingFaceModel.from_transformers(folder, bare, name), name)

    @classmethod
    def inside(cls, held: HuggingFaceModel, name: str) -> "Wav2Vec2Encoder":
        """The encoder of a model that may have a head."""
        network, preprocessing = held.network.base_model, held.config.preprocessing
        remedy = "Name a model that takes 16 kHz samples, and has no adapter on its output."
        if (rate := preprocessing.get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
            raise InputError(f"it listens at {rate} Hz", path=name, remedy=remedy)
        if getattr(network.config, "add_adapter", False):
            raise InputError("its config.json sets add_adapter", path=name, remedy=remedy)
        if not preprocessing:
            logger.warning("%s has no preprocessor config, so clips are not standardised.", name)
        config = HuggingFaceConfig(
            architecture=type(network).__name__,
            settings=held.config.settings,
            files=preprocessor_file(**(preprocessing or {"do_normalize": False})),
        )
        return cls(config, network).eval()

    def run(
        self, waveforms: Tensor, lengths: Sequence[int] | None = None, masked: Tensor | None = None
    ) -> Encoded:
        valid = None
        if lengths is None:
            convolved = self._convolve(waveforms)
        else:
            rows = zip(waveforms, lengths, strict=True)
            alone = [self._convolve(row[None, :length])[0] for row, length in rows]
            convolved = pad_sequence(alone, batch_first=True)
            frames = [len(each) for each in alone]
            if min(frames) < max(frames):
                valid = length_mask(torch.tensor(frames, device=waveforms.device), max(frames))
        if convolved.requires_grad and self.convolution_gradient != 1:
            fixed = convolved.detach()
            convolved = fixed + (convolved - fixed) * self.convolution_gradient
        x = _first(self.network.feature_projection(convolved))
        if masked is not None:
            x = torch.where(masked[..., None], getattr(self.network, "masked_spec_embed", 0.0), x)
        return Encoded(*self._transform(without_padding(x, valid), valid), convolved)

    def layers(self) -> Sequence[nn.Module]:
        return list(self.network.encoder.layers)

    def convolutions(self) -> nn.Module:
        return self.network.feature_extractor

    @classmethod
    def with_dropout(cls, config: HuggingFaceConfig, probability: float) -> HuggingFaceConfig:
        return config.with_settings(**dict.fromkeys(_DROPOUTS, probability))

    def _convolve(self, waveforms: Tensor) -> Tensor:
        """Unpadded (batch, samples) -> (batch, frames, channels)"""
        if self._standardizes:
            centred = waveforms - waveforms.mean(-1, keepdim=True)
            waveforms = centred / (centred.square().mean(-1, keepdim=True) + 1e-7).sqrt()
        lacking = torch.sym_max(self.framing.receptive_field - waveforms.shape[1], 0)
        x = nn.functional.pad(waveforms, (0, lacking))[:, None]
        for layer in self.network.feature_extractor.conv_layers:
            x = _strided_convolution(layer.conv, x)
            norm = getattr(layer, "layer_norm", nn.Identity())
            x = layer.activation(norm(x.mT).mT if isinstance(norm, nn.LayerNorm) else norm(x))
        return x.transpose(1, 2)

    def _transform(self, x: Tensor, valid: Tensor | None) -> tuple[list[Tensor], Tensor]:
        encoder, settings = self.network.encoder, self.network.config
        x = x + encoder.pos_conv_embed(x)
        states = [encoder.dropout(x if settings.do_stable_layer_norm else encoder.layer_norm(x))]
        layers = self.layers()
        bias = None if valid is None else torch.where(valid, 0.0, -torch.inf)[:, None, None]
        arguments = {"attention_mask": bias}
        if settings.model_type == "wavlm":
            # Its first layer makes the position bias for the others, and so is never dropped.
            x, position_bias = layers[0](states[0], attention_mask=valid)[:2]
            arguments = {"attention_mask": valid, "position_bias": position_bias}
            states.append(x)
        for layer in layers[len(states) - 1 : self.last_state]:
            states.append(self.layer_drop(layer, states[-1], partial(_call, layer, arguments)))
        last = states[-1]
        return states, encoder.layer_norm(last) if settings.do_stable_layer_norm else last


def preprocessor_file(**settings: Any) -> dict[str, str]:
    """With no word of a processor, which would ask for a tokenizer or a language model."""
    settings.pop("processor_class", None)
    usual = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": SAMPLE_RATE}
    return {"preprocessor_config.json": json.dumps(usual | settings, indent=2)}


def _strided_convolution(convolution: nn.Conv1d, x: Tensor) -> Tensor:
    """On a CPU torch compiles a kernel for every new length, which short clips do not repay."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.numel() > _SHORT_INPUT:
        return convolution(x)
    windows = x.mT.unfold(1, convolution.kernel_size[0], convolution.stride[0]).flatten(2)
    return nn.functional.linear(windows, convolution.weight.flatten(1), convolution.bias).mT


def _call(layer: nn.Module, arguments: Mapping[str, Any], x: Tensor) -> Tensor:
    return _first(layer(x, **arguments))


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
