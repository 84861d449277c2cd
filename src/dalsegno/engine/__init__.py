"""The training engine. It knows the recipe contract, which is exported here, and no family."""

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
