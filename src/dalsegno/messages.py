"""Prints the package's log messages on standard error."""

import io
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from dalsegno.escaping import escape_controls, escape_message
from dalsegno.urls import redact

_package = logging.getLogger("dalsegno")

_SECONDS_BETWEEN_LINES = 15


class ProgressTimer:
    """Spaces out the lines by which long work shows that it goes on."""

    def __init__(self, *, due_at_once: bool = False) -> None:
        self._printed_at = -float("inf") if due_at_once else time.monotonic()

    def is_due(self) -> bool:
        """Whether to print a line now. The next is then due a while later."""
        if time.monotonic() - self._printed_at < _SECONDS_BETWEEN_LINES:
            return False
        self._printed_at = time.monotonic()
        return True


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            prefix = "warning: " if record.levelno == logging.WARNING else ""
            print_message(prefix + escape_message(record.getMessage()))


def print_message(text: str) -> None:
    with suppress(OSError):  # after a hangup there is no terminal
        # Looked up each time, because a progress bar redirects it.
        print(escape_controls(redact(text)), file=sys.stderr, flush=True)


class EscapingStream(io.TextIOBase):
    """Passes text on with its control characters escaped."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(escape_controls(text))
        return len(text)

    def flush(self) -> None:
        if not self._stream.closed:
            self._stream.flush()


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


@contextmanager
def without_warnings() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)
