"""The head of the predictive methods, with the Gumbel quantiser of VQ-APC and NPC."""

import torch
from torch import Tensor, nn

from dalsegno.families.speech.config.networks import QuantizerConfig


class GumbelQuantizer(nn.Module):
    """Picks one code: at random in proportion to its score in training, and else the best."""

    def __init__(self, width: int, codes: int, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.scores = nn.Linear(width, codes)
        self.codebook = nn.Linear(codes, width, bias=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The code's vector and its index."""
        scores = self.scores(x).float()
        if self.training:
            uniform = torch.rand_like(scores).clamp_(min=torch.finfo(scores.dtype).tiny)
            scores = scores - uniform.log_().neg_().log_()
        codes = scores.argmax(-1)
        choice = (codes[..., None] == torch.arange(scores.shape[-1], device=x.device)).float()
        if self.training:
            soft = (scores / self.temperature).softmax(-1)
            choice = choice + (soft - soft.detach())  # one-hot in value, soft in gradient
        return self.codebook(choice), codes


class PredictionHead(nn.Module):
    def __init__(self, width: int, target_width: int, quantizer: QuantizerConfig | None) -> None:
        super().__init__()
        self.quantizers = nn.ModuleList()
        if quantizer is not None:
            self.quantizers.extend(
                GumbelQuantizer(width // quantizer.groups, quantizer.codes, quantizer.temperature)
                for _ in range(quantizer.groups)
            )
        self.output = nn.Linear(width, target_width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The predicted features, and any codes as (batch, time, groups)."""
        if not self.quantizers:
            return self.output(x), None
        parts = zip(self.quantizers, x.chunk(len(self.quantizers), dim=-1), strict=True)
        vectors, codes = zip(*(quantizer(part) for quantizer, part in parts), strict=True)
        return self.output(torch.cat(vectors, dim=-1)), torch.stack(codes, dim=-1)
