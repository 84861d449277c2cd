"""The verbs of the command line, for Python. Those that report return what `--json` prints."""

from dalsegno.api.demonstration import demo
from dalsegno.api.fitting import fit
from dalsegno.api.verbs import (
    check,
    evaluate,
    export,
    import_weights,
    load,
    presets,
    report,
    sample_data,
    status,
    sweep,
    train,
)

__all__ = [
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
