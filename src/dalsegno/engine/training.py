"""Takes a job from its run folder as it is to a finished model."""

import ctypes
import gc
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from dalsegno.engine import building
from dalsegno.engine.exactness.checks import ResumeChecks
from dalsegno.engine.load.loading import model_of_run
from dalsegno.engine.mirror.mirror import Mirror
from dalsegno.engine.optim.unstepped import warn_of_parameters_without_gradient
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.parallel.launch import launch
from dalsegno.engine.parallel.launchers import Srun, outer_launcher, unstarted_tasks
from dalsegno.engine.prepare import preparation, takeover
from dalsegno.engine.prepare.job import Job
from dalsegno.engine.prepare.preparation import Prepared
from dalsegno.engine.prepare.starting import Starter
from dalsegno.engine.randomness import seeded
from dalsegno.engine.save.checkpointing import CheckpointWriter
from dalsegno.engine.save.model_folder import save_model
from dalsegno.engine.steps.failures import (
    NO_KERNEL,
    MicroBatchTooLarge,
    diverged,
    explaining_failures,
    explaining_file_errors,
    first_not_finite,
    has_no_finite_loss,
    is_out_of_memory,
)
from dalsegno.engine.steps.learner import Learner
from dalsegno.engine.steps.loop import Loop
from dalsegno.engine.steps.signals import (
    StopRequest,
    exit_with_parent,
    handling_stop_signals,
    hold_exit_status,
)
from dalsegno.engine.tracking.console import capturing_run_log
from dalsegno.engine.tracking.dashboards import import_wandb
from dalsegno.engine.tracking.tracker import Tracker
from dalsegno.engine.validate.intervals import paired_changes
from dalsegno.engine.validate.validation import warn_if_small
from dalsegno.errors import DalsegnoError, Interrupted
from dalsegno.messages import printing_messages
from dalsegno.runs.checkpoint import Checkpoint, DamagedCheckpoint
from dalsegno.runs.comparison import RETAINED
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.progress import Progress, Validated
from dalsegno.runs.record import Metrics, Outcome, RunRecord

logger = logging.getLogger(__name__)

_LARGE_BYTES = 1 << 26


def run_job(job: Job) -> None:
    """Train, and start again from the checkpoint whenever `auto` must shrink the micro-batch."""
    began, launcher = time.monotonic(), outer_launcher()
    while True:
        try:
            _attempt(job)
            return
        except MicroBatchTooLarge as error:
            # Another launcher's processes are for it to restart, and `fit`'s live objects have
            # moved on from the checkpoint.
            if (launcher and launcher.world_size() > 1) or job.settings.build:
                raise
            with printing_messages(job.settings.config.log.level):
                logger.warning("Going back to the last checkpoint: %s.", error.summary)
        _release_memory()
        job = replace(job, fresh=False, minutes_used=(time.monotonic() - began) / 60)


def _attempt(job: Job) -> None:
    """Here, or in the processes that the config asks for."""
    config = job.settings.config
    if config.log.wandb_project:
        import_wandb()
    launcher = outer_launcher()
    if launcher is None and config.train.processes > 1:
        launch(partial(run_job, job), config.train.processes)
        return
    if "TORCHELASTIC_RUN_ID" in os.environ:
        exit_with_parent(os.getppid())
    folder, former_device = RunFolder(job.out), None
    if torch.backends.mps.is_available() and folder.is_run():
        former_device = folder.read_record().environment["device"]
    cluster = Cluster(config.train, launcher, former_device=former_device)
    with ExitStack() as resources:
        resources.enter_context(printing_messages(config.log.level if cluster.is_main else "error"))
        resources.enter_context(seeded(config.train.seed))
        try:
            _Training(job, cluster, resources).run()
        except DalsegnoError as error:
            if isinstance(launcher, Srun):
                hold_exit_status(error.exit_status)
            raise


class _Ending(NamedTuple):
    """What is left to do once the recipe and its optimizers are out of memory."""

    export: Callable[[], None] | None
    interruption: BaseException | None


