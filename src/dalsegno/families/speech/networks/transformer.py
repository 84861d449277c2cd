"""The BERT-style encoder of Mockingjay, TERA and Audio ALBERT, and its reconstruction head."""

import math
from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn

from dalsegno.families.speech.config.networks import TransformerConfig
from dalsegno.families.speech.networks.encoder import Encoder
from dalsegno.nn.dropout import Dropout
from dalsegno.nn.transformer import SelfAttention, TransformerLayer, sinusoids


class Transformer(Encoder):
    """Its states are the input embedding and each layer's output."""

    is_bound_to_crop = True

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.state_count = config.layers + 1
        self.embedding = nn.Linear(config.features.width, config.width)
        self.embedding_norm = _norm(config)
        self.dropout = Dropout(config.dropout)
        self.layers = nn.ModuleList(
            TransformerLayer(
                config.width,
                config.heads,
                config.inner_width,
                dropout=config.dropout,
                attention_dropout=config.attention_dropout,
                pre_norm=config.pre_norm,
                norm_eps=config.norm_eps,
            )
            for _ in range(1 if config.share_layers else config.layers)
        )
        self.state_norms = nn.ModuleList(
            _norm(config) if config.pre_norm else nn.Identity() for _ in range(self.state_count)
        )
        _initialize(self, config)
        if config.initial_offsets:
            for attention in self.modules():
                if isinstance(attention, SelfAttention):
                    _aim_heads(attention, config.initial_offsets)

    def forward(self, features: Tensor, valid: Tensor | None) -> list[Tensor]:
        x = self.embedding(features)
        positions = sinusoids(x.shape[1], x.shape[2], x.device)
        states = [self.dropout(self.embedding_norm(x + positions))]
        for depth in range(self.state_count - 1):
            states.append(self.layers[depth % len(self.layers)](states[-1], valid))
        return [norm(state) for norm, state in zip(self.state_norms, states, strict=True)]


class ReconstructionHead(nn.Module):
    def __init__(self, config: TransformerConfig, target_width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(config.width, config.width)
        self.norm = _norm(config)
        self.output = nn.Linear(config.width, target_width)
        _initialize(self, config)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.norm(nn.functional.gelu(self.hidden(x))))


@torch.no_grad()
def _aim_heads(attention: SelfAttention, offsets: Sequence[int]) -> None:
    """Make each head attend to the frames around one offset from its own.

    From small random weights, attention takes thousands of steps to discover position. Here keys
    read the fastest of the sinusoids, and queries read the same ones turned on by the offset.
    """
    weight = attention.query_key_value.weight
    queries, keys, _ = weight.view(3, attention.heads, -1, weight.shape[1])
    pairs = queries.shape[1] // 2
    for query, key, offset in zip(queries, keys, cycle(offsets)):
        waves = sinusoids(abs(offset) + 1, weight.shape[1])[-1, : 2 * pairs].view(pairs, 2)
        sine, cosine = waves[:, 0] * math.copysign(1, offset), waves[:, 1]
        turns = torch.stack([cosine, sine, -sine, cosine], dim=-1).view(pairs, 2, 2)
        query[: 2 * pairs, : 2 * pairs] = torch.block_diag(*turns)
        key[: 2 * pairs, : 2 * pairs] = torch.eye(2 * pairs)


def _norm(config: TransformerConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.width, eps=config.norm_eps)


def _initialize(network: nn.Module, config: TransformerConfig) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=config.initial_std)
            nn.init.zeros_(module.bias)
