"""What `dalsegno status` reports."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from dalsegno.catalog import FIT
from dalsegno.runs.checkpoint import Checkpoint, DamagedCheckpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.lock import is_locked
from dalsegno.runs.record import RunRecord


def read_rows(path: Path) -> list[dict[str, Any]]:
    """The rows of a JSON-lines log, without any that a kill tore."""
    rows = []
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                rows.append(json.loads(line))
    return rows


def run_status(folder: RunFolder) -> dict[str, Any]:
    record = folder.read_record()
    ranked = folder.ranked_checkpoints(record)
    outcome, origin = record.outcome, record.origin
    step = outcome.step if outcome else max((each.step for each in ranked), default=0)
    first = last = None
    with suppress(DamagedCheckpoint):  # a live trainer may have just replaced it
        progress = Checkpoint.peek(folder.checkpoint_path(step)).state.progress
        first, last = progress.first_validation, progress.last_validation
    exported = outcome.metrics if outcome and outcome.exported_step == step else None
    if outcome and exported is None:
        with suppress(DamagedCheckpoint):
            chosen = Checkpoint.peek(folder.checkpoint_path(outcome.exported_step))
            exported = chosen.metrics_in(record)
    metrics = outcome.metrics if outcome else last.metrics if last else None
    if outcome and record.config["recipe"] == FIT:  # of the model that the script gets back
        metrics = exported
    state = "finished" if outcome else "running" if is_locked(folder.path) else "stopped"
    return {
        "run": str(folder.path),
        "preset": record.config["preset"],
        "size": record.config["size"],
        "recipe": record.config["recipe"],
        "state": state,
        "finished": outcome is not None,
        "stopped_early": outcome is not None and outcome.stopped_early,
        "step": step,
        "total_steps": record.timeline.total_steps,
        "epochs": record.timeline.epochs_done(step),
        "monitor": record.monitor.model_dump() if record.monitor else None,
        "metrics": metrics,
        "initial_metrics": first.metrics if first and first.step == 0 else None,
        "examples_per_second": outcome.examples_per_second if outcome else None,
        "model": str(folder.model) if outcome else None,
        "exported_step": outcome.exported_step if outcome else None,
        "exported_metrics": exported,
        "started_from": origin.path if origin and origin.kind == "from" else None,
        "start_has_same_recipe": origin is not None and origin.has_same_recipe,
        "changes": {
            name: {**change.model_dump(mode="json"), "summary": change.summary}
            for name, change in (outcome.changes if outcome else {}).items()
        },
        "retention": _retention(record),
        "usage": outcome.usage if outcome else [],
        "report": str(folder.report_file) if outcome else None,
        "checkpoints": [
            {"step": each.step, "score": each.score, "path": str(each.path)} for each in ranked
        ],
        "exact": record.exact,
        "restarts": [{**each.model_dump(), "verdict": each.verdict} for each in record.restarts],
        "amendments": [amendment.model_dump(mode="json") for amendment in record.amendments],
    }


def _retention(record: RunRecord) -> str | None:
    """What the scores leave open. Validation says nothing of audio unlike the user's own."""
    if record.retains_own_labels:
        return (
            "Where retain.data has no transcripts, the starting model's are the references. So its "
            "scores say how far the model has moved, and not every difference is an error."
        )
    if record.origin is None or "retain" not in record.config or "retain" in record.data:
        return None
    return (
        "Other audio was not measured, so the model may be worse on it. To score it before and "
        "after, give some as retain.data=FOLDER; it needs no transcripts."
    )
