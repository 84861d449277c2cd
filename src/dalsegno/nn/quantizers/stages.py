"""Single quantizers, and the residual stack made of them."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dalsegno.nn.quantizers.codebooks import Codebook, EmaCodebook, LearnedCodebook

REVIVE_AFTER = 20.0


class Quantized(NamedTuple):
    """What a quantizer returns. A loss is a mean over the width, summed over vectors and stages.

    >>> result: Quantized = EuclideanQuantizer(width=4, size=16)(torch.randn(2, 50, 4))
    >>> loss = {"commitment": Term(result.commitment, weight=0.25, per="frames")}
    """

    values: Tensor
    """(..., width), with straight-through gradients, and zero where not valid."""
    codes: Tensor
    """(...), or (..., stages) from a residual stack."""
    commitment: Tensor
    """Pulls the inputs towards their codes."""
    codebook_loss: Tensor
    """Pulls the codes towards their inputs. It has no gradient with an EMA codebook."""


class Quantizer(nn.Module):
    """A codebook between two projections.

    >>> codebook = EmaCodebook(torch.randn(16, 2), decay=0.99, kmeans=True, revive_after=20)
    >>> quantizer = Quantizer(codebook, nn.Linear(8, 2), nn.Linear(2, 8))
    >>> result = quantizer(torch.randn(50, 8))
    >>> torch.equal(quantizer.decode(result.codes), result.values)
    True
    """

    def __init__(
        self,
        codebook: Codebook,
        project_in: nn.Module | None = None,
        project_out: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.project_in = project_in or nn.Identity()
        self.codebook = codebook
        self.project_out = project_out or nn.Identity()

    def forward(self, x: Tensor, valid: Tensor | None = None) -> Quantized:
        """`valid` has the shape of `x` without its width, and is false at padding."""
        x = self.project_in(x).float()
        nearest, codes = self.codebook(x, valid)
        commitment = (x - nearest.detach()).square().mean(-1)
        codebook_loss = (nearest - x.detach()).square().mean(-1)
        # In this order the value is exactly the code's, as `decode` gives it.
        values = self.project_out(nearest.detach() + (x - x.detach()))
        if valid is not None:
            values = values * valid[..., None]
            commitment, codebook_loss = commitment * valid, codebook_loss * valid
        return Quantized(values, codes, commitment.sum(), codebook_loss.sum())

    def decode(self, codes: Tensor) -> Tensor:
        return self.project_out(self.codebook.look_up(codes))


class EuclideanQuantizer(Quantizer):
    """The plain quantizer of VQ-VAE and VQGAN: a learned codebook of the input's width.

    >>> EuclideanQuantizer(width=32, size=256)(torch.randn(2, 50, 32)).codes.shape
    torch.Size([2, 50])
    """

    def __init__(
        self,
        width: int,
        size: int,
        *,
        kmeans: bool = True,
        revive_after: float | None = REVIVE_AFTER,
    ) -> None:
        initial = torch.empty(size, width).uniform_(-1 / size, 1 / size)
        super().__init__(
            LearnedCodebook(initial, cosine=False, kmeans=kmeans, revive_after=revive_after)
        )


class EmaQuantizer(Quantizer):
    """Euclidean, with a codebook that follows its inputs by moving averages.

    >>> EmaQuantizer(width=32, size=256, decay=0.99)(torch.randn(2, 50, 32)).codes.shape
    torch.Size([2, 50])
    """

    def __init__(
        self,
        width: int,
        size: int,
        *,
        decay: float = 0.99,
        kmeans: bool = True,
        revive_after: float | None = REVIVE_AFTER,
    ) -> None:
        initial = torch.randn(size, width)
        super().__init__(
            EmaCodebook(initial, decay=decay, kmeans=kmeans, revive_after=revive_after)
        )


class FactorisedQuantizer(Quantizer):
    """Searches a narrow projection of the input by cosine similarity, as DAC does.

    >>> FactorisedQuantizer(width=32, size=256, code_width=8)(torch.randn(2, 50, 32)).codes.shape
    torch.Size([2, 50])
    """

    def __init__(
        self,
        width: int,
        size: int,
        code_width: int = 8,
        *,
        kmeans: bool = True,
        revive_after: float | None = REVIVE_AFTER,
    ) -> None:
        initial = torch.randn(size, code_width)
        super().__init__(
            LearnedCodebook(initial, cosine=True, kmeans=kmeans, revive_after=revive_after),
            weight_norm(nn.Linear(width, code_width)),
            weight_norm(nn.Linear(code_width, width)),
        )


class ResidualQuantizer(nn.Module):
    """Each stage quantizes what the stages before it left.

    >>> quantizer = ResidualQuantizer(EuclideanQuantizer(width=32, size=256) for _ in range(4))
    >>> quantizer(torch.randn(2, 50, 32)).codes.shape
    torch.Size([2, 50, 4])
    """

    def __init__(self, stages: Iterable[Quantizer]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        for position, stage in enumerate(self._quantizers()):
            # A stage's inputs mean something only once the stage before it has started.
            if stage.codebook.kmeans_update is not None:
                stage.codebook.kmeans_update = position

    def forward(
        self, x: Tensor, valid: Tensor | None = None, stage_counts: Tensor | None = None
    ) -> Quantized:
        """`stage_counts` is (batch,): the stages each example keeps, from `draw_stage_count`."""
        residual = x
        results = []
        for position, stage in enumerate(self._quantizers()):
            active = valid
            if stage_counts is not None:
                kept = (position < stage_counts).view(-1, *[1] * (x.ndim - 2)).expand(x.shape[:-1])
                active = kept if valid is None else kept & valid
            results.append(stage(residual, active))
            residual = residual - results[-1].values
        values, codes, commitments, codebook_losses = zip(*results, strict=True)
        return Quantized(
            _added(values), torch.stack(codes, -1), _added(commitments), _added(codebook_losses)
        )

    def decode(self, codes: Tensor) -> Tensor:
        """From the codes of all stages, or of the first few."""
        pairs = zip(self._quantizers(), codes.unbind(-1), strict=False)
        return _added(stage.decode(stage_codes) for stage, stage_codes in pairs)

    def _quantizers(self) -> list[Quantizer]:
        return [cast(Quantizer, stage) for stage in self.stages]


def draw_stage_count(stages: int, dropout: float, rng: np.random.Generator) -> int:
    """Quantizer dropout: with probability `dropout`, an example keeps its first 1..N stages.

    >>> rng = np.random.default_rng(0)
    >>> sorted({draw_stage_count(4, dropout=0.5, rng=rng) for _ in range(100)})
    [1, 2, 3, 4]
    """
    return int(rng.integers(1, stages + 1)) if rng.random() < dropout else stages


def _added(tensors: Iterable[Tensor]) -> Tensor:
    first, *others = tensors
    return sum(others, first)
