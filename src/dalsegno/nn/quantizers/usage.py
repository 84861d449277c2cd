"""How well codebooks are used."""

import torch
from torch import Tensor, nn

from dalsegno.engine.contract.loss import Term
from dalsegno.nn.quantizers.codebooks import Codebook

# In the training log, a code is in use if it gets this share of what an evenly used one gets.
_IN_USE = 0.01


def code_histogram(codes: Tensor, size: int, valid: Tensor | None = None) -> Tensor:
    """(stages, size) counts of (..., stages) codes, for `Tally.add_sum`.

    >>> code_histogram(torch.tensor([[0], [2], [2]]), size=4)
    tensor([[1, 0, 2, 0]])
    """
    rows = codes.flatten(0, -2) if valid is None else codes[valid]
    return torch.stack([torch.bincount(stage, minlength=size) for stage in rows.T])


def codebook_health(histogram: Tensor) -> dict[str, float]:
    """The share of codes that occur, and exp(entropy), each averaged over the stages.

    >>> codebook_health(torch.tensor([[5, 0, 5, 0]]))
    {'codebook_usage': 0.5, 'codebook_perplexity': 2.0}
    """
    return {
        "codebook_usage": float((histogram > 0).double().mean()),
        "codebook_perplexity": float(_perplexity(histogram.double()).mean()),
    }


def health_terms(module: nn.Module, examples: float) -> dict[str, Term]:
    """Usage and perplexity of `module`'s codebooks in recent steps, as terms that are only logged.

    >>> list(health_terms(EuclideanQuantizer(width=4, size=16), examples=8))
    ['codebook_usage', 'codebook_perplexity']
    """
    recent = [each.counts for each in module.modules() if isinstance(each, Codebook)]
    usage = torch.stack([(counts > _IN_USE * counts.mean()).float().mean() for counts in recent])
    perplexity = torch.stack([_perplexity(counts) for counts in recent])
    return {
        "codebook_usage": Term(usage.mean() * examples, weight=0),
        "codebook_perplexity": Term(perplexity.mean() * examples, weight=0),
    }


def _perplexity(counts: Tensor) -> Tensor:
    shares = counts / counts.sum(-1, keepdim=True).clamp(min=1e-30)
    return torch.special.entr(shares).sum(-1).exp()
