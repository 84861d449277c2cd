"""Lets a decoder take a path or an open file alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dalsegno.errors import InputError

Readable = Path | BinaryIO
"""A path, or a seekable binary file whose `name` is used in messages."""


def name_of(source: Readable) -> str:
    return str(source if isinstance(source, Path) else getattr(source, "name", "the given bytes"))


@contextmanager
def opened(source: Readable) -> Iterator[BinaryIO]:
    """The file, from its start. One that was open already stays open."""
    if not isinstance(source, Path):
        source.seek(0)
        yield source
        return
    try:
        if source.exists() and not source.is_file():  # opening a FIFO would wait for a writer
            raise InputError("it is not a regular file", path=source, remedy="Check the path.")
        file = source.open("rb")
    except FileNotFoundError as error:
        raise InputError("there is no such file", path=source, remedy="Check the path.") from error
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
        raise InputError(cause, path=source, remedy="Check its path and permissions.") from error
    with file:
        yield file
