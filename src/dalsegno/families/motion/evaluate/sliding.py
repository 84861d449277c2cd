"""How fast planted feet slide: in real windows, in generated ones, and in those once locked."""

from collections.abc import Sequence

import numpy as np

from dalsegno.engine.randomness import keyed_rng
from dalsegno.families.motion.data.windows import Windows
from dalsegno.families.motion.models.actor import Actor
from dalsegno.families.motion.models.feet import find_legs, foot_slide, with_feet_locked
from dalsegno.media.motion.poses import Motion
from dalsegno.runs.record import Metrics

_WINDOWS_FOR_EACH_SEED = 2  # of each action


def score_sliding(model: Actor, source: Windows, seeds: int) -> tuple[Metrics, Metrics]:
    """Of generated motions, and of the real ones. Both are empty for a figure without feet."""
    if not find_legs(model.config.body.skeleton):
        return {}, {}
    real, generated, locked = {}, {}, {}
    count, frames = _WINDOWS_FOR_EACH_SEED * seeds, model.config.frames
    for label in np.unique(source.labels).tolist():
        action, rng = model.actions[label], keyed_rng("sliding", label)
        indices = np.resize(rng.permutation(np.flatnonzero(source.labels == label)), count)
        windows = [source.consecutive(index, frames, rng).poses for index in indices.tolist()]
        real[action] = [model.on_the_floor(each.rotations, each.root) for each in windows]
        whole = model.decode(action, model.latents(count, seed=label))
        generated[action] = [
            motion[: max(len(like), 2)] for motion, like in zip(whole, real[action], strict=True)
        ]
        locked[action] = [with_feet_locked(each) for each in generated[action]]
    ours = _means("foot_slide", generated) | _means("locked_foot_slide", locked)
    return ours, _means("foot_slide", real)


def _means(name: str, motions: dict[str, list[Motion]]) -> Metrics:
    by_action = {action: _mean([*map(foot_slide, each)]) for action, each in motions.items()}
    known = [each for each in by_action.values() if each is not None]
    return {name: _mean(known), f"{name}_by_action": by_action}


def _mean(values: Sequence[float]) -> float | None:
    known = [each for each in values if not np.isnan(each)]
    return float(np.mean(known)) if known else None