class _Training:
    def __init__(self, job: Job, cluster: Cluster, resources: ExitStack) -> None:
        self._job = job
        self._config = job.settings.config
        self._cluster = cluster
        self._resources = resources
        self._folder = RunFolder(job.out)
        self._run_log = resources.enter_context(capturing_run_log(self._config.log.level))
        self._stop = StopRequest(self._config.train.max_minutes, job.minutes_used)
        self._mirror = Mirror(job, cluster, partial(self._stop.receive, signal.SIGTERM))
        self._starter = Starter(job, cluster, self._mirror, resources)

    def run(self) -> None:
        with explaining_failures():
            start = self._starter.prepare()
        try:
            with (
                self._mirror.uploading(),
                explaining_file_errors(self._folder.path),
                explaining_failures(),
            ):
                if start is None:
                    logger.info("%s is finished; nothing to do.", self._folder.path)
                    return
                is_large = sum(each.nbytes for each in start[0].recipe.parameters()) > _LARGE_BYTES
                export, interruption = self._train(*start)
                del start
                if is_large:  # the export builds the model again, so the trained one must go first
                    _release_memory()
                if export is not None:
                    self._cluster.on_main(export)
                if interruption is not None:
                    raise interruption
        except DalsegnoError as error:
            logger.error("%s", error, extra={"file_only": True})
            raise

    def _train(self, prepared: Prepared, checkpoint: Checkpoint | None) -> _Ending:
        recipe, record, cluster = prepared.recipe, prepared.record, self._cluster
        progress = Progress()
        if checkpoint is not None:
            building.load_weights(recipe, checkpoint.tensors("weights"), checkpoint.path)
            progress = preparation.continued_progress(checkpoint, record)
        elif self._config.train.take_over:
            progress = takeover.inherit_progress(record, recipe)
        learner = Learner(recipe, cluster, record.timeline)
        if checkpoint is not None:
            learner.load_training_state(checkpoint)
        elif self._config.train.take_over:
            learner.load_moments(takeover.inherit_moments(record, recipe))
        checks = ResumeChecks(prepared, learner, cluster, self._folder)
        if checkpoint is not None:
            checks.resume(checkpoint)
        record.started = checkpoint is not None and checkpoint.state.record.id == record.id

        stop = self._stop
        self._resources.enter_context(handling_stop_signals(stop.receive))
        cluster.on_main(lambda: self._claim_folder(record, progress.step))
        cluster.on_main(checks.begin)
        _announce(prepared, cluster)
        history = checkpoint.metrics_log() if checkpoint and cluster.is_main else b""
        tracker = Tracker(
            self._folder, record, self._config.log, progress, history, is_main=cluster.is_main
        )
        self._resources.enter_context(closing(tracker))
        writer = CheckpointWriter(
            self._folder,
            cluster,
            self._config.checkpoint,
            resumed=checkpoint,
            is_split=learner.strategy.is_split,
            on_saved=self._mirror.notify,
        )
        self._resources.enter_context(closing(writer))
        loop = Loop(
            learner,
            cluster,
            prepared.training_data,
            prepared.validation_data,
            prepared.retained_data,
            self._folder,
            record,
            progress,
            tracker,
            writer,
            stop,
            checks,
        )
        with self._noting_lack_of_memory(record.micro_batch_size):
            if not record.started:
                self._save_starting_point(loop, is_branch=checkpoint is not None)
            else:
                self._mirror.notify()
            loop.run(pause_at_validation=self._job.pause_at_validation)
            export = self._finish(loop) if loop.is_done else None
        number = max(cluster.gather(stop.signal)) if self._job.is_trial else 0
        return _Ending(export, loop.interrupted(number) if number else None)

    @contextmanager
    def _noting_lack_of_memory(self, size: int) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            can_shrink = self._config.train.micro_batch_size == "auto" and size > 1
            if not (can_shrink and is_out_of_memory(error, self._cluster.device)):
                raise
            self._folder.note_too_large(size)
            cause = f"memory ran out with micro-batches of {size}"
            remedy = "The same command continues from the last checkpoint, with smaller ones."
            if self._stop.signal:
                raise Interrupted(cause, signal=self._stop.signal, remedy=remedy) from error
            kind = DalsegnoError if str(error) == NO_KERNEL else MicroBatchTooLarge
            raise kind(cause, remedy=remedy) from error

    def _claim_folder(self, record: RunRecord, step: int) -> None:
        self._starter.claim_folder(record, step)
        self._run_log.write_to(self._folder.log_file)

    def _save_starting_point(self, loop: Loop, *, is_branch: bool) -> None:
        """From here on the run needs neither its origin nor its initialisation again."""
        if not is_branch and (self._job.from_model or self._config.validation.at_start):
            loop.validate()
            if self._config.checkpoint.export == "if_better":
                loop.progress.snapshots.append(loop.progress.step)
        loop.save()
        loop.wait_for_checkpoint()
        loop.record.started = True
        self._cluster.on_main(lambda: self._folder.write_record(loop.record, with_config=False))

    def _finish(self, loop: Loop) -> Callable[[], None]:
        """The closing rows are in no checkpoint, so an extended run logs like an unbroken one."""
        loop.tracker.write_training_row()
        last = loop.progress.current_validation or loop.score()
        metrics = last.metrics
        self._require_finite(loop, metrics)
        warn_of_parameters_without_gradient(loop.learner.recipe, loop.progress)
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
        return partial(self._export, loop.record, loop.record.outcome, loop.progress.baseline, last)

    def _require_finite(self, loop: Loop, metrics: Metrics) -> None:
        names = self._cluster.gather(first_not_finite(loop.learner.recipe))
        name = next(filter(None, names), "the validation loss" * has_no_finite_loss(metrics))
        if name:
            step = loop.progress.step
            raise diverged(f"after step {step}, {name} is not finite", self._folder, bad_step=step)

    def _export(
        self, record: RunRecord, outcome: Outcome, baseline: Validated | None, last: Validated
    ) -> None:
        candidates = [self._folder.checkpoint_path(outcome.step)]
        if self._config.checkpoint.export == "best":
            candidates = [each.path for each in self._folder.ranked_checkpoints(record)]
        elif self._config.checkpoint.export == "if_better" and baseline and record.monitor:
            change = paired_changes(baseline.estimates, last.estimates).get(record.monitor.metric)
            if change is None or change.verdict != "better":
                summary = change.summary if change else "it has no interval"
                logger.info("The last step's %s: %s.", record.monitor.metric, summary)
                candidates = [self._folder.checkpoint_path(baseline.step)]
        checkpoint = _first_whole(candidates)
        outcome.exported_step = checkpoint.step
        exported = checkpoint.state.progress.current_validation
        exported = last if checkpoint.step == last.step else exported
        if baseline and exported and exported.step:
            outcome.changes = paired_changes(baseline.estimates, exported.estimates)
        for name, change in outcome.changes.items():
            if (
                record.retains_own_labels
                and name.startswith(RETAINED)
                and change.verdict == "worse"
            ):
                change.verdict = "differs"
        # The recipe is already imported, so this trusts nothing new.
        model = model_of_run(record, checkpoint, trust_code=True)
        outcome.usage = list(model.usage())
        save_model(model, self._folder.model)
        self._folder.write_record(record, with_config=False)
        logger.info("Finished at step %d.", outcome.step, extra={"file_only": True})


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    with suppress(AttributeError):  # glibc keeps what was freed, gigabytes of it, until it is asked
        ctypes.CDLL(None).malloc_trim(0)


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
    if cluster.size == 1 and (idle := unstarted_tasks()):
        logger.warning(
            "This SLURM job has %d tasks, and only this one trains. Put `srun` before the "
            "command to use them all.",
            idle + 1,
        )
    if cluster.device.type == "mps":
        logger.warning(
            "Training on MPS is not exact: some of its kernels are not deterministic, so a resumed "
            "run differs from an unbroken one. train.device=cpu is exact."
        )
    if passed_over := prepared.training_data.passed_over:
        counts = (f"{count:,} {reason}" for reason, count in passed_over.items())
        logger.info("Passed over: %s.", "; ".join(counts))
    if prepared.validation_data is not None:
        warn_if_small(prepared.validation_data)
    threads = f"{record.threads} thread{'s' * (record.threads > 1)}"
    examples = " and ".join(f"{data.examples:,} {split}" for split, data in record.data.items())
    logger.info(
        "Training %s on %s examples: %s steps, batch size %d, on %d x %s with %s.",
        record.config["preset"] or record.config["recipe"],
        examples,
        f"{record.timeline.total_steps:,}",
        record.config["train"]["batch_size"],
        cluster.size,
        cluster.device.type,
        threads,
    )
