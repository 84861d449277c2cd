"""What `fit` finds out about a script before it writes anything."""

import logging
from functools import partial

from dalsegno.engine.contract.dataset import DatasetSource
from dalsegno.engine.exactness.undo import CannotUndo
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare.preparation import Prepared
from dalsegno.errors import InputError
from dalsegno.fitting import edits
from dalsegno.fitting.batching import settle_scoring
from dalsegno.fitting.data import seen_in_training
from dalsegno.fitting.recipe import Fitting, Scoring
from dalsegno.fitting.stored import describe_model
from dalsegno.fitting.trials import Trials
from dalsegno.runs.changes import Changes, describe
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.record import RunRecord

logger = logging.getLogger(__name__)

CHANGE_REMEDY = (
    "Undo the change, pass fresh=True to set this run aside and start anew, or amend=True to go on "
    "from its weights with the change."
)
_MOST_SHARED = 0.05
"""Of the validation items. Fewer may be copies by nature, as headings in a text are."""


def examine(
    prepared: Prepared,
    cluster: Cluster,
    previous: RunRecord | None,
    checkpoint: Checkpoint | None,
    *,
    amend: bool,
) -> Changes:
    """Settle how the run is scored, and return the edits that it is amended by."""
    recipe, record = prepared.recipe, prepared.record
    training, validation = prepared.training_data, prepared.validation_data
    assert isinstance(recipe, Fitting) and record.code is not None
    assert isinstance(training, DatasetSource) and isinstance(validation, DatasetSource | None)
    record.code.outline = cluster.on_main(lambda: edits.outline(recipe))
    recipe.to(cluster.device)
    recipe.setting.cluster, recipe.setting.micro_batch_size = cluster, record.micro_batch_size
    trials = Trials(recipe, training, cluster)
    prepared.evidence = partial(edits.evidence, trials, record, cluster)

    changes: Changes = {}
    stored = Scoring.model_validate(previous.facts.get("scoring", {}) if previous else {})
    if previous is not None:
        recipe.setting.scoring = stored
        changes, notes = edits.edits_since(previous, checkpoint, prepared, trials, cluster)
        if changes and not amend:
            lines = [describe(changes), *(f"  {note}" for note in notes)]
            cause = "this script is not the one that made the run:\n" + "\n".join(lines)
            raise InputError(cause, remedy=CHANGE_REMEDY)
    if previous is None or changes or _batching(previous) != _batching(record):
        scoring = settle_scoring(recipe, trials, validation or training, record.micro_batch_size)
        recipe.setting.scoring = cluster.gather(scoring)[0]
    if previous is not None:
        is_recounted = recipe.setting.scoring.counted != stored.counted
        record.scoring_edits = previous.scoring_edits + (bool(changes) or is_recounted)
    record.facts = {**describe_model(recipe.model), "scoring": recipe.setting.scoring.model_dump()}
    is_new_data = previous is None or (amend and previous.data != record.data)
    if is_new_data and validation is not None and recipe.config.validation.at_start:
        cluster.on_main(lambda: _require_unseen(training, validation))
    return changes


def _batching(record: RunRecord) -> tuple[int, int, bool]:
    return record.micro_batch_size, record.config["train"]["batch_size"], "val" in record.data


def _require_unseen(training: DatasetSource, validation: DatasetSource) -> None:
    """A score before and after says nothing about items that the run trains on."""
    try:
        shared, compared = seen_in_training(training, validation)
    except CannotUndo:
        return
    if not shared:
        return
    indices = ", ".join(map(str, shared[:3]))
    cause = (
        f"{len(shared):,} of {compared:,} validation items are training items too (val[{indices}"
    )
    cause += f"{', ...' * (len(shared) > 3)}]), so their scores show a gain that is not real"
    if len(shared) > _MOST_SHARED * compared:
        raise InputError(cause, remedy="Take them out of one of the two datasets.")
    logger.warning("%s.", cause)
