"""A model folder's README, in the convention of Hugging Face model cards."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from dalsegno.config.keys import flatten
from dalsegno.engine.contract.model import Model, Provenance


def model_card(model: Model, kind: str, provenance: Provenance | None) -> str:
    """`kind` is the model's stored name. Values are set as code, so users' text stays text."""
    is_users_own = ":" in kind
    tags = ["dalsegno"] if is_users_own else ["dalsegno", *kind.split("/")]
    parameters = model.count_parameters()
    load = f'dalsegno.load("MODEL"{", trust_code=True" if is_users_own else ""})'
    parts = [
        f"---\nlibrary_name: dalsegno\ntags: {json.dumps(tags)}\n---",
        f"# {_code(kind)}",
        f"A Dalsegno model with {parameters:,} parameters.{_history(provenance)}",
        "## Use",
        "`MODEL` is this folder. In Python it may also be its name on the Hugging Face Hub.",
        f"```python\nimport dalsegno\n\nmodel = {load}\n```",
    ]
    if model.usage():
        parts.append(f"As a command: {_code(shlex.join(['dalsegno', *model.usage()]))}")
    if provenance is not None:
        data = {
            split: {"examples": each.examples, **each.summary}
            for split, each in provenance.data.items()
        }
        parts += _section("Training data", flatten(data))
        parts += _section("Validation metrics", provenance.metrics)
    return "\n\n".join(parts) + "\n"


def _history(provenance: Provenance | None) -> str:
    if provenance is None:
        return ""
    if provenance.origin is not None and provenance.is_imported:
        source = _code(provenance.origin.path)
        if provenance.origin.fingerprint:
            source += f" (SHA-256 {_code(provenance.origin.fingerprint)})"
        return f" It was imported from {source}, whose licence applies."
    config = provenance.config
    how = _code(config["recipe"])
    if config["preset"]:
        how = f"the preset {_code(config['preset'])} at size {_code(config['size'])}"
    text = f" It was trained with {how} for {provenance.step:,} steps"
    text += f" ({provenance.epochs:,.1f} epochs)"
    if provenance.origin is not None and provenance.origin.kind == "from":
        text += f", starting from {_code(provenance.origin.path)}"
    return f"{text}. `config.json` holds the settings."


def _section(title: str, values: Mapping[str, Any]) -> Sequence[str]:
    shown = {name: f"{v:.4g}" if isinstance(v, float) else v for name, v in values.items()}
    lines = [f"- {_code(name)}: {_code(value)}" for name, value in shown.items()]
    return [f"## {title}", "\n".join(lines)] if lines else []


def _code(value: Any) -> str:
    text = " ".join(str(value).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
