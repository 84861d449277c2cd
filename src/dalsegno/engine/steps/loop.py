"""The training loop."""

import logging
import signal
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from dalsegno.engine.contract.modules import changing_state
from dalsegno.engine.contract.source import Source
from dalsegno.engine.contract.step import Step
from dalsegno.engine.exactness.checks import ResumeChecks
from dalsegno.engine.parallel.cluster import Cluster, PeerLost
from dalsegno.engine.parallel.slot_table import BatchFailed
from dalsegno.engine.randomness import seed_globals
from dalsegno.engine.save.checkpointing import CheckpointWriter
from dalsegno.engine.steps.failures import diverged
from dalsegno.engine.steps.learner import Learner, StepReport
from dalsegno.engine.steps.signals import StopRequest
from dalsegno.engine.steps.stream import MicroBatch, load_steps, training_orders
from dalsegno.engine.tracking.profiling import Profile
from dalsegno.engine.tracking.tracker import Tracker
from dalsegno.engine.validate.scores import is_out_of_patience, note_validation
from dalsegno.engine.validate.validation import draw_samples, validate
from dalsegno.errors import DalsegnoError, Interrupted
from dalsegno.runs.checkpoint import checkpoint_name
from dalsegno.runs.comparison import RETAINED
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.progress import Progress, Validated
from dalsegno.runs.record import RunRecord

logger = logging.getLogger(__name__)

_SLOWEST_PROBE_SECONDS = 10
"""A scheduler that has sent a signal does not wait long."""


