"""Messages and progress on standard error, and the same messages in `train.log`."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich.cells import cell_len
from rich.text import Text

from dalsegno.driver.progress import progress_bar
from dalsegno.escaping import escape_controls
from dalsegno.messages import ProgressTimer
from dalsegno.urls import redact

logger = logging.getLogger(__name__)

_COLUMNS = 100


class ProgressDisplay:
    """A bar on a terminal. Elsewhere, and in `train.log`, a plain line now and then."""

    def __init__(self, step: int, total_steps: int, *, visible: bool) -> None:
        self._total_steps = total_steps
        self._timer = ProgressTimer(due_at_once=True)
        self._has_bar = visible and sys.stderr.isatty()
        self._bar = progress_bar("{task.description}")
        self._task = self._bar.add_task("", total=total_steps, completed=step)
        if self._has_bar:
            self._bar.start()

    def show(self, step: int, loss: float | None, rate: float, seconds_per_step: float) -> None:
        is_line_due = self._timer.is_due()
        if not (self._has_bar or is_line_due):
            return
        left = timedelta(seconds=round((self._total_steps - step) * seconds_per_step))
        shown_loss = "-" if loss is None else f"{loss:.4g}"
        text = f"loss {shown_loss}  {rate:.1f} examples/s  {left} left"
        self._bar.update(self._task, completed=step, description=text)
        if is_line_due:
            extra = {"file_only": self._has_bar}
            logger.info("step %d/%d  %s", step, self._total_steps, text, extra=extra)

    def close(self) -> None:
        if self._has_bar:
            self._bar.stop()


def validation_lines(step: int, metrics: Mapping[str, float | None]) -> list[str]:
    """The scores in lines of at most 100 columns, each name beside its value."""
    heading = f"step {step}  validation:"
    room = _COLUMNS - len(heading) - 1
    rows: list[str] = []
    for name, value in metrics.items():
        if value is None:
            continue
        # Names may come from users' corpora and classes, in any script and of any length.
        score = Text(escape_controls(name).expandtabs(1).replace("\n", " "))
        score.truncate(room - len(f" {value:.4g}"), overflow="ellipsis")
        cell = f"{score.plain} {value:.4g}"
        if rows and cell_len(f"{rows[-1]}  {cell}") <= room:
            rows[-1] += f"  {cell}"
        else:
            rows.append(cell)
    first, *rest = rows or ["no score"]
    return [f"{heading} {first}", *(f"{' ' * len(heading)} {row}" for row in rest)]


class RunLog(logging.Handler):
    """Holds messages until the run folder exists, then appends them to its log."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._waiting: list[str] = []
        self._path: Path | None = None

    def write_to(self, path: Path) -> None:
        self._path = path

    def emit(self, record: logging.LogRecord) -> None:
        first, *others = escape_controls(redact(self.format(record))).split("\n")
        self._waiting.append("\n  ".join([first, *others]) + "\n")
        if self._path is not None:
            lines, self._waiting = self._waiting, []
            # A full disk is reported by the checkpoint that it stops.
            with suppress(OSError), self._path.open("a", errors="backslashreplace") as file:
                file.writelines(lines)


@contextmanager
def capturing_run_log(level: str) -> Iterator[RunLog]:
    package = logging.getLogger("dalsegno")
    run_log = RunLog()
    run_log.setLevel(logging.DEBUG if level == "debug" else logging.INFO)
    package.addHandler(run_log)
    try:
        yield run_log
    finally:
        package.removeHandler(run_log)
