"""Fetches a model folder from the Hugging Face Hub."""

import re
from pathlib import Path

from dalsegno.errors import InputError


def is_hub_name(name: str) -> bool:
    """`owner/name`, unless `owner` is a folder here: a mistyped path must not fetch a model."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name, re.ASCII)
    return match is not None and not Path(match[1]).exists()


def download_model(name: str) -> Path:
    import huggingface_hub

    try:
        # The config alone shows whether the rest is worth fetching.
        config = Path(huggingface_hub.hf_hub_download(name, "config.json"))
        if b'"format_version"' not in config.read_bytes():
            raise InputError(
                "it is on the Hub, but it is not a Dalsegno model",
                path=name,
                remedy="Name a folder that `dalsegno export` wrote.",
            )
        return Path(huggingface_hub.snapshot_download(name))
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"it is not a folder here, and the Hugging Face Hub did not supply it: {reason}",
            path=name,
            remedy="Check the name. For a private model, log in with `hf auth login`.",
        ) from error
