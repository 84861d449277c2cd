"""Dalsegno: stop a run at any moment, give the same command, get the same model bit for bit.

Names are imported when first used, so that the command line answers without loading torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dalsegno.api import (
        check,
        demo,
        evaluate,
        export,
        fit,
        import_weights,
        load,
        presets,
        report,
        sample_data,
        status,
        sweep,
        train,
    )
    from dalsegno.config import RunConfig, Section
    from dalsegno.data.splits import Split
    from dalsegno.engine import (
        AudioSource,
        Frozen,
        Model,
        Monitor,
        Recipe,
        Source,
        Step,
        Tally,
        Term,
    )
    from dalsegno.errors import DalsegnoError, InputError, Interrupted
    from dalsegno.fitting.recipe import Callback
    from dalsegno.media.samples import Animation, Audio, Picture, Sample, Table

__all__ = [
    "Animation",
    "Audio",
    "AudioSource",
    "Callback",
    "DalsegnoError",
    "Frozen",
    "InputError",
    "Interrupted",
    "Model",
    "Monitor",
    "Picture",
    "Recipe",
    "RunConfig",
    "Sample",
    "Section",
    "Source",
    "Split",
    "Step",
    "Table",
    "Tally",
    "Term",
    "check",
    "demo",
    "evaluate",
    "export",
    "fit",
    "import_weights",
    "load",
    "presets",
    "report",
    "sample_data",
    "status",
    "sweep",
    "train",
]

_HOMES = ("errors", "api", "config", "data.splits", "media.samples", "engine", "fitting.recipe")
"""Cheapest first."""


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("dalsegno")
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f"dalsegno.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'dalsegno' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
