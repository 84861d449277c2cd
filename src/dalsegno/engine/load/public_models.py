"""Finds the model class that holds a transformers model.

A family's `HUGGING_FACE` table maps a transformers class, such as `Wav2Vec2ForCTC`, or else a
`model_type`, such as `wav2vec2`, to a name in its `MODELS`.
"""

import importlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dalsegno import catalog
from dalsegno.errors import InputError

_REFUSED = {"auto_map": "it needs code of its own", "quantization_config": "it is quantized"}


def read_settings(config_file: Path, name: str) -> dict[str, Any]:
    """A transformers model's `config.json`."""
    try:
        settings = json.loads(config_file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"it cannot be read: {error}", path=config_file, remedy="Restore it from a copy."
        ) from error
    if not isinstance(settings, dict) or not isinstance(settings.get("model_type"), str):
        raise InputError(
            "it is of another kind: its config.json is neither Dalsegno's nor transformers'",
            path=name,
            remedy="Check the name. `dalsegno import` reads other tools' weights.",
        )
    classes = settings.get("architectures") or []
    if not isinstance(classes, list) or not all(isinstance(each, str) for each in classes):
        raise InputError(
            f"its architectures are {classes!r}, which is no list of class names",
            path=config_file,
            remedy="Restore it from a copy.",
        )
    return settings


def require_plain(settings: Mapping[str, Any], name: str) -> None:
    for key, cause in _REFUSED.items():
        if settings.get(key):
            raise InputError(
                f"it is of another kind: {cause} ({key} in its config.json)",
                path=name,
                remedy="Name a plain transformers model. Code that comes with one is never run.",
            )


def holder_class(settings: Mapping[str, Any], name: str) -> Any:
    """The class whose `from_transformers` reads a model with these settings."""
    require_plain(settings, name)
    holders = _holders()
    for kind in (*(settings.get("architectures") or ()), settings["model_type"]):
        if kind in holders:
            return catalog.find_class("MODELS", holders[kind], trust_code=False)
    raise InputError(
        f"it is of another kind: a {settings['model_type']} model, which no family uses",
        path=name,
        remedy=f"These are known: {', '.join(sorted(holders, key=str.lower))}.",
    )


def _holders() -> dict[str, str]:
    holders: dict[str, str] = {}
    for family in catalog.families():
        table = getattr(importlib.import_module(catalog.family_package(family)), "HUGGING_FACE", {})
        holders |= {kind: f"{family}/{model}" for kind, model in table.items()}
    return holders
