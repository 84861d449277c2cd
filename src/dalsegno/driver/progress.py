"""Shows how many items are done: a bar on a terminal, and elsewhere a line now and then."""

import logging
import sys
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


class ItemProgress:
    def __init__(self, total: int, noun: str) -> None:
        self._total, self._noun, self._done = total, noun, 0
        self._began = self._printed_at = time.monotonic()
        self._has_bar = sys.stderr.isatty() and total > 1 and logger.isEnabledFor(logging.INFO)
        self._bar = Progress(
            MofNCompleteColumn(),
            BarColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._has_bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_bar:
            self._bar.stop()

    def advance(self, count: int) -> None:
        self._done += count
        now = time.monotonic()
        if self._has_bar:
            self._bar.advance(self._task, count)
        elif count and now - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self._printed_at = now
            seconds = (now - self._began) * (self._total - self._done) / self._done
            done = f"{self._done:,} of {self._total:,} {self._noun}"
            logger.info("Done with %s; %s left.", done, timedelta(seconds=round(seconds)))
