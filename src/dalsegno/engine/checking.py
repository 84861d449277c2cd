"""A rehearsal: reads all the data, builds the model and times it, writing no run."""

import logging
import time
from pathlib import Path
from typing import Any

from dalsegno.data.manifest_file import format_manifest
from dalsegno.data.sharing import sharing_listings
from dalsegno.engine import building
from dalsegno.engine.contract.source import Source
from dalsegno.engine.environment import default_threads, torch_settings
from dalsegno.engine.exactness.rehearsal import rehearse_resume
from dalsegno.engine.load.loading import load_model
from dalsegno.engine.parallel.batch_layout import auto_sizes, check_layout, default_micro_batch_size
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare.job import Settings
from dalsegno.engine.prepare.micro_batch_search import largest_that_fits
from dalsegno.engine.prepare.preparation import Prepared, assemble, describe_source
from dalsegno.engine.randomness import keyed_rng, seeded
from dalsegno.engine.steps.failures import explaining_failures
from dalsegno.engine.steps.learner import Learner
from dalsegno.engine.steps.stream import load_order, training_orders
from dalsegno.engine.validate.validation import warn_if_small
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.outputs import Outputs
from dalsegno.runs.progress import Progress

logger = logging.getLogger(__name__)

# A slower first pass is not repeated, unless it was compiling.
_REPEAT_UNDER_SECONDS = 5


def check_settings(
    settings: Settings,
    from_model: Path | None,
    *,
    rehearse: bool = False,
    manifest: Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """A user's own recipe always has its resume rehearsed."""
    wanted = settings.config
    outputs = Outputs("check", overwrite=overwrite, inputs=wanted.data.places if manifest else ())
    outputs.claim(*filter(None, [manifest]))
    # Go on past bad files, so that all of them are listed.
    config = wanted.model_copy(update={"data": wanted.data.model_copy(update={"skip_bad": True})})
    settings = Settings(settings.recipe_class, config, settings.base)
    train = config.train
    micro_batch_size = default_micro_batch_size(train, train.processes)
    check_layout(train, micro_batch_size, train.processes)
    cluster = Cluster(train)
    cluster.local_size = train.processes  # which would share the machine's memory
    threads = train.threads or default_threads(train.processes)
    with torch_settings(train, threads), seeded(train.seed), explaining_failures():
        origin = load_model(from_model) if from_model else None
        with sharing_listings():
            facts = building.survey(settings.recipe_class, config, origin)
            prepared = assemble(settings, facts, cluster, micro_batch_size, threads)
            test = _test_split(prepared)
        if manifest is not None:
            outputs.write(manifest, _manifest_of(prepared, test))
        sources = [
            each for each in (test, prepared.validation_data, prepared.training_data) if each
        ]
        problems = prepared.problems()
        for problem in test.problems if test else ():
            problems.add(problem)
        found_by_index = len(problems)
        for source in filter(None, (prepared.training_data, prepared.validation_data)):
            _read_every_example(source, problems)
        if prepared.validation_data is not None:
            warn_if_small(prepared.validation_data)
        sizes = _count_parameters(prepared)
        timing = {}
        if len(problems) == found_by_index:
            if train.micro_batch_size == "auto":
                candidates = auto_sizes(train, train.processes)
                micro_batch_size = largest_that_fits(prepared, cluster, candidates)
                prepared.record.micro_batch_size = micro_batch_size
            timing = _time_one_micro_batch(prepared, cluster)

    record, resume = prepared.record, {}
    if timing and (rehearse or prepared.attributes):
        restart = rehearse_resume(settings, from_model, micro_batch_size)
        resume = {"exact": restart.exact, "resume": restart.verdict}
        if restart.exact is False:
            logger.warning("A resumed run is %s.", restart.verdict)
    splits = {**record.data, **({"test": describe_source(test)} if test else {})}
    return {
        "ready": not problems or (wanted.data.skip_bad and bool(timing)),
        **sizes,
        "examples": sum(data.examples for data in record.data.values()),
        "data": {
            split: {"examples": data.examples, **data.summary} for split, data in splits.items()
        },
        # Each split counts over the whole data.
        "passed_over": {cause: n for each in sources for cause, n in each.passed_over.items()},
        "steps": record.timeline.total_steps,
        "steps_per_epoch": record.timeline.steps_per_epoch,
        "micro_batch_size": micro_batch_size,
        "device": cluster.device.type,
        **timing,
        **resume,
        "problems": [problem.as_json() for problem in problems],
    }


def _test_split(prepared: Prepared) -> Source | None:
    try:
        return building.open_source(prepared.recipe, "test")
    except LookupError:  # a user's recipe that knows only the splits that training asks for
        if prepared.attributes is None:
            raise
        return None


def _manifest_of(prepared: Prepared, test: Source | None) -> bytes:
    sources = {"train": prepared.training_data, "val": prepared.validation_data, "test": test}
    items = {split: list(source.items()) for split, source in sources.items() if source}
    if not items["train"]:
        raise InputError(
            "this recipe's data is not a corpus of files, so it has no manifest",
            remedy="Leave out --manifest.",
        )
    return format_manifest(items)


def _read_every_example(source: Source, problems: Problems) -> None:
    for index in range(len(source)):
        with problems.noting():
            source.example(index, keyed_rng("check", index))


def _count_parameters(prepared: Prepared) -> dict[str, Any]:
    sizes = {name: each.numel() for name, each in prepared.recipe.named_parameters()}
    groups = building.parameter_names_by_group(prepared.recipe)
    by_group = {group: sum(sizes[name] for name in names) for group, names in groups.items()}
    return {"parameters": sum(by_group.values()), "parameters_by_group": by_group}


def _time_one_micro_batch(prepared: Prepared, cluster: Cluster) -> dict[str, float]:
    """Timed at the run's last step, where every phase is active."""
    record, train = prepared.record, prepared.recipe.config.train
    timeline = record.timeline.model_copy(update={"total_steps": 1})
    orders = training_orders(
        prepared.training_data,
        timeline,
        first_step=0,
        seed=train.seed,
        batch_size=train.batch_size,
        micro_batch_size=record.micro_batch_size,
        slots_here=lambda _count: [0],
    )
    order = next(orders)
    learner = Learner(prepared.recipe, cluster, record.timeline)
    progress = Progress(step=max(record.timeline.total_steps - 1, 0))

    def timed_pass() -> float:
        began = time.perf_counter()
        learner.update([load_order(prepared.training_data, order)], progress)
        return time.perf_counter() - began

    first = timed_pass()
    steady = timed_pass() if train.compile or first < _REPEAT_UNDER_SECONDS else first
    passes = record.timeline.total_steps * order.slot_count / train.processes
    return {
        "first_pass_seconds": first,
        "micro_batch_seconds": steady,
        "estimated_seconds": steady * passes,
    }
