"""The keys that hold a fine-tuned model to what it could do before."""

from typing import Annotated

from pydantic import NonNegativeFloat

from dalsegno.config.data import Place
from dalsegno.config.section import FREE, Section


class RetainConfig(Section):
    data: Annotated[Place | None, FREE] = None
    """Audio on which the model must stay as good. A part is replayed, and a part is scored."""
    strength: NonNegativeFloat = 1.0
    """How firmly the model is held to its start. 0 lets it forget."""
