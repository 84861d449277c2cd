"""Prints the package's log messages on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_package = logging.getLogger("dalsegno")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            # Looked up each time, because a progress bar redirects it.
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def printing_messages(level: str = "info") -> Iterator[None]:
    """Print for the length of a block. An inner block takes over from an outer one."""
    outer = [handler for handler in _package.handlers if isinstance(handler, _Printer)]
    before = _package.level, _package.propagate
    printer = _Printer(level.upper())
    for handler in outer:
        _package.removeHandler(handler)
    _package.addHandler(printer)
    _package.setLevel(logging.DEBUG)
    _package.propagate = False
    try:
        yield
    finally:
        _package.removeHandler(printer)
        for handler in outer:
            _package.addHandler(handler)
        _package.setLevel(before[0])
        _package.propagate = before[1]
