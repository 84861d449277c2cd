"""Stopping at a step boundary on a signal, and not outliving a killed parent."""

import atexit
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)

_PARENT_POLL_SECONDS = 0.1
# A terminal's Ctrl-C reaches a process twice in quick succession: directly and through a launcher.
_IMPATIENT_AFTER_SECONDS = 1.0


@contextmanager
def handling_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def receive(number: int, _frame: object) -> None:
        handle(number)

    previous = {
        number: signal.signal(number, receive)
        for number in STOP_SIGNALS
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN  # under nohup
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            if signal.getsignal(number) is receive:  # see `hold_exit_status`
                signal.signal(number, signal.SIG_DFL if handler is None else handler)


class StopRequest:
    """Remembers the first signal. A second Ctrl-C stops without waiting for the checkpoint."""

    def __init__(self, max_minutes: float | None = None, minutes_used: float = 0.0) -> None:
        self.signal = 0
        self._received_at = 0.0
        self._deadline = time.monotonic() + 60 * ((max_minutes or math.inf) - minutes_used)

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def receive(self, number: int) -> None:
        waited = time.monotonic() - self._received_at
        if not self.signal:
            self.signal, self._received_at = number, time.monotonic()
        elif number == signal.SIGINT and waited > _IMPATIENT_AFTER_SECONDS:
            raise KeyboardInterrupt


def hold_exit_status(status: int) -> None:
    """Keep SIGTERM from replacing the status of a process that is on its way out.

    srun sends it to all other ranks as soon as one has ended, and reports the highest status.
    """
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda _number, _frame: sys.exit(status))
        # Python drops its handlers early in its shutdown, but leaves an ignored signal so.
        atexit.register(signal.signal, signal.SIGTERM, signal.SIG_IGN)


def exit_with_parent(parent: int) -> None:
    """End this process as soon as `parent` is gone, which SIGKILL gives it no chance to arrange."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
