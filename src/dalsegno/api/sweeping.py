"""Searches settings with Optuna. Each trial is an ordinary run, so a killed sweep loses nothing.

A trial pauses at each validation to be judged. That works at any process count, and costs the
run nothing but a restart, because resuming is exact.
"""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from dalsegno.api.search_space import Range, Space, grid_point, grid_size, landmarks
from dalsegno.config.yaml_files import dump_yaml
from dalsegno.engine.parallel.cluster import outer_launcher
from dalsegno.engine.prepare.job import Job, Settings, Target, resolve_job, resolve_settings
from dalsegno.engine.randomness import keyed_rng
from dalsegno.engine.training import run_job
from dalsegno.errors import Diverged, InputError
from dalsegno.runs.changes import config_changes, describe
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.lock import locked, require_unclaimed
from dalsegno.runs.migrate import FORMAT_VERSION, migrate_config
from dalsegno.runs.record import Monitor, RunRecord
from dalsegno.runs.status import read_rows
from dalsegno.storage import drop_torn_line, read_versioned_json, versioned_json, write_atomically

logger = logging.getLogger(__name__)

_STUDY_NAME = "sweep"
_DEFAULT_TRIALS = 20
_TRIALS_BEFORE_PRUNING = 3
_RANDOM_TRIALS = 6
_STATE_NAMES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned"}


@dataclass(frozen=True)
class Trials:
    """Makes the job of a trial from the values that it tries."""

    target: Target
    out: Path
    data: Path | str | None
    size: str | None
    fixed: Sequence[str]
    from_model: Path | None
    trust_code: bool

    def folder(self, number: int) -> Path:
        return self.out / f"trial-{number:04d}"

    def settings(self, values: dict[str, Any]) -> Settings:
        return resolve_settings(self.target, previous=self._first(), **self._options(values))

    def job(self, number: int, values: dict[str, Any]) -> Job:
        out = self.folder(number)
        return resolve_job(self.target, out=out, sibling=self._first(), **self._options(values))

    def _first(self) -> RunRecord | None:
        """All trials have its preset and defaults, whatever release trains them."""
        folder = RunFolder(self.folder(0))
        return folder.read_record() if folder.is_run() else None

    def _options(self, values: dict[str, Any]) -> dict[str, Any]:
        return {
            "data": self.data,
            "size": self.size,
            "overrides": [*self.fixed, *(f"{key}={value}" for key, value in values.items())],
            "from_model": self.from_model,
            "trust_code": self.trust_code,
        }


def run_sweep(trials: Trials, space: Space, *, count: int | None, prune: bool) -> dict[str, Any]:
    if outer_launcher() is not None:
        raise InputError(
            "a sweep cannot run under torchrun or srun with several tasks",
            remedy="Start it once, with train.processes=N for the processes of each trial.",
        )
    first = _validate_space(trials, space)
    points = grid_size(space)
    count = min(count or points, points) if points else count or _DEFAULT_TRIALS
    if not (trials.out / "sweep.json").exists():
        require_unclaimed(trials.out, "sweep")
    with locked(trials.out):
        _record_or_compare(trials.out / "sweep.json", first, space)
        study, reopen = _open_study(trials.out / "study.jsonl")
        for number in range(count):
            if number < len(study.trials) and study.trials[number].state.is_finished():
                continue
            study.sampler = _sampler(first.config.train.seed, number)
            trial = reopen(number) if number < len(study.trials) else study.ask()
            values = grid_point(space, number) if points else _suggest_all(trial, space)
            trial.set_user_attr("settings", {key: values[key] for key in space})
            logger.info("Trial %d (%d in all): %s", number, count, _shown(values))
            _run_trial(study, trial, trials, values, prune)
        return _results(study, trials)


def _validate_space(trials: Trials, space: Space) -> Settings:
    first = {key: landmarks(values)[0] for key, values in space.items()}
    for key, values in space.items():
        for value in landmarks(values)[1:]:
            trials.settings({**first, key: value})
    return trials.settings(first)


def _record_or_compare(path: Path, first: Settings, space: Space) -> None:
    searched = {
        key: dataclasses.asdict(values) if isinstance(values, Range) else values
        for key, values in space.items()
    }
    if not path.exists():
        content = {"space": searched, "config": first.config.model_dump(mode="json")}
        write_atomically(path, versioned_json(content, FORMAT_VERSION))
        return
    stored = read_versioned_json(path, FORMAT_VERSION)
    config = migrate_config(stored["config"], stored["format_version"])
    changes = config_changes(config, first.config, resolved_too=True)
    if list(stored["space"].items()) != list(searched.items()):
        changes = {"the search": (stored["space"], searched)}
    if changes:
        raise InputError(
            f"this would change the sweep:\n{describe(changes)}",
            path=path.parent,
            remedy="Undo the change, or choose another --out. Only --trials may grow.",
        )


