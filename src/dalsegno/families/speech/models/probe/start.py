"""An encoder as it was before its training, which a probe takes as the baseline."""

from pathlib import Path
from typing import Protocol, runtime_checkable

import torch

from dalsegno.engine import building
from dalsegno.engine.contract.model import Model, Provenance
from dalsegno.engine.contract.modules import changing_state, fingerprint_weights, frozen_networks
from dalsegno.engine.load.loading import fine_tuning_weights, load_model, load_pinned
from dalsegno.errors import InputError
from dalsegno.runs.folder import RunFolder


@runtime_checkable
class StartsFromTeacher(Protocol):
    def copy_teacher(self) -> bool:
        """Whether the model took weights from it."""


def starting_model(model: Model, provenance: Provenance) -> tuple[Model, str]:
    """The model before its run's first step, and where those weights came from."""
    config, origin = provenance.config, provenance.origin
    if model.location and (folder := RunFolder(Path(model.location))).is_run():
        record = folder.read_record()  # a model folder leaves out local paths
        config, origin = record.config, record.origin
    recipe = building.rebuild_recipe(config, provenance.facts, trust_code=False)
    if origin is not None:
        path = Path(origin.path)
        start = load_model(path)
        is_same = origin.fingerprint == fingerprint_weights(changing_state(start))
        if origin.kind == "from" and not is_same:
            raise InputError("it has changed since the run began", path=path, remedy="Put it back.")
        building.adopt_weights(recipe, fine_tuning_weights(path, start, recipe.model), path)
        return recipe.model, origin.path
    if isinstance(recipe, StartsFromTeacher):
        load_pinned(recipe, list(frozen_networks(recipe)), provenance.frozen)
        with torch.no_grad():
            if recipe.copy_teacher():
                return recipe.model, "the teacher's layers"
    return recipe.model, "random weights"
