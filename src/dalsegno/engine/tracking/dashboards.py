"""Mirrors metric rows to TensorBoard and Weights & Biases."""

import sys
import time
import uuid
from collections.abc import Mapping
from types import ModuleType
from typing import Protocol

from dalsegno.config.schema import LogConfig
from dalsegno.errors import import_extra
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import RunRecord
from dalsegno.urls import redact


class Dashboard(Protocol):
    def log(self, step: int, values: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...


class TensorBoard:
    """Writes in the caller's thread, so that a full disk is an error and not a hang."""

    def __init__(self, folder: RunFolder, first_step: int) -> None:
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2

        self._event = event_pb2.Event
        folder.tensorboard.mkdir(exist_ok=True)
        prefix = str(folder.tensorboard.absolute() / "events")
        self._writer = EventsWriter(prefix, f".{uuid.uuid4().hex[:8]}")
        # TensorBoard drops what an earlier process logged from this step on.
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._writer.write_event(
            self._event(wall_time=time.time(), step=first_step + 1, session_log=start)
        )

    def log(self, step: int, values: Mapping[str, float]) -> None:
        event = self._event(wall_time=time.time(), step=step)
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class WeightsAndBiases:
    """Uses the run's own id, so that a continued run stays one W&B run."""

    def __init__(self, folder: RunFolder, record: RunRecord, project: str) -> None:
        typed, sys.argv = sys.argv, list(map(redact, sys.argv))  # W&B uploads the command line
        try:
            self._run = import_wandb().init(
                project=project,
                id=record.id,
                resume="allow",
                name=folder.path.absolute().name,
                dir=folder.path,
                settings={"console": "off"},
            )
        finally:
            sys.argv = typed
        self._run.config.update(record.config, allow_val_change=True)
        # W&B's own step cannot go back, and a resumed run repeats the steps after its checkpoint.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({"step": step, **values})

    def close(self) -> None:
        self._run.finish()


def import_wandb() -> ModuleType:
    return import_extra("wandb", extra="wandb", purpose="log.wandb_project")


def open_dashboards(
    config: LogConfig, folder: RunFolder, record: RunRecord, first_step: int
) -> list[Dashboard]:
    dashboards: list[Dashboard] = []
    if config.tensorboard:
        dashboards.append(TensorBoard(folder, first_step))
    if config.wandb_project:
        dashboards.append(WeightsAndBiases(folder, record, config.wandb_project))
    return dashboards
