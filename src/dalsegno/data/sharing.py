"""Lets the splits that a command opens one after another come from one reading of the data."""

import gc
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_shared: ContextVar[dict[Hashable, Any] | None] = ContextVar("shared", default=None)


@contextmanager
def sharing_listings() -> Iterator[None]:
    """In this block, data is read and divided only once, however many splits are opened."""
    token = _shared.set({} if (outer := _shared.get()) is None else outer)
    was_collecting = gc.isenabled()
    gc.disable()  # rows are made by the million and hold no cycles
    try:
        yield
    finally:
        _shared.reset(token)
        if was_collecting:
            gc.enable()


def shared(key: Hashable, compute: Callable[[], Result]) -> Result:
    """What `compute` gives, once for each key within `sharing_listings`."""
    results = _shared.get()
    if results is None:
        return compute()
    if key not in results:
        results[key] = compute()
    return results[key]


def warn_once(text: str) -> None:
    shared(("warning", text), lambda: logger.warning("%s", text))


@contextmanager
def writing_if_possible() -> Iterator[None]:
    """For what the cache keeps only to save time."""
    try:
        yield
    except OSError as error:
        warn_once(f"The index cannot be saved ({error.strerror}). See DALSEGNO_CACHE.")
