"""DALL-E's causal attention, with its sparse patterns and a cache for generation."""

import torch
from einops import rearrange
from torch import Tensor, nn

from dalsegno.families.image.config.dalle import AttentionType, TransformerConfig
from dalsegno.nn.dropout import Dropout

_WINDOW_RADIUS = 2


def attention_mask(kind: AttentionType, text_length: int, grid_size: int) -> Tensor:
    """(queries, keys), true where a query may attend.

    The sequence is a start token, the caption, and all codes but the last. A position's cell is
    that of the code that is fed in there, not of the one that it predicts.
    """
    positions = torch.arange(text_length + grid_size**2)
    cells = positions - (text_length + 1)
    rows, columns = cells // grid_size, cells % grid_size
    rows_apart, columns_apart = (rows[:, None] - rows).abs(), (columns[:, None] - columns).abs()
    is_near = {
        "full": rows_apart >= 0,
        "axial_row": rows_apart == 0,
        "axial_col": columns_apart == 0,
        "conv_like": (rows_apart <= _WINDOW_RADIUS) & (columns_apart <= _WINDOW_RADIUS),
    }[kind]
    is_text = cells < 0
    return (positions[:, None] >= positions) & (is_text | is_near)


class KeyValueCache:
    """One layer's keys and values so far, each (batch, heads, positions, head width)."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.length = 0

    def extend(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        start, self.length = self.length, self.length + key.shape[2]
        if start == 0:
            shape = (*key.shape[:2], self._capacity, key.shape[3])
            self._keys, self._values = key.new_empty(shape), value.new_empty(shape)
        self._keys[:, :, start : self.length] = key
        self._values[:, :, start : self.length] = value
        return self._keys[:, :, : self.length], self._values[:, :, : self.length]


class CausalAttention(nn.Module):
    allowed: Tensor

    def __init__(self, config: TransformerConfig, kind: AttentionType, grid_size: int) -> None:
        super().__init__()
        self.heads = config.heads
        self.is_sparse = kind != "full"
        inner_width = config.heads * config.head_width
        self.query_key_value = nn.Linear(config.width, 3 * inner_width, bias=False)
        self.output = nn.Linear(inner_width, config.width)
        self.dropout = Dropout(config.dropout)
        allowed = attention_mask(kind, config.text_length, grid_size)
        self.register_buffer("allowed", allowed, persistent=False)

    def forward(self, x: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        """With a cache, `x` holds only the positions after those in it."""
        projected = self.query_key_value(x).unflatten(-1, (3, self.heads, -1))
        query, key, value = (each.transpose(1, 2) for each in projected.unbind(2))
        if cache is not None:
            key, value = cache.extend(key, value)
        end = key.shape[2]
        # Saying `is_causal` rather than giving the mask admits the fastest kernels.
        is_plain = cache is None and not self.is_sparse
        allowed = None if is_plain else self.allowed[end - x.shape[1] : end, :end]
        if x.device.type == "cpu":  # where the 16-bit kernel's backward pass is much slower
            query, key, value = query.float(), key.float(), value.float()
        with torch.autocast("cpu", enabled=False):
            attended = nn.functional.scaled_dot_product_attention(
                query, key, value, attn_mask=allowed, is_causal=is_plain
            )
        return self.dropout(self.output(rearrange(attended, "b h t d -> b t (h d)")))
