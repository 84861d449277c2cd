"""The transformers library itself: its version, its noise and its failures."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from dalsegno.engine.randomness import seeded
from dalsegno.errors import DalsegnoError, InputError, import_extra

OLDEST_VERSION = "5.27"
"""Earlier ones leave weights that a file lacks uninitialised, and name Mimi's otherwise."""


def import_transformers() -> ModuleType:
    transformers = import_extra("transformers", extra="pretrained", purpose="A pretrained network")
    from packaging.version import Version

    if Version(transformers.__version__).release < Version(OLDEST_VERSION).release:
        raise InputError(
            f"transformers {transformers.__version__} is installed, and a pretrained network "
            f"needs {OLDEST_VERSION} or later",
            remedy=f'Upgrade it: pip install "transformers>={OLDEST_VERSION}".',
        )
    return transformers


@contextmanager
def reading(name: str, remedy: str) -> Iterator[ModuleType]:
    """Yield the library, and turn its failures into errors that give the `remedy`."""
    try:
        # It draws the weights that the files lack, and a run pins even unused ones by hash.
        with quiet_transformers() as transformers, seeded("pretrained"):
            yield transformers
    except (DalsegnoError, MemoryError):
        raise
    except Exception as error:  # a bad value in a config fails wherever it is first used
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{name} cannot be loaded: {reason}", remedy=remedy) from error


@contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    """Yield the library without its warnings, and without progress bars in a log."""
    transformers = import_transformers()
    verbosity = transformers.logging.get_verbosity()
    shows_progress = transformers.logging.is_progress_bar_enabled()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it lists the heads and decoders that we leave out
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_progress:
            transformers.logging.enable_progress_bar()


@contextmanager
def without_initial_weights() -> Iterator[None]:
    """Skip drawing weights that are about to be replaced, which takes seconds."""
    import_transformers()
    from transformers.initialization import no_init_weights

    with no_init_weights():
        yield
