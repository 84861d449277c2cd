"""Everything before the first step. It writes nothing, so a refusal loses nothing."""

import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from dalsegno.config.layers import Layer, build_config
from dalsegno.engine import building
from dalsegno.engine.contract.modules import changing_state, fingerprint_weights
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.environment import describe_environment
from dalsegno.engine.exactness.attributes import Attributes, saved_attributes
from dalsegno.engine.exactness.own_code import describe_code, is_users_recipe
from dalsegno.engine.load.loading import fine_tuning_weights, is_gone, load_model, model_location
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare import continuity
from dalsegno.engine.prepare.job import Job, Settings
from dalsegno.engine.randomness import seeded
from dalsegno.engine.steps.stream import plan_epoch
from dalsegno.engine.validate.scores import forget_scores
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.runs import changes as run_changes
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.progress import Progress
from dalsegno.runs.record import Amendment, DataRecord, Origin, RunRecord

logger = logging.getLogger(__name__)


@dataclass
class Prepared:
    """A recipe, its data, and the record of a run that would start with them."""

    recipe: Recipe
    training_data: Source
    validation_data: Source | None
    retained_data: Source | None
    record: RunRecord
    attributes: Attributes | None = None
    """Of a user's own recipe. The built-in ones keep all their state in their `state_dict`."""
    evidence: Callable[[], Any] | None = None
    """Gives a plain value for each checkpoint, which `Job.examine` can hold a later start to."""

    def problems(self) -> Problems:
        """The files that were left out of any split."""
        problems = Problems()
        for source in filter(None, (self.training_data, self.validation_data, self.retained_data)):
            for problem in source.problems:
                problems.add(problem)
        return problems


Examine = Callable[[Prepared, Cluster, RunRecord | None, Checkpoint | None], run_changes.Changes]
"""Tries a user's live objects before anything is written, given the run that they are to continue.

It raises to refuse them, or returns how they amend the run.
"""


def assemble(
    settings: Settings, facts: Facts, cluster: Cluster, micro_batch_size: int, threads: int
) -> Prepared:
    config = settings.config
    if settings.build is None:
        recipe = building.build_recipe(settings.recipe_class, config, facts)
    else:
        with seeded(config.train.seed, "build"):
            recipe = settings.build(config)
    building.parameter_names_by_group(recipe)
    training, validation = cluster.main_first(lambda: building.open_training_data(recipe))
    plan = plan_epoch(training, config.train.seed, 0, config.train.batch_size) if training else ()
    if training is None or not len(plan):
        raise InputError(
            "it holds too little to train on",
            path=config.data.path,
            remedy="`dalsegno sample-data` writes a folder in the layout that the preset reads.",
        )
    if config.depends_on_scores and (validation is None or recipe.monitor is None):
        logger.warning("There are no validation scores: no plateau, early stop or best model.")
    with seeded(config.train.seed, "data", "retain"):
        retained = cluster.main_first(recipe.retained_data) or None
    opened = {"train": training, "val": validation, "retain": retained}
    sources = {name: source for name, source in opened.items() if source is not None}
    record = RunRecord(
        id=cluster.on_main(lambda: uuid.uuid4().hex),
        base=settings.base,
        preset_config=_preset_config(settings),
        config=config.model_dump(mode="json"),
        facts=recipe.facts if settings.build else facts,
        origin=None,
        monitor=recipe.monitor if validation else None,
        timeline=continuity.first_timeline(config, len(plan)),
        data={split: describe_source(source) for split, source in sources.items()},
        frozen=cluster.main_first(lambda: building.load_frozen(recipe)),
        micro_batch_size=micro_batch_size,
        threads=threads,
        precision=cluster.precision if config.train.precision == "auto" else None,
        environment=cluster.on_main(lambda: describe_environment(cluster.device)),
    )
    if not is_users_recipe(config.recipe):
        return Prepared(recipe, training, validation, retained, record)
    attributes = Attributes(recipe, sources)
    record.code = cluster.on_main(lambda: describe_code(attributes.functions()))
    _require_same_in_all_processes(record, attributes, cluster)
    return Prepared(recipe, training, validation, retained, record, attributes)


def _require_same_in_all_processes(
    record: RunRecord, attributes: Attributes, cluster: Cluster
) -> None:
    """Each process builds the user's objects for itself, and takes its share of every batch."""
    if cluster.size == 1:
        return
    looks, data = cluster.on_main(lambda: (attributes.looks(), record.data))
    causes = attributes.reordered(looks)
    causes += [f"the {split} data" for split in data if record.data.get(split) != data[split]]
    if causes := next(filter(None, cluster.gather(causes)), []):
        raise InputError(
            f"the processes differ in what they built: {'; '.join(causes)}",
            remedy="Give every process the whole data, built in the same way: seed a random "
            "split, and sort sets and folder listings. Each then gets its share of a batch.",
        )


def _preset_config(settings: Settings) -> dict[str, Any]:
    if settings.config.preset is None:
        return {}
    with suppress(InputError):  # with another recipe laid over it, the preset may not stand alone
        return build_config(type(settings.config), [Layer(settings.base)]).model_dump(mode="json")
    return {}


def describe_source(source: Source) -> DataRecord:
    return DataRecord(
        fingerprint=source.fingerprint(),
        examples=len(source),
        summary=source.describe(),
    )


