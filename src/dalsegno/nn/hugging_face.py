"""Reads networks with the transformers library. Code that comes with one is never run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from safetensors import SafetensorError

from dalsegno.engine.randomness import seeded
from dalsegno.errors import InputError, import_extra


def absolute_if_folder(name: str) -> str:
    """For config keys that name a network, so that a run continues from any working folder."""
    folder = Path(name).expanduser()
    return str(folder.absolute()) if folder.is_dir() else name


def import_transformers() -> ModuleType:
    return import_extra("transformers", extra="pretrained", purpose="A pretrained network")


@contextmanager
def reading(name: str, remedy: str) -> Iterator[ModuleType]:
    """Yield the library, and turn its failures into errors that give the `remedy`."""
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise InputError("there is no such folder", path=name, remedy=remedy)
    transformers = import_transformers()
    verbosity = transformers.logging.get_verbosity()
    shows_progress = transformers.logging.is_progress_bar_enabled()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it lists the heads and decoders that we leave out
    try:
        # It draws the weights that the files lack, and a run pins even unused ones by hash.
        with seeded("pretrained"):
            yield transformers
    except (OSError, ValueError, KeyError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{name} cannot be loaded: {reason}", remedy=remedy) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_progress:
            transformers.logging.enable_progress_bar()
