"""The training engine. It knows the recipe contract, which is exported here, and no family.

Names are imported when first used, so that a job's keys are checked without loading torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dalsegno.engine.contract.audio_source import AudioSource
    from dalsegno.engine.contract.loss import Loss, Tally, Term
    from dalsegno.engine.contract.model import Model
    from dalsegno.engine.contract.modules import Frozen, RunningStatistics
    from dalsegno.engine.contract.recipe import Facts, Recipe, Stages
    from dalsegno.engine.contract.source import Source
    from dalsegno.engine.contract.step import Step
    from dalsegno.runs.record import Monitor

__all__ = [
    "AudioSource",
    "Facts",
    "Frozen",
    "Loss",
    "Model",
    "Monitor",
    "Recipe",
    "RunningStatistics",
    "Source",
    "Stages",
    "Step",
    "Tally",
    "Term",
]

_CONTRACT = ("audio_source", "loss", "model", "modules", "recipe", "source", "step")


def __getattr__(name: str) -> Any:
    for home in _CONTRACT if name in __all__ else ():
        module = importlib.import_module(f"dalsegno.engine.contract.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'dalsegno.engine' has no attribute {name!r}")
