"""Finds where a job starts: afresh, from its folder's newest checkpoint, or as a branch."""

import logging
from contextlib import ExitStack, suppress

from dalsegno.engine.environment import torch_settings
from dalsegno.engine.mirror.mirror import Mirror
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare import continuity, preparation
from dalsegno.engine.prepare.continuity import MICRO_BATCH_KEY
from dalsegno.engine.prepare.job import Job
from dalsegno.engine.prepare.micro_batch_search import largest_that_fits
from dalsegno.engine.prepare.preparation import Prepared
from dalsegno.engine.save.model_folder import verify_model
from dalsegno.errors import InputError
from dalsegno.runs import changes as run_changes
from dalsegno.runs.checkpoint import Checkpoint, DamagedCheckpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.lock import locked
from dalsegno.runs.record import Amendment, RunRecord
from dalsegno.storage import Damaged

logger = logging.getLogger(__name__)


class Starter:
    """The folder's lock and the run's arithmetic settings last as long as `resources`."""

    def __init__(self, job: Job, cluster: Cluster, mirror: Mirror, resources: ExitStack) -> None:
        self._job = job
        self._config = job.settings.config
        self._cluster = cluster
        self._mirror = mirror
        self._resources = resources
        self._folder = RunFolder(job.out)
        self._is_locked = False

    def prepare(self) -> tuple[Prepared, Checkpoint | None] | None:
        """None means that the run is finished and that the job asks for nothing more."""
        previous = None if self._job.fresh else self._cluster.on_main(self._open_existing_run)
        previous = self._mirror.fetch(previous, lock=self._lock_new_folder)
        if previous is not None:
            with self._mirror.undoing_fetch_if_refused():
                return self._continue(previous)
        if self._job.branch is not None:
            return self._branch(Checkpoint.open(self._job.branch))
        size, threads, _, candidates = self._settle_arithmetic(None)
        prepared = preparation.prepare_new(self._job, self._cluster, size, threads)
        if candidates:
            prepared.record.micro_batch_size = largest_that_fits(
                prepared, self._cluster, candidates
            )
        if self._job.examine is not None:
            self._job.examine(prepared, self._cluster, None, None)
        return prepared, None

    def claim_folder(self, record: RunRecord, step: int) -> None:
        """The first write of a start. Only the main process calls it."""
        self._lock_new_folder()
        self._folder.write_record(record)
        self._folder.rewind(step)

    def _lock_new_folder(self) -> None:
        if not self._is_locked:
            if self._job.fresh and self._folder.is_run():
                logger.warning("The run that was here is now in %s.", self._folder.set_aside())
            self._lock()
            if self._folder.is_run():
                raise InputError(
                    "another trainer started a run here in the meantime",
                    path=self._folder.path,
                    remedy="Wait for it, or choose another --out.",
                )

    def _open_existing_run(self) -> RunRecord | None:
        """Lock the run, and return its record if it has ever had a checkpoint."""
        if not self._folder.is_run():
            return None
        self._lock()
        record = self._folder.read_record()
        return record if record.started or self._folder.checkpoint_steps() else None

    def _lock(self) -> None:
        self._resources.enter_context(locked(self._folder.path))
        self._is_locked = True

    def _settle_arithmetic(self, previous: RunRecord | None) -> continuity.Arithmetic:
        too_large = None if self._job.fresh else self._cluster.on_main(self._folder.too_large)
        settled = continuity.settle_arithmetic(self._config, self._cluster, previous, too_large)
        self._resources.enter_context(
            torch_settings(self._config.train, settled.threads, self._cluster.device)
        )
        return settled

    def _continue(self, previous: RunRecord) -> tuple[Prepared, Checkpoint] | None:
        preparation.require_same_origin(self._job, previous)
        is_whole = previous.outcome is not None and self._cluster.on_main(self._has_whole_model)
        if is_whole and self._asks_for_nothing_more(previous):
            return None
        checkpoint = self._cluster.on_main(self._folder.newest_checkpoint)
        amend = self._job.amend
        if previous.amendments and previous.amendments[-1].step > checkpoint.step:
            logger.warning("Amendments after step %d now apply from there.", checkpoint.step)
            previous, amend = checkpoint.state.record, True
        prepared = self._prepare_from(previous, checkpoint.step, amend=amend)
        continuity.warn_of_other_environment(previous, prepared.record)
        logger.info("Continuing from step %d.", checkpoint.step)
        return prepared, checkpoint

    def _has_whole_model(self) -> bool:
        try:
            verify_model(self._folder.model)
        except Damaged as damage:
            if self._folder.model.is_dir():
                logger.warning("The model is damaged, so it is exported again. %s", damage.summary)
            return False
        return True

    def _asks_for_nothing_more(self, previous: RunRecord) -> bool:
        train, before = self._config.train, previous.config["train"]
        if (train.steps, train.epochs) != (before["steps"], before["epochs"]):
            return False
        is_moved = str(self._config.data.path) != str(previous.config["data"]["path"])
        is_unpinned = bool(previous.unpinned) and not self._job.amend
        if is_unpinned and is_moved:
            logger.warning("An earlier release finished this run, so its data is not compared.")
        if is_unpinned or (self._config.data.is_gone and not is_moved):
            return not run_changes.config_changes(previous.config, self._config)
        step = previous.outcome.step if previous.outcome else 0
        record = self._prepare_from(previous, step, amend=self._job.amend).record
        return record.amendments == previous.amendments

    def _checkpoint_if_whole(self, step: int) -> Checkpoint | None:
        """A finished run needs none, so its checkpoints may be gone."""
        with suppress(DamagedCheckpoint):
            return Checkpoint.open(self._folder.checkpoint_path(step))
        return None

    def _branch(self, checkpoint: Checkpoint) -> tuple[Prepared, Checkpoint]:
        parent = checkpoint.state.record
        prepared = self._prepare_from(parent, checkpoint.step, amend=True, keep_id=False)
        prepared.record.origin = preparation.branch_origin(checkpoint)
        prepared.record.restarts = []
        logger.info("Branching from step %d of %s.", checkpoint.step, checkpoint.path)
        return prepared, checkpoint

    def _prepare_from(
        self, previous: RunRecord, step: int, *, amend: bool, keep_id: bool = True
    ) -> Prepared:
        changes = run_changes.config_changes(previous.config, self._config)
        size, threads, arithmetic_changes, candidates = self._settle_arithmetic(previous)
        changes.update(arithmetic_changes)
        if changes and not amend:  # before the data is read, which can take long
            raise run_changes.refusal(changes)
        prepared = preparation.assemble(
            self._job.settings, previous.facts, self._cluster, size, threads
        )
        record, stored = prepared.record, previous.micro_batch_size
        if candidates:
            record.micro_batch_size = size = largest_that_fits(prepared, self._cluster, candidates)
            changes[MICRO_BATCH_KEY] = (stored, size)
        if self._job.examine is not None:
            checkpoint = self._cluster.on_main(lambda: self._checkpoint_if_whole(step))
            changes.update(self._job.examine(prepared, self._cluster, previous, checkpoint))
        preparation.carry_over(self._job, prepared, previous, step, changes, amend=amend)
        has_work = previous.outcome is None or record.timeline.total_steps > step
        if size != stored and MICRO_BATCH_KEY not in changes and has_work:
            logger.warning("From step %d on, micro-batches hold %d, not %d.", step, size, stored)
            record.amendments.append(
                Amendment(step=step, changes={MICRO_BATCH_KEY: (stored, size)})
            )
        if keep_id:
            record.id = previous.id
        return prepared