def prepare_new(job: Job, cluster: Cluster, micro_batch_size: int, threads: int) -> Prepared:
    settings = job.settings
    origin = load_model(job.from_model, trust_code=job.trust_code) if job.from_model else None
    facts = cluster.on_main(lambda: building.survey(settings.recipe_class, settings.config, origin))
    prepared = assemble(settings, facts, cluster, micro_batch_size, threads)
    recipe = prepared.recipe

    def initialize() -> None:
        with seeded(settings.config.train.seed, "initialize"), torch.no_grad():
            recipe.to(cluster.device).initialize(prepared.training_data)

    if type(recipe).initialize is not Recipe.initialize:
        cluster.main_first(initialize)
    if settings.build is not None and cluster.size > 1:  # a script need not seed its model
        cluster.broadcast(list(changing_state(recipe.to(cluster.device)).values()))
    if job.from_model is not None and origin is not None:
        weights = fine_tuning_weights(job.from_model, origin, recipe.model)
        building.adopt_weights(recipe, weights, job.from_model)
        trained = origin.provenance
        prepared.record.origin = Origin(
            kind="from",
            path=model_location(job.from_model),
            fingerprint=fingerprint_weights(changing_state(origin)),
            step=trained.step if trained else None,
            epochs=trained.epochs if trained else None,
            has_same_recipe=bool(trained and trained.config["recipe"] == settings.config.recipe),
        )
    return prepared


def carry_over(
    job: Job,
    prepared: Prepared,
    previous: RunRecord,
    step: int,
    changes: run_changes.Changes,
    *,
    amend: bool,
) -> None:
    """Make the new record a continuation of `previous` from `step`, or refuse."""
    record = prepared.record
    changes = {**changes, **run_changes.content_changes(previous, record)}
    excused = run_changes.due_to_release(previous, changes)
    changes = {name: change for name, change in changes.items() if name not in excused}
    timeline, steps_per_epoch = previous.timeline, record.timeline.steps_per_epoch
    if "data" in previous.unpinned and "train.batch_size" not in changes:
        began = type(job.settings.config).model_validate(previous.config)
        timeline = continuity.rescaled_timeline(began, timeline, steps_per_epoch, step)
        if timeline != previous.timeline:
            excused["the steps of an epoch"] = (previous.timeline.steps_per_epoch, steps_per_epoch)
    record.timeline, length_changes = continuity.continued_timeline(
        job.settings.config,
        timeline,
        steps_per_epoch,
        step,
        restarts_epoch="the train data" in changes or "train.batch_size" in changes,
    )
    changes.update(length_changes)
    if changes and not amend:
        raise _with_cause(run_changes.refusal(changes), job, prepared)
    record.restarts = [restart.model_copy() for restart in previous.restarts]
    record.base, record.origin = previous.base, previous.origin
    record.amendments = list(previous.amendments)
    if excused:
        _warn_of_other_release(excused, step)
    if changes:
        logger.info("Amended from step %d on:\n%s", step, run_changes.describe(changes))
    if changes or excused:
        record.amendments.append(Amendment(step=step, changes=excused | changes))


def _warn_of_other_release(changes: run_changes.Changes, step: int) -> None:
    logger.warning(
        "An earlier release began this run, and read or pinned these differently. Check that they "
        "are still the same files. The run is amended from step %d on:\n%s",
        step,
        run_changes.describe(changes),
    )
    if "the val data" in changes:
        logger.warning(
            "What is held out now may have been trained on before step %d, so validation scores "
            "may flatter this run. Judge it on a test split.",
            step,
        )


def _with_cause(refusal: InputError, job: Job, prepared: Prepared) -> InputError:
    """Data that nobody changed may still come out differently in a new process."""
    folder = RunFolder(job.out)
    if prepared.attributes is None or not folder.checkpoint_steps():
        return refusal
    captured = saved_attributes(folder.newest_checkpoint())
    if not (causes := captured and prepared.attributes.differences(captured).certain):
        return refusal
    cause = f"{refusal.cause}\nIt is not exact to go on, because {'; '.join(causes[:3])}."
    return InputError(cause, remedy=refusal.remedy)


def continued_progress(checkpoint: Checkpoint, record: RunRecord) -> Progress:
    progress = checkpoint.state.progress.model_copy(deep=True)
    saved = checkpoint.state.record
    if not saved.has_validation_data_of(record) or saved.monitor != record.monitor:
        forget_scores(progress)
    if saved.id != record.id:  # a branch has none of its parent's checkpoints
        progress.best = [entry for entry in progress.best if entry[1] == progress.step]
        progress.snapshots = []
    return progress


def require_same_origin(job: Job, previous: RunRecord) -> None:
    """The same command continues a run, even with its origin gone. Another origin is refused."""
    kind, path = ("from", job.from_model) if job.from_model else ("branch", job.branch)
    origin = previous.origin
    if path is None:
        return
    if origin is not None and origin.kind == kind:
        if origin.path == model_location(path) or is_gone(path):
            return
        if kind == "from":
            model = load_model(path, trust_code=job.trust_code)
            fingerprint = fingerprint_weights(changing_state(model))
        else:
            fingerprint = branch_origin(Checkpoint.peek(path)).fingerprint or ""
        if fingerprint == origin.fingerprint:
            return
    raise run_changes.unchangeable({f"--{kind}": (origin.path if origin else None, path)})


def branch_origin(checkpoint: Checkpoint) -> Origin:
    parent = checkpoint.state.record
    return Origin(
        kind="branch",
        path=str(checkpoint.path.absolute()),
        fingerprint=f"{parent.id}/{checkpoint.step}",
        step=checkpoint.step,
        epochs=parent.timeline.epochs_done(checkpoint.step),
    )
