"""DALL-E's transformer (Ramesh et al., 2021): one causal sequence of caption tokens, then codes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.families.image.config.dalle import DalleConfig, TransformerConfig
from dalsegno.families.image.networks.attention import CausalAttention, KeyValueCache
from dalsegno.nn.dropout import Dropout

Logits = tuple[Tensor | None, Tensor]
"""Of the caption's tokens, unless a text encoder reads them, and of the codes."""

_START_TOKEN = 0


class Embedding(nn.Module):
    def __init__(self, config: DalleConfig) -> None:
        super().__init__()
        shape, grid_size = config.transformer, config.vqgan.grid_size

        def table(rows: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(rows, shape.width) * shape.embedding_scale)

        self.text: nn.Parameter | nn.Linear
        if config.text_encoder is None:
            self.text = table(config.vocabulary_size + shape.text_length)
        else:
            self.text = nn.Linear(config.text_encoder.width, shape.width, bias=False)
            nn.init.normal_(
                self.text.weight, std=shape.embedding_scale / self.text.in_features**0.5
            )
        self.text_positions = table(shape.text_length + 1)
        self.codes = table(config.vqgan.codebook_size)
        self.rows = table(grid_size)
        self.columns = table(grid_size)

    def forward(self, text: Tensor, codes: Tensor) -> Tensor:
        """A start token, the caption and the codes, as (batch, positions, width)."""
        return torch.cat([self.embed_text(text), self.embed_codes(codes, first_cell=0)], dim=1)

    def embed_text(self, text: Tensor) -> Tensor:
        """`text` is (batch, length) tokens, or a text encoder's (batch, length, width) features."""
        if isinstance(self.text, nn.Linear):
            vectors = self.text(functional.pad(text.float(), (0, 0, 1, 0)))
        else:
            tokens = functional.pad(text, (1, 0), value=_START_TOKEN)
            vectors = functional.embedding(tokens, self.text)
        return vectors + self.text_positions[: vectors.shape[1]]

    def embed_codes(self, codes: Tensor, first_cell: int) -> Tensor:
        cells = (self.rows[:, None] + self.columns).flatten(0, 1)
        positions = cells[first_cell : first_cell + codes.shape[1]]
        return functional.embedding(codes, self.codes) + positions


class GatedFeedForward(nn.Module):
    """GEGLU (Shazeer, 2020)."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        inner_width = config.inner_width or 4 * config.width
        self.expand = nn.Linear(config.width, 2 * inner_width)
        self.dropout = Dropout(config.dropout)
        self.contract = nn.Linear(inner_width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        values, gates = self.expand(x).chunk(2, dim=-1)
        # On a CPU, GELU is several times faster on contiguous memory.
        return self.contract(self.dropout(values * functional.gelu(gates.contiguous())))


class Residual(nn.Module):
    """x + scale * block(norm(x)), with LayerScale (Touvron et al., 2021) and sandwich norm."""

    def __init__(self, block: nn.Module, config: TransformerConfig, number: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width)
        self.block = block
        self.output_norm = nn.LayerNorm(config.width) if config.sandwich_norm else nn.Identity()
        first_scale = 0.1 if number < 18 else 1e-5 if number < 24 else 1e-6
        self.scale = nn.Parameter(torch.full((config.width,), first_scale))

    def forward(self, x: Tensor, *state: Any) -> Tensor:
        return x + self.scale * self.output_norm(self.block(self.norm(x), *state))


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, number: int, grid_size: int) -> None:
        super().__init__()
        kind = config.attention[number % len(config.attention)]
        self.attention = Residual(CausalAttention(config, kind, grid_size), config, number)
        self.feed_forward = Residual(GatedFeedForward(config), config, number)

    def forward(self, x: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        return self.feed_forward(self.attention(x, cache))


class Heads(nn.Module):
    """One head for text and one for codes, so that no logit is computed only to be masked."""

    def __init__(self, config: DalleConfig) -> None:
        super().__init__()
        shape = config.transformer
        self.text_length = shape.text_length
        self.norm = nn.LayerNorm(shape.width)
        self.text = None
        if config.text_encoder is None:  # an encoder's features give later tokens away
            self.text = nn.Linear(shape.width, config.vocabulary_size + shape.text_length)
        self.codes = nn.Linear(shape.width, config.vqgan.codebook_size)

    def forward(self, hidden: Tensor) -> Logits:
        sizes = [self.text_length, hidden.shape[1] - self.text_length]
        text, codes = hidden.split(sizes, dim=1)
        return None if self.text is None else self.text_logits(text), self.code_logits(codes)

    def text_logits(self, hidden: Tensor) -> Tensor:
        assert self.text is not None
        return self.text(self.norm(hidden))

    def code_logits(self, hidden: Tensor) -> Tensor:
        return self.codes(self.norm(hidden))


class Transformer(nn.Module):
    def __init__(self, config: DalleConfig) -> None:
        super().__init__()
        shape, grid_size = config.transformer, config.vqgan.grid_size
        self.vocabulary_size = config.vocabulary_size
        self.positions = shape.text_length + grid_size**2
        self.embedding = Embedding(config)
        self.layers = nn.ModuleList(Layer(shape, each, grid_size) for each in range(shape.layers))
        self.heads = Heads(config)

    def forward(self, text: Tensor, codes: Tensor) -> Logits:
        """The logits that predict each of `text` and of `codes` from what comes before it."""
        return self.heads(self.run_layers(self.embedding(text, codes[:, :-1])))

    def run_layers(self, x: Tensor, caches: Sequence[KeyValueCache] | None = None) -> Tensor:
        for number, layer in enumerate(self.layers):
            x = layer(x) if caches is None else layer(x, caches[number])
        return x

    def empty_caches(self) -> list[KeyValueCache]:
        return [KeyValueCache(self.positions) for _ in self.layers]

    def empty_text(self, like: Tensor) -> Tensor:
        """Captions that are all padding."""
        if like.is_floating_point():
            return torch.zeros_like(like)
        padding = self.vocabulary_size + torch.arange(like.shape[1], device=like.device)
        return padding.expand_as(like)