@dataclass
class Loop:
    learner: Learner
    cluster: Cluster
    training_data: Source
    validation_data: Source | None
    retained_data: Source | None
    folder: RunFolder
    record: RunRecord
    progress: Progress
    tracker: Tracker
    writer: CheckpointWriter
    stop: StopRequest
    checks: ResumeChecks

    def __post_init__(self) -> None:
        self._config = self.learner.recipe.config
        self._timeline = self.record.timeline
        self._saved_at = time.monotonic()
        self._saved_step = self.progress.step
        self._table = self.learner.strategy.table
        self._table.own_requests = self._own_requests

    @property
    def is_done(self) -> bool:
        is_at_end = self.progress.step >= self._timeline.total_steps
        return is_at_end or is_out_of_patience(self.progress, self._config)

    def run(self, *, pause_at_validation: bool = False) -> None:
        """Train until the run is done, leaving a checkpoint of the last step."""
        if self.progress.owes_validation:
            self.progress.owes_validation = False
            self.validate()
            self.save()
            if pause_at_validation:
                self.wait_for_checkpoint()
                return
        with ExitStack() as resources:
            batches = resources.enter_context(closing(self._batches()))
            profile = None
            if self._config.train.profile and self.cluster.is_main:
                profile = Profile(self.folder.trace_file, self._config.data.workers)
                resources.callback(profile.close)
            while not self.is_done:
                began = time.perf_counter()
                try:
                    micro_batches = self._next_batch(batches)
                    waited = time.perf_counter() - began
                    report = self._take_step(micro_batches, self.progress)
                except BatchFailed as failure:
                    with self._saving_on_failure():
                        raise failure.error from None
                seconds = time.perf_counter() - began
                self.tracker.add_step(report, seconds, waited)
                if profile is not None:
                    profile.add_step(report.examples, seconds, waited)
                self._handle_skips(report)
                self._tell_recipe(self.learner.recipe.after_step, report.values)

                must_save = self._attend_to_intervals()
                stop_signal, is_out_of_time, is_overdue = self._agree_on_requests()
                stops = bool(stop_signal) or is_out_of_time
                pauses = pause_at_validation and self.progress.current_metrics is not None
                if must_save or is_overdue or stops or pauses or self.is_done:
                    self.save()
                if stops and not self.is_done:
                    self._leave_probe(batches, seconds)
                    raise self.interrupted(stop_signal)
                if pauses:
                    break
        self.wait_for_checkpoint()

    def score(self) -> Validated:
        """Validate and log it, without steering the run."""
        validated = Validated(step=self.progress.step, metrics={})
        step, size = Step(self.progress.step, self._timeline), self.record.micro_batch_size
        for prefix, source in {"": self.validation_data, RETAINED: self.retained_data}.items():
            if source is None:
                continue
            with self.learner.for_evaluation() as recipe:
                scored = validate(recipe, source, self.cluster, step, size)
            validated.metrics |= {prefix + name: each for name, each in scored.metrics.items()}
            if not step.number or self.progress.baseline:
                estimates = scored.estimates()
                validated.estimates |= {prefix + name: estimates[name] for name in estimates}
        if validated.metrics:
            self.tracker.write_validation_row(validated.metrics)
        return validated

    def validate(self) -> bool:
        """Validate and act on the score. Return whether this step is among the best."""
        if self.validation_data is None and self.retained_data is None:
            return False
        with self._saving_on_failure(is_validation=True):
            validated = self.score()
        is_among_best = note_validation(self.progress, validated, self.record.monitor, self._config)
        self._tell_recipe(self.learner.recipe.after_validation, validated.metrics)
        return is_among_best

    def draw_samples(self) -> None:
        source = self.validation_data or self.training_data
        folder = self.folder.samples / checkpoint_name(self.progress.step)
        size = self.record.micro_batch_size
        with self.learner.for_evaluation() as recipe:
            try:
                if self.cluster.is_main:
                    draw_samples(recipe, source, self.cluster, size, folder)
            except Exception as error:  # they are for looking at, and the run is worth more
                logger.warning("The samples of step %d failed: %r", self.progress.step, error)
                logger.debug("The traceback:", exc_info=True)

    def save(self) -> None:
        self.writer.wait()  # before copying, so that host memory holds one copy at a time
        history = self.tracker.packed_history()
        weights = changing_state(self.learner.recipe)
        frozen = self.writer.store_frozen(weights, self.learner.trained_parameters())
        tensors = self.learner.state_to_save(frozen.keys if frozen else ())
        tensors["training"].update(self.checks.state_to_save(self.progress.step))
        self.writer.save(tensors, frozen, self.progress, self.record, history)
        self._saved_at, self._saved_step = time.monotonic(), self.progress.step
        logger.debug("Saving step %d.", self.progress.step)

    def wait_for_checkpoint(self) -> None:
        """Return in every process only once the last checkpoint is on disk."""
        self.writer.wait()
        self.cluster.gather(None)

    def _batches(self) -> Generator[list[MicroBatch], None, None]:
        self.learner.recipe.before_loading(self.training_data)
        orders = training_orders(
            self.training_data,
            self._timeline,
            first_step=self.progress.step,
            seed=self._config.train.seed,
            batch_size=self._config.train.batch_size,
            micro_batch_size=self.record.micro_batch_size,
            slots_here=self.learner.strategy.slots_here,
        )
        pin = self.cluster.device.type == "cuda"
        return load_steps(self.training_data, orders, workers=self._config.data.workers, pin=pin)

    def _take_step(self, micro_batches: list[MicroBatch], progress: Progress) -> StepReport:
        self.checks.before_step(progress.step + 1, micro_batches)
        report = self.learner.update(micro_batches, progress)
        progress.step += 1
        self.checks.after_step(progress.step, report)
        return report

    def _leave_probe(self, batches: Iterator[list[MicroBatch]], step_seconds: float) -> None:
        """Take one more step and keep only its digest, for the next start to compare with."""
        self.wait_for_checkpoint()
        if not self.cluster.largest([step_seconds > _SLOWEST_PROBE_SECONDS])[0]:
            with suppress(DalsegnoError, BatchFailed):
                self._take_step(self._next_batch(batches), self.progress.model_copy(deep=True))

    def _tell_recipe(self, hook: Callable[[Step, Any], None], values: Mapping[str, Any]) -> None:
        seed_globals(self._config.train.seed, hook.__name__, self.progress.step)
        hook(Step(self.progress.step, self._timeline), values)

    def _next_batch(self, batches: Iterator[list[MicroBatch]]) -> list[MicroBatch]:
        """If any process cannot load its share, all save the last step and stop."""
        try:
            return next(batches)
        except DalsegnoError as error:
            self._table.fail(error)

    @contextmanager
    def _saving_on_failure(self, *, is_validation: bool = False) -> Iterator[None]:
        """For work between steps that fails in all processes or in none."""
        try:
            yield
        except PeerLost:
            raise
        except DalsegnoError:
            self.progress.owes_validation = is_validation
            if self._saved_step != self.progress.step:
                self.save()
                logger.warning("The run cannot go on. Saving step %d.", self.progress.step)
            self.wait_for_checkpoint()
            raise

    def _attend_to_intervals(self) -> bool:
        """Log, validate and sample where due. Return whether a checkpoint is."""
        config, step, is_due = self._config, self.progress.step, self._timeline.is_due
        if is_due(config.log.every, step):
            self.tracker.write_training_row()
        if is_snapshot := is_due(config.checkpoint.keep_every, step):
            self.progress.snapshots.append(step)
        is_among_best = is_due(config.validation.every, step) and self.validate()
        if is_due(config.validation.samples_every, step) and not self.is_done:
            self.draw_samples()
        is_regular = is_due(config.checkpoint.every, step) and not self._skips_in_a_row()
        return is_among_best or is_snapshot or is_regular

    def _own_requests(self) -> list[int]:
        """A signal, whether time is up, and whether a clock asks to save."""
        minutes = self._config.checkpoint.minutes
        is_overdue = minutes is not None and time.monotonic() - self._saved_at >= minutes * 60
        return [self.stop.signal, self.stop.is_out_of_time, is_overdue]

    def _agree_on_requests(self) -> tuple[int, bool, bool]:
        """Those of all processes came with the losses, unless a validation has made them old."""
        self.writer.raise_if_failed()
        requests = self._table.requests
        intervals = (self._config.validation.every, self._config.validation.samples_every)
        if not requests or any(
            self._timeline.is_due(each, self.progress.step) for each in intervals
        ):
            requests = self.cluster.largest(self._own_requests())
        number, is_out_of_time, is_due = requests
        return number, bool(is_out_of_time), bool(is_due) and not self._skips_in_a_row()

    def _skips_in_a_row(self) -> int:
        """During a streak, regular checkpoints pause so that they cannot push out a good one."""
        return max((group.skipped_in_a_row for group in self.progress.groups.values()), default=0)

    def _handle_skips(self, report: StepReport) -> None:
        for phase, reason in report.skipped.items():
            logger.warning("step %d: skipped the %s update: %s.", self.progress.step, phase, reason)
        step, skips = self.progress.step, self._skips_in_a_row()
        # One bad batch may end a good run, but a second in a row points at the weights.
        ends_so = step >= self._timeline.total_steps and skips >= min(2, step)
        if report.skipped and (skips >= self._config.train.max_skipped or ends_so):
            self.wait_for_checkpoint()
            cause = f"{skips} updates in a row were not finite, up to step {step}"
            raise diverged(cause, self.folder, bad_step=step - skips)

    def interrupted(self, number: int) -> Interrupted:
        """With no signal, time is up. That ends like SIGUSR1, on which job scripts requeue."""
        self.wait_for_checkpoint()
        cause = signal.Signals(number).name if number else "train.max_minutes"
        return Interrupted(
            f"stopped by {cause}; step {self.progress.step} is saved",
            signal=number or signal.SIGUSR1,
            remedy="The same command continues the run.",
        )
