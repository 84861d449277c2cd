"""Holds a resumed run to what the process before it did, and names the cause of a difference.

A kill loses the steps since the last checkpoint, so they are taken twice. Some of them leave a
probe the first time, and are compared with it the second time.
"""

import logging
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dalsegno.engine.contract.modules import changing_state
from dalsegno.engine.exactness import own_code
from dalsegno.engine.exactness.attributes import Differences, saved_attributes, to_save, unsavable
from dalsegno.engine.exactness.probes import Probe, ProbeFile, digest_value, digest_weights
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare.continuity import other_environment
from dalsegno.engine.prepare.preparation import Prepared
from dalsegno.engine.steps.learner import Learner, StepReport
from dalsegno.engine.steps.stream import MicroBatch
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import Restart

logger = logging.getLogger(__name__)

_MOST_CAUSES = 5
_PROBED_FIRST = 2
"""This many steps after a checkpoint leave a probe, and then each at twice the distance."""
_PROBED_EVERY = 100


class ResumeChecks:
    """Every process saves and restores its own attributes. Only the main one compares."""

    def __init__(
        self, prepared: Prepared, learner: Learner, cluster: Cluster, folder: RunFolder
    ) -> None:
        self._attributes = prepared.attributes
        self._evidence = prepared.evidence
        self._record = prepared.record
        self._learner = learner
        self._config = prepared.recipe.config
        self._cluster = cluster
        self._folder = folder
        self._file = ProbeFile(folder.probes_file)
        self._expected: dict[int, Probe] = {}
        self._restart: Restart | None = None
        self._suspects: list[str] = []
        self._saved_step = 0
        self._batch: str | None = None
        self._has_warned_of_workers = False
        self._named: set[str] = set()

    def resume(self, checkpoint: Checkpoint) -> None:
        """Restore what users' objects keep outside their `state_dict`, and look for changes."""
        saved, record, step = checkpoint.state.record, self._record, checkpoint.step
        self._saved_step = step
        found = Differences(own_code.edits(saved.code, record.code), [])
        captured = saved_attributes(checkpoint, self._cluster.rank, self._cluster.device)
        if self._attributes is not None and captured is not None:
            certain, possible = self._attributes.differences(captured)
            found.certain.extend([*certain, *self._attributes.restore(captured)])
            found.possible.extend(possible)
        if saved.id != record.id or not self._cluster.is_main:
            return

        self._restart = Restart(step=step)
        record.restarts.append(self._restart)
        if len(saved.amendments) != len(record.amendments):
            return  # it is meant to differ
        self._expected = self._file.read(after=step)
        self._suspects = [*found.possible, *other_environment(saved, record)]
        if record.environment["device"] == "mps":
            found.certain.append("MPS has kernels that are not deterministic")
        if found.certain:
            self._restart.exact = False
            self._restart.causes = [*found.certain, *found.possible][:_MOST_CAUSES]
            logger.warning(
                "This run is not exact from step %d on, unless this plays no part in training: %s.",
                step,
                "; ".join(self._restart.causes),
            )
        elif found.possible:
            logger.info("Since the checkpoint: %s.", "; ".join(found.possible[:_MOST_CAUSES]))

    def begin(self) -> None:
        """Once the folder is ours, drop the probes that nothing will be compared with."""
        self._file.replace(self._expected.values())

    def before_step(self, step: int, micro_batches: Sequence[MicroBatch]) -> None:
        """`step` is the number that this one will have. A model may change its batch in place."""
        distance = step - self._saved_step
        is_due = distance <= _PROBED_FIRST or distance.bit_count() == 1 or step % _PROBED_EVERY == 0
        is_probed = self._cluster.is_main and (is_due or step in self._expected)
        self._batch = digest_value(micro_batches[0].batch) if is_probed else None

    def after_step(self, step: int, report: StepReport) -> None:
        if self._batch is None:
            return
        # Other terms are only logged, and a user's may hold a time.
        losses = {k: v for k, v in report.values.items() if not k.startswith("train/")}
        is_split = self._learner.strategy.is_split
        probe = Probe(
            step,
            self._batch,
            digest_value([losses, report.rates, report.skipped]),
            "" if is_split else digest_weights(changing_state(self._learner.recipe).values()),
            self._cluster.size,
            self._config.data.workers,
            self._attributes.weight_digests() if self._attributes else {},
        )
        if (expected := self._expected.pop(step, None)) is not None:
            self._compare(expected, probe)
        elif not self._is_off_course:
            self._file.append(probe)

    def state_to_save(self, step: int) -> dict[str, Tensor]:
        """What a checkpoint of this step needs beyond the learner's state. All processes ask."""
        if self._is_off_course:  # the earlier probes belong to the earlier checkpoint
            self._expected, self._restart = {}, None
            self._file.replace([])
        self._saved_step = step
        if self._attributes is None:
            return {}
        if self._config.data.workers and not self._has_warned_of_workers:
            self._warn_of_stale_workers(self._attributes.changed_on_data())
        captured = self._attributes.capture()
        if causes := [each for each in unsavable(captured) if each not in self._named]:
            self._named.update(causes)
            logger.warning("A restart of this run would not be exact: %s.", "; ".join(causes))
        if self._evidence is not None:
            captured["evidence"] = self._evidence()
        shares: list[Any] = self._cluster.gather(to_save(captured, self._cluster.rank))
        merged = {name: tensor for share in shares for name, tensor in share.items()}
        return merged if self._cluster.is_main else {}

    @property
    def _is_off_course(self) -> bool:
        return self._restart is not None and self._restart.exact is False

    def _compare(self, expected: Probe, probe: Probe) -> None:
        restart = self._restart
        if restart is None or restart.differs_at is not None:
            return
        restart.compared += 1
        others = [
            f"{name} has other values"
            for name, digest in expected.others.items()
            if probe.others.get(name) != digest
        ]
        is_same = (expected.losses, expected.weights) == (probe.losses, probe.weights)
        if others or not is_same:
            likely = self._suspects if is_same else self._causes(expected, probe)
            causes = list(dict.fromkeys([*restart.causes, *likely, *others]))
            restart.exact, restart.differs_at = False, probe.step
            restart.causes = causes[:_MOST_CAUSES]
            logger.warning(
                "This run is not exact: step %d differs from the same step before the restart. "
                "Likely cause: %s.",
                probe.step,
                "; ".join(restart.causes),
            )
        elif restart.exact is None:
            restart.exact = True
            # An earlier attempt from this checkpoint has left no trace in the weights.
            earlier = [each for each in self._record.restarts[:-1] if each.step < restart.step]
            later = self._record.restarts[len(earlier) :]
            self._record.restarts = [*earlier, *(e for e in later if e.exact is not False)]
            logger.info("Step %d is the same as before the restart, bit for bit.", probe.step)
        self._folder.write_record(self._record, with_config=False)

    def _causes(self, expected: Probe, probe: Probe) -> list[str]:
        causes = []
        if expected.processes != probe.processes:
            causes.append(
                f"{probe.processes} processes share what {expected.processes} did, which rounds "
                "differently unless train.reduction is ordered"
            )
        if not self._config.train.deterministic:
            causes.append("train.deterministic is off")
        if expected.batch != probe.batch:
            workers = ", which data workers do not save" if expected.workers + probe.workers else ""
            causes.append(
                "the data gave another batch, so it draws from a generator that cannot be seeded, "
                f"has changed, or keeps state{workers}"
            )
        if expected.batch == probe.batch and not causes and not self._suspects:
            part = "loss" if expected.losses != probe.losses else "weights after it"
            causes.append(
                f"the same batch gave another {part}, so the model or the loss depends on what "
                "cannot be saved, such as a clock, a file or a generator that is never seeded"
            )
        return [*causes, *self._suspects]

    def _warn_of_stale_workers(self, changed: list[str]) -> None:
        if changed:
            self._has_warned_of_workers = True
            logger.warning(
                "%s changed during training, and data workers keep the value that they started "
                "with. If batches depend on it, the run is not exact: set data.workers=0.",
                ", ".join(changed[:_MOST_CAUSES]),
            )
