"""Refuses a mistyped path before the command imports torch, which takes seconds."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dalsegno.errors import InputError

_MODELS = ("model", "against", "embedding", "diarize")
_INPUTS = ("audio", "codes", "data", "pictures", "hotwords", "lm")
# A URL, a pattern, or a setting among the files.
_NO_PLAIN_PATH = re.compile(r"[:*?\[{=]")


def require_paths(arguments: Mapping[str, Any]) -> None:
    """Only what cannot be anything but a local path. The command finds every other fault."""
    for name, given in arguments.items():
        if name not in (*_MODELS, *_INPUTS) or given is None:
            continue
        for text in map(str, given if isinstance(given, tuple) else [given]):
            path = Path(text).expanduser()
            if _NO_PLAIN_PATH.search(text) or path.exists():
                continue
            if name in _INPUTS:
                raise InputError(
                    "there is no such file or folder", path=path, remedy="Check the path."
                )
            if len(path.parts) == 1 or Path(path.parts[0]).exists():  # or it may be on the Hub
                raise InputError(
                    "it is missing",
                    path=path,
                    remedy="Name a run, a model folder, or a model on the Hugging Face Hub as "
                    "owner/name.",
                )
