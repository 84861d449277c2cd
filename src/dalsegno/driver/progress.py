"""Shows how much is done: a bar on a terminal, and elsewhere a line now and then."""

import logging
import sys
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from dalsegno.messages import ProgressTimer

logger = logging.getLogger(__name__)


def progress_bar(last_column: TimeRemainingColumn | str) -> Progress:
    return Progress(
        MofNCompleteColumn(),
        BarColumn(),
        last_column,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )


class ItemProgress:
    def __init__(self, total: int, noun: str) -> None:
        self._total, self._noun, self._done = total, noun, 0
        self._began, self._timer = time.monotonic(), ProgressTimer()
        self._has_bar = sys.stderr.isatty() and total > 1 and logger.isEnabledFor(logging.INFO)
        self._bar = progress_bar(TimeRemainingColumn())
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
        if self._has_bar:
            self._bar.advance(self._task, count)
        elif count and self._timer.is_due():
            seconds = (time.monotonic() - self._began) * (self._total - self._done) / self._done
            done = f"{self._done:,} of {self._total:,} {self._noun}"
            logger.info("Done with %s; %s left.", done, timedelta(seconds=round(seconds)))
