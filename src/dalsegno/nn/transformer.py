"""The transformer encoder layer and its parts. Sequences are (batch, time, width)."""

from collections.abc import Sequence
from itertools import repeat

import torch
from einops import rearrange
from torch import Tensor, nn

from dalsegno.nn.dropout import Dropout, dropout

_SCORES_IN_CACHE = 1 << 19


def length_mask(lengths: Tensor, longest: int) -> Tensor:
    """(batch, longest), true where there is no padding."""
    return torch.arange(longest, device=lengths.device) < lengths[:, None]


def sinusoids(length: int, width: int, device: torch.device | None = None) -> Tensor:
    """(length, width) position codes: sines in the even columns and cosines in the odd."""
    columns = torch.arange(width, device=device)
    frequencies = 10_000 ** (-(columns // 2 * 2) / width)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    allowed: Tensor | None,
    dropout_probability: float,
    scale: float | None = None,
) -> Tensor:
    """Attention over (batch, heads, time, head width).

    `allowed` broadcasts to the scores. If it is not boolean, it is added to them.
    """
    # With dropout, torch leaves its fused CPU kernel for a path that is slower than this one.
    if not (query.is_cpu and (dropout_probability or _outruns_fused_kernel(query))):
        return nn.functional.scaled_dot_product_attention(
            query, key, value, attn_mask=allowed, dropout_p=dropout_probability, scale=scale
        )
    batch, heads, time, width = query.shape
    bias = allowed
    if allowed is not None and allowed.dtype == torch.bool:
        bias = torch.where(allowed, 0.0, -torch.inf).to(query.dtype)
    query = query * (scale or width**-0.5)
    head_scores = time * key.shape[2]
    if torch.compiler.is_compiling() or batch * heads * head_scores <= _SCORES_IN_CACHE:
        return _attend_unfused(query, key, value, bias, dropout_probability)

    def split(x: Tensor) -> Sequence[Tensor]:
        """A few heads at a time, so that their scores stay in the cache between passes."""
        at_once = max(_SCORES_IN_CACHE // head_scores, 1)
        return x.expand(batch, heads, -1, -1).flatten(0, 1).split(at_once)

    biases = repeat(None) if bias is None else split(bias)
    pieces = zip(split(query), split(key), split(value), biases, strict=False)
    attended = [_attend_unfused(*piece, dropout_probability) for piece in pieces]
    return torch.cat(attended).unflatten(0, (batch, heads))


def _outruns_fused_kernel(query: Tensor) -> bool:
    """Of a processor's bf16 instructions, that kernel uses only AMX."""
    if query.dtype != torch.bfloat16 or torch.compiler.is_compiling():
        return False
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


def _attend_unfused(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, probability: float
) -> Tensor:
    scores = query @ key.mT
    if bias is not None:
        scores += bias
    return dropout(scores.softmax(-1), probability, training=True) @ value


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, valid: Tensor | None = None, first: int | None = None) -> Tensor:
        """`valid` is (batch, time); padded positions are not attended to.

        With `first`, only that many leading positions get an output.
        """
        projected = self.query_key_value(x).unflatten(-1, (3, self.heads, -1))
        # Split before transposing, so that the gradients are joined in the projection's own layout.
        query, key, value = (each.transpose(1, 2) for each in projected.unbind(2))
        query, key = self.with_positions(query[:, :, :first]), self.with_positions(key)
        allowed = None if valid is None else valid[:, None, None, :]
        attended = attend(query, key, value, allowed, self.dropout if self.training else 0.0)
        return self.output(rearrange(attended, "b h t d -> b t (h d)"))

    def with_positions(self, x: Tensor) -> Tensor:
        """Where a subclass puts position into (batch, heads, time, head width) queries and keys."""
        return x


class FeedForward(nn.Module):
    def __init__(self, width: int, inner_width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.expand = nn.Linear(width, inner_width)
        self.dropout = Dropout(dropout)
        self.contract = nn.Linear(inner_width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.dropout(nn.functional.gelu(self.expand(x))))


class TransformerLayer(nn.Module):
    """Self-attention, then a GELU feed-forward. A norm follows each, or precedes it."""

    def __init__(
        self,
        width: int,
        heads: int,
        inner_width: int,
        *,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        inner_dropout: float = 0.0,
        pre_norm: bool = False,
        norm_eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.pre_norm = pre_norm
        self.attention = SelfAttention(width, heads, attention_dropout)
        self.attention_norm = nn.LayerNorm(width, eps=norm_eps)
        self.feed_forward = FeedForward(width, inner_width, inner_dropout)
        self.feed_forward_norm = nn.LayerNorm(width, eps=norm_eps)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, valid: Tensor | None = None, first: int | None = None) -> Tensor:
        """With `first`, only that many leading positions are computed and returned."""
        if self.pre_norm:
            attended = self.attention(self.attention_norm(x), valid, first)
            x = self.dropout.add(x[:, :first], attended)
            return self.dropout.add(x, self.feed_forward(self.feed_forward_norm(x)))
        x = self.attention_norm(self.dropout.add(x[:, :first], self.attention(x, valid, first)))
        return self.feed_forward_norm(self.dropout.add(x, self.feed_forward(x)))
