"""Vector quantizers. Vectors are (..., width), and losses come back as sums over them."""

from dalsegno.nn.quantizers.codebooks import Codebook, EmaCodebook, LearnedCodebook
from dalsegno.nn.quantizers.stages import (
    EmaQuantizer,
    EuclideanQuantizer,
    FactorisedQuantizer,
    Quantized,
    Quantizer,
    ResidualQuantizer,
    draw_stage_count,
)
from dalsegno.nn.quantizers.usage import code_histogram, codebook_health, health_terms

__all__ = [
    "Codebook",
    "EmaCodebook",
    "EmaQuantizer",
    "EuclideanQuantizer",
    "FactorisedQuantizer",
    "LearnedCodebook",
    "Quantized",
    "Quantizer",
    "ResidualQuantizer",
    "code_histogram",
    "codebook_health",
    "draw_stage_count",
    "health_terms",
]
