"""Writes `metrics.jsonl`, which is reproducible, and `timing.jsonl`, which is not."""

import gzip
import json
import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dalsegno.config.schema import LogConfig
from dalsegno.engine.steps.learner import StepReport
from dalsegno.engine.tracking.console import ProgressDisplay, validation_lines
from dalsegno.engine.tracking.dashboards import open_dashboards
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.progress import Progress
from dalsegno.runs.record import Metrics, RunRecord
from dalsegno.storage import drop_torn_line, write_atomically

logger = logging.getLogger(__name__)

_LOSS_SMOOTHING = 0.9


@dataclass
class Pace:
    steps: int = 0
    examples: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0

    def add(self, examples: int, seconds: float, waiting_seconds: float) -> None:
        self.steps += 1
        self.examples += examples
        self.seconds += seconds
        self.waiting_seconds += waiting_seconds

    @property
    def examples_per_second(self) -> float | None:
        return self.examples / self.seconds if self.seconds else None


class Tracker:
    """Every process keeps the running means, and only the main one writes."""

    def __init__(
        self,
        folder: RunFolder,
        record: RunRecord,
        config: LogConfig,
        progress: Progress,
        history: bytes,
        *,
        is_main: bool,
    ) -> None:
        """`history` is the log as the checkpoint has it. Later rows are cut, and come again."""
        self._folder = folder
        self._timeline = record.timeline
        self._progress = progress
        self._is_main = is_main
        self._first_step = progress.step
        self._packed_rows = b""
        self._unpacked_rows = bytearray(history)
        self._smooth_loss: float | None = None
        self._since_row = Pace()
        self.pace = Pace()
        """This process's steps, without its first, which pays for warming up."""
        self._dashboards = []
        if is_main:
            write_atomically(folder.metrics_file, history)
            drop_torn_line(folder.timing_file)
            self._write_timing(event="start")
            self._dashboards = open_dashboards(config, folder, record, progress.step)
        visible = is_main and config.level in ("debug", "info")
        self._display = ProgressDisplay(progress.step, record.timeline.total_steps, visible=visible)

    def add_step(self, report: StepReport, seconds: float, waiting_seconds: float) -> None:
        progress = self._progress
        for name, value in report.values.items():
            if math.isfinite(value):
                total, count = progress.unlogged.get(name, (0.0, 0))
                progress.unlogged[name] = (total + value, count + 1)
        progress.rates.update(report.rates)
        for phase, reason in report.skipped.items():
            self._write_row({"skipped": phase, "reason": reason})

        self._since_row.add(report.examples, seconds, waiting_seconds)
        if progress.step > self._first_step + 1:
            self.pace.add(report.examples, seconds, waiting_seconds)
        if (loss := report.values.get("loss")) is not None:
            previous = loss if self._smooth_loss is None else self._smooth_loss
            self._smooth_loss = _LOSS_SMOOTHING * previous + (1 - _LOSS_SMOOTHING) * loss
        pace = self.pace if self.pace.steps else Pace(1, report.examples, seconds)
        rate = pace.examples_per_second or 0.0
        self._display.show(progress.step, self._smooth_loss, rate, pace.seconds / pace.steps)

    def write_training_row(self) -> None:
        """The means since the last row, if any update was made."""
        progress = self._progress
        if "loss" in progress.unlogged:
            means = {name: total / count for name, (total, count) in progress.unlogged.items()}
            epoch = round(self._timeline.epochs_done(progress.step), 6)
            self._write_row({"epoch": epoch, **means, **progress.rates})
            progress.unlogged = {}
        pace, self._since_row = self._since_row, Pace()
        if pace.steps and self._is_main:
            self._write_timing(
                seconds_per_step=pace.seconds / pace.steps,
                examples_per_second=pace.examples_per_second,
                data_wait=pace.waiting_seconds / pace.seconds,
            )

    def write_validation_row(self, metrics: Metrics) -> None:
        self._write_row({f"val/{name}": value for name, value in metrics.items()})
        logger.info("%s", "\n".join(validation_lines(self._progress.step, metrics)))

    def packed_history(self) -> bytes:
        """The log as gzip. Members concatenate, so each row is compressed once."""
        if self._unpacked_rows:
            self._packed_rows += gzip.compress(self._unpacked_rows, compresslevel=1, mtime=0)
            self._unpacked_rows.clear()
        return self._packed_rows

    def restore_log(self) -> None:
        """Write the whole log again, durably, even if it was deleted during the run."""
        if self._is_main:
            write_atomically(self._folder.metrics_file, gzip.decompress(self.packed_history()))

    def close(self) -> None:
        self._display.close()
        for dashboard in self._dashboards:
            with suppress(OSError):
                dashboard.close()

    def _write_row(self, values: dict[str, Any]) -> None:
        if not self._is_main:
            return
        step = self._progress.step
        self._unpacked_rows += _append(self._folder.metrics_file, {"step": step, **values})
        numbers = {name: value for name, value in values.items() if isinstance(value, float)}
        for dashboard in self._dashboards:
            dashboard.log(step, numbers)

    def _write_timing(self, **values: Any) -> None:
        row = {"step": self._progress.step, "time": round(time.time(), 3), **values}
        _append(self._folder.timing_file, row)


def _append(path: Path, row: dict[str, Any]) -> bytes:
    line = json.dumps(row).encode() + b"\n"
    with path.open("ab") as file:
        file.write(line)
    return line
