"""Holds a script to the run that it finds in `out`, by what its model and its loss compute.

Each checkpoint has the loss and the gradient's norm of one batch. A script that comes back computes
them again with that checkpoint's state. So an edit counts only if it changes a result, and the
code's outline then names it. Where the trial can say nothing, the outline decides alone.
"""

import logging
import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from torch.optim import Optimizer

from dalsegno.engine import building
from dalsegno.engine.exactness.attributes import saved_attributes, unsavable
from dalsegno.engine.exactness.own_code import describe_functions, edits
from dalsegno.engine.exactness.reach import Reach, by_id
from dalsegno.engine.exactness.undo import CannotUndo, undoing
from dalsegno.engine.optim.freezing import Freezing
from dalsegno.engine.parallel.cluster import Cluster
from dalsegno.engine.prepare.preparation import Prepared
from dalsegno.fitting.recipe import Fitting
from dalsegno.fitting.trials import GRADIENT, LOSS, Trials
from dalsegno.runs.changes import Changes
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.record import RunRecord
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

_MOST_NAMED = 4
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_TRAINING_KEYS = ("precision", "freeze", "unfreeze_at", "unfreeze_every")


def outline(recipe: Fitting) -> dict[str, dict[str, str]]:
    """By name, what a trial `tries`, what `steers` a run beyond any trial, and the `callbacks`."""
    parts = recipe.parts
    seen = by_id([parts.optimizer, parts.scheduler, parts.dataset, parts.val])

    def functions(*roots: Any) -> dict[str, str]:
        found = Reach(seen).walk("", roots).functions  # each walk skips what those before it saw
        return {f"the function {name}": code for name, code in describe_functions(found).items()}

    modules = {
        name: f"{type(module).__name__}({module.extra_repr()})"
        for name, module in recipe.model.named_modules(prefix="model")
    }
    tries = modules | functions(parts.model, parts.loss, parts.count, parts.collate)
    steers = {"metrics": " ".join([*functions(parts.metrics).values()][:1]) or "none"}
    steers |= functions(parts.metrics, getattr(parts.scheduler, "lr_lambdas", None))
    for name, place in Reach(by_id([parts.optimizer])).walk("", recipe).places.items():
        if isinstance(place.value, Optimizer):
            # Not the other settings, whose defaults change with torch's version.
            rates = {key: place.value.defaults.get(key) for key in ("lr", "betas", "weight_decay")}
            steers[f"the optimizer {name}"] = f"{type(place.value).__name__} {rates}"
    callbacks = functions(*parts.callbacks)
    return {"python": {"": _PYTHON}, "tries": tries, "steers": steers, "callbacks": callbacks}


def evidence(trials: Trials, record: RunRecord, cluster: Cluster) -> dict[str, Any]:
    """For a checkpoint of the state as it is now."""
    values = trials.training_values(record.micro_batch_size)
    return {"conditions": _conditions(record, cluster), "values": values}


def edits_since(
    previous: RunRecord,
    checkpoint: Checkpoint | None,
    prepared: Prepared,
    trials: Trials,
    cluster: Cluster,
) -> tuple[Changes, list[str]]:
    """What the script does differently now, and the values that may explain it."""
    record, attributes = prepared.record, prepared.attributes
    assert attributes is not None
    captured = checkpoint and saved_attributes(checkpoint, cluster.rank, cluster.device)
    differing, notes = None, []
    # An amendment since the checkpoint has made its evidence void.
    if checkpoint and captured and checkpoint.state.record.scoring_edits == previous.scoring_edits:
        differing = _try_again(checkpoint, captured, prepared, trials, cluster)
        certain, possible = attributes.differences(captured)
        # What could not be saved is no difference between the two scripts.
        notes = [each for each in [*certain, *possible] if each not in unsavable(captured)]
        notes = [each for each in notes if not each.startswith(tuple(captured["unsaved"]))]
    changes = _changed(previous, record, "steers")
    if differing != {}:
        changes |= _changed(previous, record, "tries") | (differing or {})
    callbacks = [f"{name} was edited" for name in _changed(previous, record, "callbacks")]
    unchecked = edits(previous.code, record.code) if differing is None else []
    if not changes and previous.outcome is not None and (said := [*unchecked, *callbacks, *notes]):
        logger.warning(
            "Since this run finished: %s. It is kept, as the model and the loss are not known to "
            "compute anything else. fresh=True starts anew.",
            "; ".join(said[:_MOST_NAMED]),
        )
    return cluster.gather((changes, notes[:_MOST_NAMED]))[0]


