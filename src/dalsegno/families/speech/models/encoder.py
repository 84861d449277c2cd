"""An encoder of our own, pre-trained here or imported from s3prl."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.families.speech.config.networks import EncoderConfig, WaveformConfig
from dalsegno.families.speech.models.base import Backbone
from dalsegno.families.speech.models.frames import fitted
from dalsegno.families.speech.networks import build_networks
from dalsegno.families.speech.networks.encoder import pad_inputs, without_padding
from dalsegno.families.speech.networks.features import HOP, SAMPLE_RATE, FrontEnd, long_enough
from dalsegno.families.speech.networks.waveform import Waveform
from dalsegno.nn.framing import Encoded, Framing


class SpeechEncoder(Backbone):
    """`head` is what pre-training predicted with.

    >>> dalsegno.load("runs/tera").features("talk.flac")
    """

    config: EncoderConfig

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        network = config.network
        self.front_end = build_front_end(config)
        self.encoder, self.head = build_networks(config)
        self.feature_width = None if isinstance(network, WaveformConfig) else network.features.width
        self.framing = Framing(self.encoder.stride * (HOP if self.feature_width else 1))
        # A student's predictions of its teacher are features too, if they can join the others.
        self._heads_are_states = not self.feature_width and config.target_width == network.width
        extra_states = config.target_count if self._heads_are_states else 0
        self.state_widths = [network.width] * (self.encoder.state_count + extra_states)
        crop = round(config.crop_seconds * SAMPLE_RATE)
        self._crop_frames = self.encoder.frames(crop // HOP + 1)
        self.window_samples = crop if self.encoder.is_bound_to_crop else None

    def run(
        self, waveforms: Tensor, lengths: Sequence[int] | None = None, masked: Tensor | None = None
    ) -> Encoded:
        if lengths is None and masked is None:
            stacked = self._encode_unpadded(waveforms)
        else:
            counts = lengths or [waveforms.shape[1]] * len(waveforms)
            utterances = [row[:count] for row, count in zip(waveforms, counts, strict=True)]
            stacked = pad_sequence(self._encode(utterances, masked), batch_first=True)
        states = list(stacked.unbind(2))
        return Encoded(states, states[self.encoder.state_count - 1])

    def encode(self, utterances: Sequence[Tensor]) -> list[Tensor]:
        """(frames, layers, width) for each of a list of (samples,) or (frames, features)."""
        return self._encode(utterances, None)

    def layers(self) -> Sequence[nn.Module]:
        return list(self.encoder.layers)

    def convolutions(self) -> nn.Module | None:
        return self.encoder.convolutions if isinstance(self.encoder, Waveform) else None

    @classmethod
    def with_dropout(cls, config: EncoderConfig, probability: float) -> EncoderConfig:
        keys = [key for key in type(config.network).model_fields if key.endswith("dropout")]
        network = config.network.model_copy(update=dict.fromkeys(keys, probability))
        return config.model_copy(update={"network": network})

    def _encode(self, utterances: Sequence[Tensor], masked: Tensor | None) -> list[Tensor]:
        whole = [self.front_end(each) if each.ndim == 1 else each for each in utterances]
        if masked is not None:
            whole = [self._hidden(each, row) for each, row in zip(whole, masked, strict=True)]
        chunks = [self._chunks(each) for each in whole]
        inputs = [chunk for own_chunks in chunks for chunk in own_chunks]
        rows = iter(self._states(*pad_inputs(inputs)))
        encoded = []
        for utterance, own_chunks in zip(utterances, chunks, strict=True):
            pieces = [next(rows)[: self.encoder.frames(len(chunk))] for chunk in own_chunks]
            samples = len(utterance) * (1 if utterance.ndim == 1 else HOP)
            encoded.append(fitted(torch.cat(pieces), self.frames(samples)))
        return encoded

    def _states(self, inputs: Tensor, valid: Tensor | None) -> Tensor:
        """(batch, frames, layers, width)"""
        states = self.encoder(inputs, valid)
        if self._heads_are_states:
            states += self.head(states[-1])
        return torch.stack(states, dim=2)

    def _hidden(self, inputs: Tensor, masked: Tensor) -> Tensor:
        """One utterance's samples or features, with zeros in the masked frames."""
        frames = torch.arange(len(inputs), device=inputs.device) // self.encoder.stride
        hidden = masked[frames.clamp(max=len(masked) - 1)]
        return inputs.masked_fill(hidden if inputs.ndim == 1 else hidden[:, None], 0)

    def _chunks(self, inputs: Tensor) -> list[Tensor]:
        """Near-equal pieces no longer than a training crop, where the encoder needs that."""
        if not self.encoder.is_bound_to_crop:
            return [inputs]
        frames = self.encoder.frames(len(inputs))
        count = -(-frames // self._crop_frames)
        edges = [-(-frames * number // count) * self.encoder.stride for number in range(count + 1)]
        return [inputs[start:end] for start, end in pairwise(edges)]

    def _encode_unpadded(self, waveforms: Tensor) -> Tensor:
        """`_encode` for waveforms of one length, with no branch on a size, so that it traces."""
        inputs, device = self.front_end(waveforms), waveforms.device
        wanted = torch.arange(self.frames(waveforms.shape[1]), device=device)
        if not self.encoder.is_bound_to_crop:
            states = self._states(inputs, None)
            return states[:, wanted.clamp(max=states.shape[1] - 1)]
        (batch, steps, _), stride = inputs.shape, self.encoder.stride
        frames = (steps + stride - 1) // stride
        count = (frames + self._crop_frames - 1) // self._crop_frames
        edges = (frames * torch.arange(count + 1, device=device) + count - 1) // count
        longest = torch.sym_min(frames, self._crop_frames) * stride
        places = edges[:-1, None] * stride + torch.arange(longest, device=device)  # (count, steps)
        valid = (places < edges[1:, None] * stride) & (places < steps)
        valid = valid.repeat(batch, 1)
        chunks = inputs[:, places.clamp(max=steps - 1)].flatten(0, 1)
        states = self._states(without_padding(chunks, valid), valid).unflatten(0, (batch, count))
        wanted = wanted.clamp(max=frames - 1)
        chunk_of = wanted * count // frames
        return states[:, chunk_of, wanted - edges[chunk_of]]


def build_front_end(config: EncoderConfig) -> Callable[[Tensor], Tensor]:
    """What turns one waveform into the encoder's input."""
    if isinstance(config.network, WaveformConfig):
        return long_enough
    return FrontEnd(config.network.features)
