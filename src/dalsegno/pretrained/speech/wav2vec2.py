"""wav2vec 2.0, HuBERT and WavLM, which share one layout in transformers."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.nn.framing import Encoded, Framing
from dalsegno.nn.transformer import length_mask
from dalsegno.pretrained.speech import base
from dalsegno.pretrained.speech.base import Architecture, PassOptions

_SHORT_INPUT = 1 << 18


class Wav2Vec2(Architecture):
    dropouts = ("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout")

    def __init__(self, network: Any, preprocessing: Mapping[str, Any]) -> None:
        super().__init__(network, preprocessing)
        strides = list(network.config.conv_stride)
        receptive_field = 1 + sum(
            (kernel - 1) * math.prod(strides[:depth])
            for depth, kernel in enumerate(network.config.conv_kernel)
        )
        self.framing = Framing(math.prod(strides), receptive_field)
        self._standardizes = preprocessing.get("do_normalize", True)

    @classmethod
    def preprocessing(cls, settings: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
        usual = {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}
        return {**usual, "sampling_rate": base.SAMPLE_RATE, **(stated or {"do_normalize": False})}

    def run(
        self,
        waveforms: Tensor,
        lengths: Sequence[int] | None,
        masked: Tensor | None,
        options: PassOptions,
    ) -> Encoded:
        valid = None
        if lengths is None:
            convolved = self._convolve(waveforms)
        else:  # one at a time, as a Base model's group norm would count the padding
            rows = zip(waveforms, lengths, strict=True)
            alone = [self._convolve(row[None, :length])[0] for row, length in rows]
            convolved = pad_sequence(alone, batch_first=True)
            frames = [len(each) for each in alone]
            if min(frames) < max(frames):
                valid = length_mask(torch.tensor(frames, device=waveforms.device), max(frames))
        convolved = base.scale_gradient(convolved, options.convolution_gradient)
        x = base.first(self.network.feature_projection(convolved))
        if masked is not None:
            x = torch.where(masked[..., None], getattr(self.network, "masked_spec_embed", 0.0), x)
        x = x if valid is None else x * valid[..., None]
        return Encoded(*self._transform(x, valid, options), convolved)

    def layers(self) -> Sequence[nn.Module]:
        return list(self.network.encoder.layers)

    def convolutions(self) -> nn.Module:
        return self.network.feature_extractor

    def bypassed_layers(self) -> tuple[str, ...]:
        is_wavlm = self.network.config.model_type == "wavlm"
        return ("q_proj", "k_proj", "v_proj", "out_proj") if is_wavlm else ()

    def drop_closing_norm(self) -> None:
        if self.network.config.do_stable_layer_norm:
            self.network.encoder.layer_norm = nn.Identity()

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

    def _transform(
        self, x: Tensor, valid: Tensor | None, options: PassOptions
    ) -> tuple[list[Tensor], Tensor]:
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
        for layer in layers[len(states) - 1 : options.last_state]:
            call = partial(base.call_layer, layer, arguments)
            states.append(options.layer_drop(layer, states[-1], call))
        last = states[-1]
        return states, encoder.layer_norm(last) if settings.do_stable_layer_norm else last


def _strided_convolution(convolution: nn.Conv1d, x: Tensor) -> Tensor:
    """On a CPU torch compiles a kernel for every new length, which short clips do not repay."""
    if torch.compiler.is_compiling() or not x.is_cpu or x.numel() > _SHORT_INPUT:
        return convolution(x)
    windows = x.mT.unfold(1, convolution.kernel_size[0], convolution.stride[0]).flatten(2)
    return nn.functional.linear(windows, convolution.weight.flatten(1), convolution.bias).mT