def _try_again(
    checkpoint: Checkpoint,
    captured: Mapping[str, Any],
    prepared: Prepared,
    trials: Trials,
    cluster: Cluster,
) -> Changes | None:
    """The values that differ from the checkpoint's. None if the trial can say nothing."""
    recipe, record = prepared.recipe, prepared.record
    saved = captured.get("evidence") or {}
    before = cluster.gather(saved.get("values"))[0]
    if not before or saved["conditions"] != _conditions(record, cluster):
        return None
    sources = (prepared.training_data, prepared.validation_data)
    with suppress(CannotUndo), undoing(recipe, *sources):  # a refusal leaves the objects as given
        building.load_weights(recipe, checkpoint.tensors("weights"), checkpoint.path)
        lost = prepared.attributes and prepared.attributes.restore(captured)
        Freezing(recipe, record.timeline).apply(max(checkpoint.step - 1, 0))
        is_elsewhere = checkpoint.state.record.environment != record.environment
        is_rough = is_elsewhere or recipe.config.train.precision != "fp32"
        tolerance = 1e-2 if is_rough else 1e-5

        now = cluster.gather(trials.training_values(record.micro_batch_size))[0]
        if now is None:
            return None
        if not (names := _unlike(before, now, tolerance)):
            return {} if abs(now[LOSS]) > 1e-6 else None  # any model may reach a loss of 0
        again = cluster.gather(trials.training_values(record.micro_batch_size))[0]
        unsteady = names if again is None else _unlike(now, again, 0)  # such as a logged time
        if (
            LOSS in unsteady
            or cluster.gather(lost or unsavable(captured) or captured["unsaved"])[0]
        ):
            return None
        return {
            f"{name} on the same batch and weights": (f"{before[name]:.6g}", f"{now[name]:.6g}")
            for name in names
            if name not in unsteady
        }
    return None


def _unlike(before: Mapping[str, float], now: Mapping[str, float], tolerance: float) -> list[str]:
    def is_same(name: str) -> bool:
        # Near a minimum, a gradient is a small difference of large terms.
        relative = min(100 * tolerance, 0.1) if name == GRADIENT else tolerance
        is_close = math.isclose(before[name], now[name], rel_tol=relative, abs_tol=tolerance / 100)
        return is_close or not math.isfinite(before[name])

    return [name for name in before if name in now and not is_same(name)]


def _conditions(record: RunRecord, cluster: Cluster) -> str:
    """All else that a trial's values depend on."""
    train = [record.config["train"][key] for key in _TRAINING_KEYS]
    layout = [record.micro_batch_size, cluster.size, cluster.device.type]
    return digest_json([record.data["train"].fingerprint, layout, train])


def _changed(previous: RunRecord, record: RunRecord, section: str) -> Changes:
    then, now = (each.code.outline if each.code else {} for each in (previous, record))
    if section not in then:
        return {}
    before, after = then[section], now[section]
    # A callback may come or go, as one that stops the run does.
    names = [*before, *after] if section == "tries" else [name for name in after if name in before]
    changes: Changes = {}
    for name in names:
        old, new = before.get(name, "none"), after.get(name, "none")
        is_code = old.startswith("code ") and new.startswith("code ")
        if old != new and (then["python"] == now["python"] or not is_code):
            changes[name] = (old, new)
    return dict(list(changes.items())[:_MOST_NAMED])
