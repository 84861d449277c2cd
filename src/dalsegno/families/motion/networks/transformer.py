"""The transformer of ACTOR (Petrovich, Black and Varol, 2021): one latent code for a whole clip."""

import copy

import torch
from torch import Tensor, nn

from dalsegno.families.motion.config.actor import ActorConfig
from dalsegno.families.motion.networks.cosines import CosineAnalysis, CosineSynthesis
from dalsegno.nn.dropout import Dropout
from dalsegno.nn.transformer import FeedForward, SelfAttention, TransformerLayer, sinusoids


class Encoder(nn.Module):
    def __init__(self, config: ActorConfig, features: int) -> None:
        super().__init__()
        self.mean_tokens = nn.Embedding(len(config.actions), config.width)
        self.variance_tokens = nn.Embedding(len(config.actions), config.width)
        self.input = nn.Linear(features, config.width)
        self.dropout = Dropout(config.dropout)
        layer = TransformerLayer(
            config.width,
            config.heads,
            config.inner_width,
            dropout=config.dropout,
            attention_dropout=config.dropout,
            inner_dropout=config.dropout,
        )
        self.layers = _stack_copies(layer, config.layers)
        self.shortcut = CosineAnalysis(config.width, config.cosines) if config.cosines else None

    def forward(self, poses: Tensor, actions: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        frames, mean_token = self.input(poses), self.mean_tokens(actions)
        if self.shortcut is not None:
            mean_token = mean_token + self.shortcut(frames, mean_token, valid)
        x = torch.cat([torch.stack([mean_token, self.variance_tokens(actions)], 1), frames], dim=1)
        x = self.dropout(x + sinusoids(x.shape[1], x.shape[2], x.device))
        valid = nn.functional.pad(valid, (2, 0), value=True)
        for layer in self.layers[:-1]:
            x = layer(x, valid)
        mean, log_variance = self.layers[-1](x, valid, first=2).unbind(1)
        return mean, log_variance


class Decoder(nn.Module):
    def __init__(self, config: ActorConfig, features: int) -> None:
        super().__init__()
        self.action_biases = nn.Embedding(len(config.actions), config.width)
        self.dropout = Dropout(config.dropout)
        self.layers = _stack_copies(DecoderLayer(config), config.layers)
        self.output = nn.Linear(config.width, features)
        self.shortcut = CosineSynthesis(config.width, config.cosines) if config.cosines else None

    def forward(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        memory = latents + self.action_biases(actions)
        if self.shortcut is None:
            queries = sinusoids(valid.shape[1], memory.shape[1], memory.device)
        else:  # without the position codes, whose fastest waves would show as jitter
            queries = self.shortcut(memory, valid.shape[1])
        x = self.dropout(queries.expand(len(memory), -1, -1))
        for layer in self.layers:
            x = layer(x, memory, valid)
        return self.output(x)


class DecoderLayer(nn.Module):
    def __init__(self, config: ActorConfig) -> None:
        super().__init__()
        self.attention = SelfAttention(config.width, config.heads, config.dropout)
        self.attention_norm = nn.LayerNorm(config.width)
        self.latent_attention = SingleTokenAttention(config.width, config.heads, config.dropout)
        self.latent_attention_norm = nn.LayerNorm(config.width)
        self.feed_forward = FeedForward(config.width, config.inner_width, config.dropout)
        self.feed_forward_norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, memory: Tensor, valid: Tensor) -> Tensor:
        x = self.attention_norm(self.dropout.add(x, self.attention(x, valid)))
        recalled = self.latent_attention(memory, x.shape[1])
        x = self.latent_attention_norm(self.dropout.add(x, recalled))
        return self.feed_forward_norm(self.dropout.add(x, self.feed_forward(x)))


class SingleTokenAttention(nn.Module):
    """Cross-attention to one token. Its weight is always 1, so nothing is projected per frame.

    The query and key weights have no effect. They are kept so that ACTOR's weights fit as they are.
    """

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(width, width)

    def forward(self, token: Tensor, frames: int) -> Tensor:
        """(batch, width) to (batch, frames, width). Dropout silences a head for a frame."""
        value = self.query_key_value(token).chunk(3, dim=-1)[2].unflatten(-1, (self.heads, -1))
        projection = self.output.weight.unflatten(-1, (self.heads, -1))
        from_each_head = torch.einsum("bhd,whd->bhw", value, projection)
        attention = self.dropout(from_each_head.new_ones(len(token), frames, self.heads))
        return attention @ from_each_head + self.output.bias


def _stack_copies(layer: nn.Module, count: int) -> nn.ModuleList:
    """Start as `torch.nn.TransformerEncoder` does: Xavier attention, and every layer the same."""
    for module in layer.modules():
        if isinstance(module, SelfAttention | SingleTokenAttention):
            nn.init.xavier_uniform_(module.query_key_value.weight)
            nn.init.zeros_(module.query_key_value.bias)
            nn.init.zeros_(module.output.bias)
    return nn.ModuleList(copy.deepcopy(layer) for _ in range(count))
