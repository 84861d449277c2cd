"""The run folder: its record, its lock and its checkpoints."""

import itertools
import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from dalsegno.config.yaml_files import dump_yaml
from dalsegno.errors import InputError
from dalsegno.runs.checkpoint import (
    CHECKSUMS_FILE,
    FROZEN_FILE,
    Checkpoint,
    DamagedCheckpoint,
    checkpoint_name,
    frozen_files_in,
    step_of,
)
from dalsegno.runs.lock import locked
from dalsegno.runs.migrate import FORMAT_VERSION
from dalsegno.runs.record import RunRecord
from dalsegno.storage import (
    Damaged,
    read_patiently,
    read_versioned_json,
    remove_folder,
    remove_partials,
    versioned_json,
    write_atomically,
)

logger = logging.getLogger(__name__)

_TOO_LARGE = ".out-of-memory-at-"


@dataclass(frozen=True)
class ScoredCheckpoint:
    step: int
    score: float | None
    path: Path


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "run.json"
        self.config_file = path / "config.yaml"
        self.metrics_file = path / "metrics.jsonl"
        self.timing_file = path / "timing.jsonl"
        self.probes_file = path / "probes.jsonl"
        self.trace_file = path / "trace.json"
        self.log_file = path / "train.log"
        self.report_file = path / "report.html"
        self.tensorboard = path / "tensorboard"
        self.samples = path / "samples"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"

    def is_run(self) -> bool:
        return self.record_file.is_file() or bool(self.checkpoint_steps())

    def read_record(self) -> RunRecord:
        if not self.is_run():
            raise InputError(
                "it is not a run", path=self.path, remedy="Name the --out folder of a run."
            )
        try:
            return RunRecord.model_validate(read_versioned_json(self.record_file, FORMAT_VERSION))
        except Damaged:
            if not self.checkpoint_steps():
                raise
            state = "damaged" if self.record_file.exists() else "missing"
            logger.warning("%s is %s; using the newest checkpoint's copy.", self.record_file, state)
            return self.newest_checkpoint().state.record.model_copy(update={"started": True})
        except ValidationError as error:
            raise InputError(
                "it is not the record of a run",
                path=self.record_file,
                remedy="If this is a run, delete the file: each checkpoint holds a copy.",
            ) from error

    def write_record(self, record: RunRecord, *, with_config: bool = True) -> None:
        """`config.yaml` is slow to write, and does not change between two starts."""
        content = versioned_json(record.model_dump(mode="json"), FORMAT_VERSION)
        if with_config:  # it has no version of its own, so it must never be older than the record
            self.config_file.unlink(missing_ok=True)
        write_atomically(self.record_file, content)
        if with_config:
            write_atomically(self.config_file, dump_yaml(record.config).encode())

    def checkpoint_path(self, step: int) -> Path:
        return self.checkpoints / checkpoint_name(step)

    def checkpoint_steps(self) -> list[int]:
        steps = read_patiently(
            lambda folder: [step_of(path) for path in folder.glob("step-*")], self.checkpoints
        )
        return sorted(step for step in steps if step is not None)

    def newest_checkpoint(self) -> Checkpoint:
        """The newest one that is whole. Damaged ones are reported and passed over."""
        for step in reversed(self.checkpoint_steps()):
            try:
                return Checkpoint.open(self.checkpoint_path(step))
            except DamagedCheckpoint as damage:
                logger.warning("A checkpoint is damaged, so it is not used. %s", damage.summary)
        raise InputError(
            "it holds no usable checkpoint",
            path=self.checkpoints,
            remedy="Restore one from a copy, or train into another --out. Nothing was changed.",
        )

    def ranked_checkpoints(self, record: RunRecord) -> list[ScoredCheckpoint]:
        """Best first; then those without a score, newest first."""
        found = []
        for step in self.checkpoint_steps():
            with suppress(DamagedCheckpoint):
                checkpoint = Checkpoint.peek(self.checkpoint_path(step))
                metrics = checkpoint.metrics_in(record)
                score = metrics.get(record.monitor.metric) if record.monitor else None
                found.append(ScoredCheckpoint(step, score, checkpoint.path))

        def rank(checkpoint: ScoredCheckpoint) -> tuple[bool, float, int]:
            if checkpoint.score is None or record.monitor is None:
                return True, 0.0, -checkpoint.step
            return False, record.monitor.cost(checkpoint.score), checkpoint.step

        return sorted(found, key=rank)

    def prune_checkpoints(self, newest: int, also: Collection[int]) -> None:
        for step in self.checkpoint_steps()[: -max(newest, 2)]:
            try:
                if step not in also:
                    remove_folder(self.checkpoint_path(step))
            except OSError as error:
                logger.warning("An old checkpoint cannot be deleted for now: %s", error)
        with suppress(OSError):  # where a checkpoint cannot say what it needs, all stay
            kept = map(self.checkpoint_path, self.checkpoint_steps())
            needed = frozen_files_in((path / CHECKSUMS_FILE).read_bytes() for path in kept)
            for path in self.checkpoints.iterdir():
                if FROZEN_FILE.fullmatch(path.name) and path.name not in needed:
                    path.unlink()

    def note_too_large(self, micro_batch_size: int) -> None:
        """An empty file for the next start. Any process may leave it, as the others are waiting."""
        (self.path / f"{_TOO_LARGE}{micro_batch_size}").touch()

    def too_large(self) -> int | None:
        """The micro-batch size at which the last start ran out of memory."""
        sizes = (path.name.removeprefix(_TOO_LARGE) for path in self.path.glob(f"{_TOO_LARGE}*"))
        return min((int(each) for each in sizes if each.isdecimal()), default=None)

    def forget_run(self) -> None:
        """Delete the record and the checkpoints of a run that has never trained here."""
        remove_folder(self.checkpoints)
        self.config_file.unlink(missing_ok=True)
        self.record_file.unlink(missing_ok=True)

    def set_aside(self) -> Path:
        """Rename the run to a free name beside it, and return that."""
        path = self.path.resolve()
        names = (path.with_name(f"{path.name}.old-{number}") for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        try:
            with locked(path):
                path.rename(aside)
            path.mkdir()
        except OSError as error:
            raise InputError(
                f"it cannot be set aside: {error.strerror}",
                path=self.path,
                remedy="Choose another folder for the new run.",
            ) from error
        return aside

    def rewind(self, step: int) -> None:
        """Clear the way for training on from `step`. Damaged checkpoints are set aside."""
        for folder in (self.path, self.checkpoints, self.samples):
            remove_partials(folder)
        for note in self.path.glob(f"{_TOO_LARGE}*"):
            note.unlink()
        for later in self.checkpoint_steps():
            if later > step:
                aside = self.checkpoints / f"damaged-{checkpoint_name(later)}"
                remove_folder(aside)
                self.checkpoint_path(later).rename(aside)
