"""Fetches models from the Hugging Face Hub, into its usual cache."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from dalsegno.errors import InputError

# A repository often holds the same weights for several frameworks, and code. These are left there.
_DESCRIPTIONS = ["*.json", "*.txt", "*piece.model"]
WEIGHTS_FILE = "model.safetensors"
_WEIGHTS = ([WEIGHTS_FILE, "model-*.safetensors"], ["pytorch_model*.bin"])


def is_hub_name(name: str | Path) -> bool:
    """`owner/name[@REVISION]`, unless `owner` is a folder here: a typo must not fetch a model."""
    match = re.fullmatch(
        r"(\w[\w.-]*)/\w[\w.-]*(@\w[\w./-]*)?", split_language(str(name))[0], re.ASCII
    )
    return match is not None and not Path(match[1]).exists()


def split_language(name: str) -> tuple[str, str | None]:
    """`NAME#LANGUAGE` chooses one of a checkpoint's adapters, unless a folder has that name."""
    match = re.fullmatch(r"(.+)#([\w-]+)", name)
    return (match[1], match[2]) if match and not Path(name).exists() else (name, None)


def download_config(name: str) -> Path:
    """`config.json` alone, which shows whether the rest is worth fetching."""
    return download_file(name, "config.json")


def download_file(name: str, file: str) -> Path:
    import huggingface_hub

    repository, revision = _split_revision(name)
    with _asking_hub(name):
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))


def download_files(
    name: str, patterns: Sequence[str] = ("*",), revision: str | None = None
) -> Path:
    """The repository's folder, with at least the files that match."""
    import huggingface_hub

    repository, named = _split_revision(name)
    with _asking_hub(name):
        return Path(
            huggingface_hub.snapshot_download(
                repository, allow_patterns=list(patterns), revision=revision or named
            )
        )


def download_transformers_model(name: str, *, weights: bool = True) -> Path:
    """The descriptions, and the weights in the first format that the repository has."""
    for patterns in _WEIGHTS if weights else [[]]:
        folder = download_files(name, [*_DESCRIPTIONS, *patterns])
        if any(any(folder.glob(pattern)) for pattern in patterns):
            break
    return folder


def cached_weights(name: str) -> tuple[str, Path] | None:
    """`owner/name@COMMIT` and its `WEIGHTS_FILE`, if the cache has that. Nothing is fetched."""
    import huggingface_hub

    repository, revision = _split_revision(name)
    found = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision)
    if not isinstance(found, str):
        return None
    return f"{repository}@{Path(found).parent.name}", Path(found)


def _split_revision(name: str) -> tuple[str, str | None]:
    repository, _, revision = split_language(name)[0].partition("@")
    return repository, revision or None


@contextmanager
def _asking_hub(name: str) -> Iterator[None]:
    from huggingface_hub import errors, utils

    log_in = "log in with `hf auth login`"
    try:
        with nullcontext() if sys.stderr.isatty() else utils.disable_progress_bars():
            yield
    except errors.GatedRepoError as error:
        raise InputError(
            "it is gated on the Hugging Face Hub, and you have no access",
            path=name,
            remedy=f"Accept its terms at https://huggingface.co/{_split_revision(name)[0]}, "
            f"and {log_in}.",
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            "it is missing: it is not a folder here, and was not found on the Hugging Face Hub",
            path=name,
            remedy=f"Check the name. For a private model, {log_in}.",
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(
            "its repository on the Hugging Face Hub has no such revision",
            path=name,
            remedy="After the @, name a branch, a tag or a commit.",
        ) from error
    except (OSError, ValueError, errors.EntryNotFoundError) as error:
        is_remote = not isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and is_remote:
            raise InputError(
                "it is of another kind: its repository on the Hub has no config.json",
                path=name,
                remedy="Name a transformers or Dalsegno model. `dalsegno import` reads others.",
            ) from error
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"it is not a folder here, and the Hugging Face Hub did not supply it: {reason}",
            path=name,
            remedy=f"Check the name and the network. For a private or gated model, {log_in}.",
        ) from error