class _AlreadyLocked:
    """Optuna's own lock is a file, which a kill would leave behind."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        return None


def _open_study(path: Path) -> tuple[optuna.Study, Callable[[int], optuna.Trial]]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    drop_torn_line(path)
    lock: Any = _AlreadyLocked()
    storage = JournalStorage(JournalFileBackend(str(path), lock_obj=lock))
    pruner = optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_PRUNING)
    study = optuna.create_study(
        storage=storage, study_name=_STUDY_NAME, pruner=pruner, load_if_exists=True
    )
    study_id = storage.get_study_id_from_name(_STUDY_NAME)

    def reopen(number: int) -> optuna.Trial:
        return optuna.Trial(
            study, storage.get_trial_id_from_study_id_trial_number(study_id, number)
        )

    return study, reopen


def _sampler(seed: int, number: int) -> optuna.samplers.BaseSampler:
    """Keyed by the trial's number, so that a continued sweep draws what an unbroken one would."""
    key = int(keyed_rng(seed, "sweep", number).integers(2**31))
    return optuna.samplers.TPESampler(seed=key, n_startup_trials=_RANDOM_TRIALS)


def _suggest_all(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    return {key: _suggest(trial, key, values) for key, values in space.items()}


def _suggest(trial: optuna.Trial, key: str, values: list[str] | Range) -> Any:
    if not isinstance(values, Range):
        return trial.suggest_categorical(key, values)
    if values.is_whole:
        return trial.suggest_int(key, int(values.low), int(values.high), log=values.is_log)
    return trial.suggest_float(key, values.low, values.high, log=values.is_log)


def _run_trial(
    study: optuna.Study, trial: optuna.Trial, trials: Trials, values: dict[str, Any], prune: bool
) -> None:
    """Optuna minimises, so it is told costs: scores turned so that lower is better."""
    folder = RunFolder(trials.folder(trial.number))
    try:
        trials.settings(values)
    except InputError as error:  # values that are valid alone, but not together
        _fail(study, trial, error.summary)
        return
    while True:
        record = folder.read_record() if folder.checkpoint_steps() else None
        if record is not None:
            costs = _costs(folder, _monitor_of(record.monitor, folder))
            reported = study.trials[trial.number].intermediate_values
            for step in sorted(costs.keys() - reported.keys()):
                trial.report(costs[step], step)
            if record.outcome is not None and not costs:
                _fail(study, trial, "it has no finite validation score")
                return
            if record.outcome is not None:
                study.tell(trial, min(costs.values()))
                return
            if prune and trial.should_prune():
                study.tell(trial, state=TrialState.PRUNED)
                return
        try:
            job = trials.job(trial.number, values)
            run_job(dataclasses.replace(job, is_trial=True, pause_at_validation=prune))
        except Diverged as error:
            _fail(study, trial, error.cause)
            return


def _fail(study: optuna.Study, trial: optuna.Trial, reason: str) -> None:
    logger.warning("Trial %d failed: %s", trial.number, reason)
    study.tell(trial, state=TrialState.FAIL)


def _monitor_of(monitor: Monitor | None, folder: RunFolder) -> Monitor:
    if monitor is None:
        raise InputError(
            "it has no validation score to compare trials by",
            path=folder.path,
            remedy="Give validation data, or a data.holdout above 0.",
        )
    return monitor


def _costs(folder: RunFolder, monitor: Monitor) -> dict[int, float]:
    """By step. Rows past the last checkpoint will come again, so they wait."""
    last = max(folder.checkpoint_steps())
    name = f"val/{monitor.metric}"
    rows = (row for row in read_rows(folder.metrics_file) if row.get(name) is not None)
    return {row["step"]: monitor.cost(row[name]) for row in rows if row["step"] <= last}


def _results(study: optuna.Study, trials: Trials) -> dict[str, Any]:
    def rank(trial: optuna.trial.FrozenTrial) -> tuple[bool, float]:
        cost = min(trial.intermediate_values.values(), default=float("inf"))
        return trial.state != TrialState.COMPLETE, cost

    ranked = sorted(study.trials, key=rank)
    if ranked[0].state != TrialState.COMPLETE:
        raise Diverged(
            "no trial finished", path=trials.out, remedy="The trials' train.log files say why."
        )
    best = RunFolder(trials.folder(ranked[0].number))
    record = best.read_record()
    monitor = _monitor_of(record.monitor, best)
    best_config = trials.out / "best.yaml"
    write_atomically(best_config, dump_yaml(record.config).encode())
    table = [
        {
            "trial": trial.number,
            "state": _STATE_NAMES.get(trial.state, "failed"),
            "score": monitor.cost(rank(trial)[1]) if trial.intermediate_values else None,
            "settings": trial.user_attrs.get("settings", {}),
            "run": str(trials.folder(trial.number)),
        }
        for trial in ranked
    ]
    return {
        "monitor": monitor.model_dump(),
        "trials": table,
        "best": table[0],
        "best_config": str(best_config),
    }


def _shown(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())
