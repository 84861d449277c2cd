"""`train.profile`: a trace of a few steps, then a verdict on whether data or compute limits."""

import logging
from pathlib import Path
from typing import Any

import torch

from dalsegno.engine.tracking.tracker import Pace

logger = logging.getLogger(__name__)

_UNTRACED_STEPS = 2
_TRACED_STEPS = 3
_JUDGED_STEPS = 30
_HARMLESS_WAIT = 0.05


class Profile:
    """Tracing slows compute and so hides waiting. The verdict comes from the steps after it."""

    def __init__(self, trace_file: Path, workers: int) -> None:
        self._trace_file = trace_file
        self._workers = workers
        self._steps = 0
        self._pace = Pace()
        schedule = torch.profiler.schedule(
            wait=_UNTRACED_STEPS - 1, warmup=1, active=_TRACED_STEPS, repeat=1
        )
        self._profiler: torch.profiler.profile | None = torch.profiler.profile(
            schedule=schedule, on_trace_ready=self._write_trace, record_shapes=True, acc_events=True
        )
        self._profiler.start()

    def add_step(self, examples: int, seconds: float, waiting_seconds: float) -> None:
        if self._profiler is None:
            return
        self._profiler.step()
        self._steps += 1
        if self._steps > _UNTRACED_STEPS + _TRACED_STEPS:
            self._pace.add(examples, seconds, waiting_seconds)
        if self._pace.steps == _JUDGED_STEPS:
            self.close()

    def close(self) -> None:
        if self._profiler is not None:
            self._profiler.stop()
            self._profiler = None
            logger.info("%s", verdict(self._pace, self._workers))

    def _write_trace(self, profiler: Any) -> None:
        profiler.export_chrome_trace(str(self._trace_file))
        logger.info("Wrote %s. Perfetto or chrome://tracing shows it.", self._trace_file)


def verdict(pace: Pace, workers: int) -> str:
    if not pace.steps:
        return f"A profile needs more than {_UNTRACED_STEPS + _TRACED_STEPS} steps."
    share = pace.waiting_seconds / pace.seconds
    found = f"{share:.0%} of a {1000 * pace.seconds / pace.steps:.0f} ms step is waiting for data"
    if share < _HARMLESS_WAIT:
        return f"Compute is the limit: {found}."
    advice = f"With cores to spare, raise data.workers from {workers}."
    if share < 0.5:
        return f"Compute is the main limit, but {found}. {advice}"
    return f"Data is the limit: {found}. {advice}"
