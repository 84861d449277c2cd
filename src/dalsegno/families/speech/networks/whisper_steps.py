"""Whisper's decoder, one token at a time, for several windows and several beams of each.

The library's own step copies a window's keys and values for every beam, and cannot let go of a
window that is finished. This one also keeps what is needed to time the words afterwards.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class DecoderSteps:
    """`encoded` is (windows, frames, width). `timing_heads` are (layer, head) pairs."""

    def __init__(
        self, network: Any, encoded: Tensor, beams: int, timing_heads: Sequence[Sequence[int]]
    ) -> None:
        self._decoder, self._project = network.model.decoder, network.proj_out
        self._heads = network.config.decoder_attention_heads
        self._timing_heads = timing_heads
        layers, (windows, _, width) = self._decoder.layers, encoded.shape
        # (windows, heads, frames, head width)
        self._audio = [
            [self._split(each(encoded)).contiguous() for each in (at.k_proj, at.v_proj)]
            for at in (layer.encoder_attn for layer in layers)
        ]
        positions, size = network.config.max_target_positions, width // self._heads
        self._text = encoded.new_empty(len(layers), 2, windows, beams, self._heads, positions, size)
        self._queries = encoded.new_empty(windows, beams, len(timing_heads), positions, size)
        self.length = 0

    def __call__(self, tokens: Tensor) -> Tensor:
        """(windows, beams) -> (windows, beams, vocabulary) logits of the token after them."""
        decoder, at = self._decoder, self.length
        x = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[at]
        for depth, layer in enumerate(decoder.layers):
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            query, key, value = (
                each(normed).unflatten(-1, (self._heads, -1))
                for each in (own.q_proj, own.k_proj, own.v_proj)
            )
            keys, values = self._text[depth, ..., : at + 1, :]
            keys[..., at, :], values[..., at, :] = key, value
            inputs = (each.flatten(0, 1) for each in (query[..., None, :], keys, values))
            x = x + own.out_proj(functional.scaled_dot_product_attention(*inputs).view_as(x))

            cross = layer.encoder_attn
            query = self._split(cross.q_proj(layer.encoder_attn_layer_norm(x)))
            for number, (timing_depth, head) in enumerate(self._timing_heads):
                if timing_depth == depth:
                    self._queries[:, :, number, at] = query[:, head]
            audio_keys, audio_values = self._audio[depth]
            attended = functional.scaled_dot_product_attention(query, audio_keys, audio_values)
            x = x + cross.out_proj(attended.transpose(1, 2).flatten(2))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        self.length += 1
        return self._project(decoder.layer_norm(x))

    def attention(self, window: int, beam: int) -> Tensor:
        """(timing heads, tokens so far, frames) logits of where this beam has listened."""
        keys = [self._audio[depth][0][window, head] for depth, head in self._timing_heads]
        queries = self._queries[window, beam, :, : self.length]
        return queries @ torch.stack(keys).mT / queries.shape[-1] ** 0.5

    def follow(self, window: int, parents: Sequence[int]) -> None:
        """Each beam of a window takes over the past of its parent."""
        if moved := [beam for beam, parent in enumerate(parents) if beam != parent]:
            sources = [parents[beam] for beam in moved]
            text = self._text[:, :, window, ..., : self.length, :]
            queries = self._queries[window, ..., : self.length, :]
            text[:, :, moved], queries[moved] = text[:, :, sources], queries[sources]

    def drop(self, window: int) -> None:
        """Forget a window. The last one takes its place."""
        for pair in self._audio:
            for number, each in enumerate(pair):
                each[window] = each[-1]
                pair[number] = each[:-1]
        text, queries = self._text[..., : self.length, :], self._queries[..., : self.length, :]
        text[:, :, window], queries[window] = text[:, :, -1], queries[-1]
        self._text, self._queries = self._text[:, :, :-1], self._queries[:-1]

    def _split(self, x: Tensor) -> Tensor:
        """(windows, rows, width) -> (windows, heads, rows, head width)"""
        return x.unflatten(-1, (self._heads, -1)).transpose(1, 2)
