"""Draws codes, and the rest of a caption, from the transformer.

The random numbers come from the caller, a row for each picture. So a picture does not depend on
the others in its batch.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.families.image.networks.transformer import Transformer

DRAW_LIMIT = 2**22
"""Draws are integers below this."""

# Probabilities are summed as integers, because CUDA's running sum of floats is not deterministic.
_CERTAINTY = 2**40


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    guidance: float = 1.0

    def __post_init__(self) -> None:
        require(0 <= self.temperature < math.inf, "the temperature", "0 or more")
        require(self.top_k is None or self.top_k > 0, "top-k", "1 or more: the codes to keep")
        require(0 < self.top_p <= 1, "top-p", "above 0 and at most 1")
        require(0 <= self.guidance <= 1000, "the guidance", "from 0 to 1000")

    def choose(self, logits: Tensor, draws: Tensor) -> Tensor:
        """(batch, choices) -> (batch,): filter, divide by the temperature, draw."""
        ranked, choices = logits.float().sort(descending=True, stable=True)
        if self.temperature < 1e-6:
            return choices[:, 0]
        ranked = ranked[:, : self.top_k]
        if self.top_p < 1:
            weights = _weights(ranked)
            before = weights.cumsum(-1) - weights
            ranked = ranked.masked_fill(before > int(self.top_p * _CERTAINTY), -math.inf)
        bounds = _weights(ranked / self.temperature).cumsum(-1)
        points = bounds[:, -1:] * draws[:, None] // DRAW_LIMIT
        return choices.gather(1, (bounds <= points).sum(-1, keepdim=True))[:, 0]


def require(condition: bool, name: str, allowed: str) -> None:
    if not condition:
        raise InputError(f"{name} is out of range", remedy=f"It should be {allowed}.")


class NextCode:
    """The guided logits of the next code, as codes are fed in. It caches keys and values."""

    def __init__(self, transformer: Transformer, text: Tensor, guidance: float) -> None:
        self._transformer = transformer
        self._guidance = guidance
        empty = transformer.empty_text(text)
        self._branches = [text] if guidance == 1 else [empty] if guidance == 0 else [text, empty]
        self._caches = transformer.empty_caches()
        self._cells = 0

    def after(self, codes: Tensor) -> Tensor:
        """(batch, new codes) -> (batch, codebook size). The first call may bring no codes."""
        embedding = self._transformer.embedding
        x = embedding.embed_codes(codes.repeat(len(self._branches), 1), self._cells)
        if self._caches[0].length == 0:
            x = torch.cat([embedding.embed_text(torch.cat(self._branches)), x], dim=1)
        self._cells += codes.shape[1]
        hidden = self._transformer.run_layers(x, self._caches)
        logits = self._transformer.heads.code_logits(hidden[:, -1]).float()
        if len(self._branches) == 1:
            return logits
        captioned, uncaptioned = logits.chunk(2)
        return uncaptioned + self._guidance * (captioned - uncaptioned)


def sample_codes(
    transformer: Transformer, text: Tensor, first_codes: Tensor, draws: Tensor, sampling: Sampling
) -> Tensor:
    """Continue (batch, any) `first_codes` to the shape of `draws`, (batch, cells)."""
    next_code = NextCode(transformer, text, sampling.guidance)
    codes = [first_codes]
    for cell in range(first_codes.shape[1], draws.shape[1]):
        codes.append(sampling.choose(next_code.after(codes[-1]), draws[:, cell])[:, None])
    return torch.cat(codes, dim=1)


def complete_text(
    transformer: Transformer, text: Tensor, draws: Tensor, sampling: Sampling
) -> Tensor:
    """Fill the padding of `text` with tokens, until the model chooses padding itself."""
    vocabulary_size = transformer.vocabulary_size
    text, caches = text.clone(), transformer.empty_caches()
    has_ended = torch.zeros_like(text[:, 0], dtype=torch.bool)
    for position in range(text.shape[1]):
        x = transformer.embedding.embed_text(text[:, :position])[:, -1:]
        logits = transformer.heads.text_logits(transformer.run_layers(x, caches)[:, 0])
        chosen = sampling.choose(logits, draws[:, position])
        is_open = (text[:, position] >= vocabulary_size) & ~has_ended
        has_ended |= is_open & (chosen >= vocabulary_size)
        text[:, position] = torch.where(is_open & ~has_ended, chosen, text[:, position])
    return text


def _weights(logits: Tensor) -> Tensor:
    return (logits.softmax(-1) * _CERTAINTY).long()
