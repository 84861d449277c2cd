"""Whisper's encoder. It hears 30 s at a time: shorter audio is padded, and longer audio cut up."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.frames import Encoded
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.families.speech.networks.framing import Framing
from dalsegno.nn.hugging_face import HuggingFaceConfig, HuggingFaceModel, import_transformers
from dalsegno.nn.transformer import length_mask
from dalsegno.nn.whisper_features import WhisperLogMel

ARCHITECTURE = "WhisperEncoder"
_DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")


class WhisperEncoder(HuggingFaceModel, Backbone):
    """Its states are transformers' `hidden_states`. `run` keeps the frames of the padding.

    >>> dalsegno.load("openai/whisper-tiny").bare_encoder().features("talk.flac")
    """

    config: HuggingFaceConfig
    companions: ClassVar[tuple[str, ...]] = ("preprocessor_config.json",)
    framing = Framing(2 * WhisperLogMel.HOP)
    fills_windows = True
    window_samples: int

    def __init__(self, config: HuggingFaceConfig, network: Any = None) -> None:
        super().__init__(config, network)
        settings = self.network.config
        self.log_mel = WhisperLogMel(settings.num_mel_bins, settings.max_source_positions)
        self.window_samples = self.log_mel.window_samples
        self.state_widths = [settings.d_model] * (settings.encoder_layers + 1)
        self.stack.embed_positions.requires_grad_(False)  # sinusoids

    @property
    def stack(self) -> Any:
        """The encoder's modules."""
        return self.network

    @classmethod
    def network_class(cls, architecture: str) -> Any:
        if architecture == ARCHITECTURE:
            return import_transformers().models.whisper.modeling_whisper.WhisperEncoder
        return super().network_class(architecture)

    @classmethod
    def around(cls, network: Any, settings: Mapping[str, Any]) -> "WhisperEncoder":
        """Hold the encoder of a larger model."""
        files = preprocessor_file(network.config.num_mel_bins, network.config.max_source_positions)
        config = HuggingFaceConfig(architecture=ARCHITECTURE, settings=dict(settings), files=files)
        return WhisperEncoder(config, network).eval()

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Any:
        if cls is not WhisperEncoder or settings.get("architectures") == [ARCHITECTURE]:
            return super().from_transformers(folder, settings, name)
        whole = {**settings, "architectures": ["WhisperModel"]}
        held = HuggingFaceModel.from_transformers(folder, whole, name)
        return cls.around(held.network.encoder, held.config.settings)

    def run(
        self, waveforms: Tensor, lengths: Sequence[int] | None = None, masked: Tensor | None = None
    ) -> Encoded:
        batch, samples = waveforms.shape
        if lengths is not None:
            counts = torch.tensor(lengths, device=waveforms.device)
            waveforms = waveforms * length_mask(counts, samples)
        windows = (samples + self.window_samples - 1) // self.window_samples
        padded = nn.functional.pad(waveforms, (0, windows * self.window_samples - samples))
        log_mel = self.log_mel(padded.reshape(batch * windows, self.window_samples))
        positions = log_mel.shape[1] // 2
        if masked is not None:
            masked = nn.functional.pad(masked, (0, windows * positions - masked.shape[1]))
            hidden = masked.reshape(-1, positions, 1).expand(-1, -1, 2).flatten(1)
            log_mel = log_mel.masked_fill(hidden[..., None], 0)
        states = [
            state.reshape(batch, windows * positions, -1) for state in self._transform(log_mel)
        ]
        return Encoded(states, states[-1])

    def layers(self) -> Sequence[nn.Module]:
        return list(self.stack.layers)

    def convolutions(self) -> nn.Module:
        return nn.ModuleList([self.stack.conv1, self.stack.conv2])

    @classmethod
    def with_dropout(cls, config: Any, probability: float) -> Any:
        return config.with_settings(**dict.fromkeys(_DROPOUTS, probability))

    def _transform(self, log_mel: Tensor) -> list[Tensor]:
        stack, gelu = self.stack, nn.functional.gelu
        x = gelu(stack.conv2(gelu(stack.conv1(log_mel.transpose(1, 2))))).transpose(1, 2)
        x = nn.functional.dropout(x + stack.embed_positions.weight, stack.dropout, stack.training)
        states = [x.contiguous()]
        for layer in stack.layers:
            states.append(self.layer_drop(layer, states[-1], partial(_call, layer)))
        return [*states[:-1], stack.layer_norm(states[-1])]


def preprocessor_file(bands: int, positions: int) -> dict[str, str]:
    settings = {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "feature_size": bands,
        "chunk_length": positions * WhisperEncoder.framing.hop // SAMPLE_RATE,
    }
    return {"preprocessor_config.json": json.dumps(settings, indent=2)}


def _call(layer: nn.Module, x: Tensor) -> Tensor:
    output = layer(x, None)
    return output[0] if isinstance(output, tuple) else output
