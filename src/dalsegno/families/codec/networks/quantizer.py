"""The residual stack of factorised quantizers that most of the codecs use."""

from typing import cast

import torch
from torch import Tensor, nn

from dalsegno.families.codec.config.common import CodebookConfig
from dalsegno.nn.quantizers import FactorisedQuantizer, Quantizer, ResidualQuantizer

ABSENT = -1
"""The token of a stage that is left out."""


def look_up(stack: ResidualQuantizer, tokens: Tensor) -> Tensor:
    """The sum of the stages that (..., stages) tokens name."""
    pairs = zip(stack.stages, tokens.unbind(-1), strict=False)
    first, *others = (
        cast(Quantizer, stage).decode(codes.clamp(min=0)) * (codes != ABSENT)[..., None]
        for stage, codes in pairs
    )
    return sum(others, first)


def factorised_stack(width: int, stages: int, config: CodebookConfig) -> ResidualQuantizer:
    stack = ResidualQuantizer(
        FactorisedQuantizer(
            width,
            config.codebook_size,
            config.code_width,
            kmeans=config.kmeans,
            revive_after=config.revive_after,
        )
        for _ in range(stages)
    )
    if config.orthogonal_start:
        directions = nn.init.orthogonal_(torch.empty(stages * config.code_width, width))
        for stage, rows in zip(stack.stages, directions.split(config.code_width), strict=True):
            for name, weight in [("project_in", rows), ("project_out", rows.T)]:
                projection = stage.get_submodule(name)
                projection.weight = weight.clone(memory_format=torch.contiguous_format)
                nn.init.zeros_(projection.get_parameter("bias"))
    return stack
