"""Takes a job from its run folder as it is to a finished model."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import torch

from dalsegno.engine import building, continuity, preparation
from dalsegno.engine.checkpointing import CheckpointWriter
from dalsegno.engine.environment import torch_settings
from dalsegno.engine.job import Job
from dalsegno.engine.learner import Learner
from dalsegno.engine.loading import model_of_run
from dalsegno.engine.loop import Loop
from dalsegno.engine.model_folder import save_model
from dalsegno.engine.parallel.cluster import Cluster, PeerLost, outer_launcher
from dalsegno.engine.parallel.launch import launch
from dalsegno.engine.preparation import Prepared
from dalsegno.engine.randomness import seeded
from dalsegno.engine.signals import StopRequest, exit_with_parent, handling_stop_signals
from dalsegno.engine.tracking.console import capturing_run_log
from dalsegno.engine.tracking.dashboards import import_wandb
from dalsegno.engine.tracking.tracker import Tracker
from dalsegno.errors import DalsegnoError, InputError
from dalsegno.messages import printing_messages
from dalsegno.runs import changes as run_changes
from dalsegno.runs.checkpoint import Checkpoint, DamagedCheckpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.lock import locked
from dalsegno.runs.progress import Progress
from dalsegno.runs.record import Outcome, RunRecord

logger = logging.getLogger(__name__)


def run_job(job: Job) -> None:
    """Train here, or in the processes that the config asks for."""
    config = job.settings.config
    if config.log.wandb_project:
        import_wandb()
    launcher = outer_launcher()
    if launcher is None and config.train.processes > 1:
        launch(partial(run_job, job), config.train.processes)
        return
    if "TORCHELASTIC_RUN_ID" in os.environ:
        exit_with_parent(os.getppid())
    cluster = Cluster(config.train, launcher)
    with ExitStack() as resources:
        resources.enter_context(printing_messages(config.log.level if cluster.is_main else "error"))
        resources.enter_context(seeded(config.train.seed))
        _Training(job, cluster, resources).run()


class _Training:
    def __init__(self, job: Job, cluster: Cluster, resources: ExitStack) -> None:
        self._job = job
        self._config = job.settings.config
        self._cluster = cluster
        self._resources = resources
        self._folder = RunFolder(job.out)
        self._run_log = resources.enter_context(capturing_run_log(self._config.log.level))
        self._stop = StopRequest(self._config.train.max_minutes)
        self._is_locked = False

    def run(self) -> None:
        previous = self._cluster.on_main(self._open_existing_run)
        start: tuple[Prepared, Checkpoint | None] | None
        if previous is not None:
            start = self._continue(previous)
        elif self._job.branch is not None:
            start = self._branch(Checkpoint.open(self._job.branch))
        else:
            sizes = self._settle_arithmetic(None)[:2]
            start = preparation.prepare_new(self._job, self._cluster, *sizes), None
        if start is None:
            logger.info("%s is finished; nothing to do.", self._folder.path)
            return
        try:
            with _explaining_failures():
                self._train(*start)
        except DalsegnoError as error:
            logger.error("%s", error, extra={"file_only": True})
            raise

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

    def _settle_arithmetic(
        self, previous: RunRecord | None
    ) -> tuple[int, int, run_changes.Changes]:
        settled = continuity.settle_arithmetic(self._config, self._cluster, previous)
        self._resources.enter_context(torch_settings(self._config.train, settled[1]))
        return settled

    def _continue(self, previous: RunRecord) -> tuple[Prepared, Checkpoint] | None:
        """None means that the run is finished and that the job asks for nothing more."""
        preparation.require_same_origin(self._job, previous)
        is_whole = previous.outcome is not None and self._folder.model.is_dir()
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

    def _asks_for_nothing_more(self, previous: RunRecord) -> bool:
        train, before = self._config.train, previous.config["train"]
        if (train.steps, train.epochs) != (before["steps"], before["epochs"]):
            return False
        data = self._config.data.path
        if data is not None and not data.exists() and str(data) == previous.config["data"]["path"]:
            return not run_changes.config_changes(previous.config, self._config)
        step = previous.outcome.step if previous.outcome else 0
        record = self._prepare_from(previous, step, amend=self._job.amend).record
        return record.amendments == previous.amendments

    def _branch(self, checkpoint: Checkpoint) -> tuple[Prepared, Checkpoint]:
        parent = checkpoint.state.record
        prepared = self._prepare_from(parent, checkpoint.step, amend=True, keep_id=False)
        prepared.record.origin = preparation.branch_origin(checkpoint)
        logger.info("Branching from step %d of %s.", checkpoint.step, checkpoint.path)
        return prepared, checkpoint

    def _prepare_from(
        self, previous: RunRecord, step: int, *, amend: bool, keep_id: bool = True
    ) -> Prepared:
        changes = run_changes.config_changes(previous.config, self._config)
        micro_batch_size, threads, arithmetic_changes = self._settle_arithmetic(previous)
        changes.update(arithmetic_changes)
        if changes and not amend:  # before the data is read, which can take long
            raise run_changes.refusal(changes)
        prepared = preparation.assemble(
            self._job.settings, previous.facts, self._cluster, micro_batch_size, threads
        )
        preparation.carry_over(self._job, prepared, previous, step, changes, amend=amend)
        if keep_id:
            prepared.record.id = previous.id
        return prepared

    def _train(self, prepared: Prepared, checkpoint: Checkpoint | None) -> None:
        recipe, record, cluster = prepared.recipe, prepared.record, self._cluster
        progress = Progress()
        if checkpoint is not None:
            building.load_weights(recipe, checkpoint.tensors("weights"), checkpoint.path)
            progress = preparation.continued_progress(checkpoint, record)
        learner = Learner(recipe, cluster, record.timeline)
        if checkpoint is not None:
            learner.load_training_state(checkpoint)
        record.started = checkpoint is not None and checkpoint.state.record.id == record.id

        stop = self._stop
        self._resources.enter_context(handling_stop_signals(stop.receive))
        cluster.on_main(lambda: self._claim_folder(record, progress.step))
        _announce(prepared, cluster)
        history = checkpoint.metrics_log() if checkpoint and cluster.is_main else b""
        tracker = Tracker(
            self._folder, record, self._config.log, progress, history, is_main=cluster.is_main
        )
        self._resources.enter_context(closing(tracker))
        writer = CheckpointWriter(
            self._folder, cluster, self._config.checkpoint, is_split=learner.strategy.is_split
        )
        self._resources.enter_context(closing(writer))
        loop = Loop(
            learner,
            cluster,
            prepared.training_data,
            prepared.validation_data,
            self._folder,
            record,
            progress,
            tracker,
            writer,
            stop,
        )
        if not record.started:
            self._save_starting_point(loop, is_branch=checkpoint is not None)
        loop.run(pause_at_validation=self._job.pause_at_validation)
        if loop.is_done:
            self._finish(loop)
        if self._job.is_trial and (number := max(cluster.gather(stop.signal))):
            raise loop.interrupted(number)

    def _claim_folder(self, record: RunRecord, step: int) -> None:
        if not self._is_locked:
            self._lock()
            if self._folder.is_run():
                raise InputError(
                    "another trainer started a run here in the meantime",
                    path=self._folder.path,
                    remedy="Wait for it, or choose another --out.",
                )
        self._folder.write_record(record)
        self._folder.rewind(step)
        self._run_log.write_to(self._folder.log_file)

    def _save_starting_point(self, loop: Loop, *, is_branch: bool) -> None:
        """From here on the run needs neither its origin nor its initialisation again."""
        if not is_branch and (self._job.from_model or self._config.validation.at_start):
            loop.validate()
        loop.save()
        loop.wait_for_checkpoint()
        loop.record.started = True
        self._cluster.on_main(lambda: self._folder.write_record(loop.record))

    def _finish(self, loop: Loop) -> None:
        """The closing rows are in no checkpoint, so an extended run logs like an unbroken one."""
        loop.tracker.write_training_row()
        metrics = loop.progress.current_metrics or loop.score()
        if self._config.validation.samples_every is not None:
            loop.draw_samples()
        loop.tracker.restore_log()
        step = loop.progress.step
        loop.record.outcome = Outcome(
            step=step,
            stopped_early=step < loop.record.timeline.total_steps,
            metrics=metrics,
            exported_step=step,
            examples_per_second=loop.tracker.pace.examples_per_second,
        )
        self._cluster.on_main(partial(self._export, loop.record, loop.record.outcome))

    def _export(self, record: RunRecord, outcome: Outcome) -> None:
        candidates = [self._folder.checkpoint_path(outcome.step)]
        if self._config.checkpoint.export == "best":
            candidates = [each.path for each in self._folder.ranked_checkpoints(record)]
        checkpoint = _first_whole(candidates)
        outcome.exported_step = checkpoint.step
        # The recipe is already imported, so this trusts nothing new.
        model = model_of_run(record, checkpoint, trust_code=True)
        outcome.usage = list(model.usage())
        save_model(model, self._folder.model)
        self._folder.write_record(record)
        logger.info("Finished at step %d.", outcome.step, extra={"file_only": True})


@contextmanager
def _explaining_failures() -> Iterator[None]:
    """Give a remedy for the failures that are no bug."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DalsegnoError(
            "the device ran out of memory",
            remedy="Continue with --amend and a lower train.micro_batch_size, or with "
            "train.activation_checkpointing=true. The batch size stays the same.",
        ) from error
    except OSError as error:
        raise DalsegnoError(
            error.strerror or str(error),
            path=error.filename,
            remedy="The checkpoints are intact. Put this right, then give the same command.",
        ) from error
    except RuntimeError as error:
        if "by peer" in str(error):  # gloo has no exception class of its own
            raise PeerLost from error
        raise


def _first_whole(paths: list[Path]) -> Checkpoint:
    for path in paths[:-1]:
        try:
            return Checkpoint.open(path)
        except DamagedCheckpoint as damage:
            logger.warning("A checkpoint is damaged, so it is not used. %s", damage.summary)
    return Checkpoint.open(paths[-1])


def _announce(prepared: Prepared, cluster: Cluster) -> None:
    record = prepared.record
    for problem in prepared.problems():
        logger.warning("Left out %s", problem.summary)
    examples = " and ".join(f"{data.examples:,} {split}" for split, data in record.data.items())
    logger.info(
        "Training %s on %s examples, for %s steps of %d, on %d x %s with %d threads.",
        record.config["preset"] or record.config["recipe"],
        examples,
        f"{record.timeline.total_steps:,}",
        record.config["train"]["batch_size"],
        cluster.size,
        cluster.device.type,
        record.threads,
    )
