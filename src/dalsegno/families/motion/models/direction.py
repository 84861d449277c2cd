"""Loops, paths and in-betweens. The model makes each, and what it still misses is eased in."""

import math
from collections.abc import Sequence

import numpy as np
import roma
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import MAX_FRAMES, ActorConfig
from dalsegno.families.motion.models.feet import find_legs, with_feet_locked
from dalsegno.families.motion.models.routes import Route, track
from dalsegno.families.motion.models.search import CodeSearch, alignment, misfit
from dalsegno.families.motion.models.sequences import SLOWEST_TRAVEL, concatenated, heading_turn
from dalsegno.media.motion.poses import Motion, from_axis_angles, to_axis_angles

_LEVEL = np.array([1.0, 0, 1])
_CONTEXT_FRAMES = 4  # of a motion that another must continue
_GAP_CONTEXT_FRAMES = 15
_BLENDED = 12
_COASTING_SECONDS = 0.1
_LONGEST_DETOUR = 1.5  # metres for each second, from where the speeds at both ends lead
_USUAL_SWING = 0.01  # a walk's variance of posture, in square metres
_PIECE_RATIO = 2 / 3  # of the training windows, whose ends the shorter clips leave slack
_PATH_WEIGHT = 0.3


def loop(search: CodeSearch, frames: int, *, in_place: bool, lock_feet: bool) -> Motion:
    """Its last frame is the first one again, one cycle further on."""
    config = search.model.config
    longest, piece = config.frame_range[1], _piece_frames(config)
    repeats = math.ceil(frames / longest)
    period = min(round((frames - 1) / repeats), longest - 2)
    if period < 4:
        raise InputError("a loop cannot be that short", remedy="Ask for more seconds.")
    is_gait = search.usual_speed(piece) * config.pose.frame_rate > SLOWEST_TRAVEL
    if is_gait and (own := search.usual_period(piece)):  # stretched, a run would slow to a walk
        period, repeats = own, max(round((frames - 1) / own), 1)

    def cost(points: Tensor) -> Tensor:
        apart = points[:, period:] - points[:, :2]
        apart = apart - apart[:, :1, :1] * apart.new_tensor(_LEVEL)
        seam = torch.cat([apart, _CONTEXT_FRAMES * apart.diff(dim=1)], dim=1)
        # Against the whole swing, or else a figure that stands still would loop best.
        swing = (points - points[:, :, :1]).var(1).sum(-1).mean(-1)
        return seam.square().sum(-1).mean((1, 2)) * _USUAL_SWING / (swing + 1e-6)

    cycle = _closed(search.best(period + 2, cost)[: period + 2])
    cycle = _repeated(cycle, repeats).retimed(frames)
    if lock_feet:  # among its neighbours, as a contact may span the seam
        cycle = _closed(with_feet_locked(_repeated(cycle, 3))[frames - 2 : 2 * frames - 1])
    travel = cycle.root[-1] - cycle.root[0]
    is_travelling = np.linalg.norm(travel) > SLOWEST_TRAVEL * frames / cycle.frame_rate
    root = cycle.root - cycle.root[0] * _LEVEL - in_place * np.linspace(0 * travel, travel, frames)
    cycle = Motion.rigid(cycle.skeleton, cycle.rotations, root, cycle.frame_rate)
    return cycle.moved(heading_turn(-np.arctan2(*travel[::2]))) if is_travelling else cycle


def along(search: CodeSearch, route: Route, frames: int | None) -> Motion:
    """Piece by piece, each of which continues the last and turns as the route does."""
    config = search.model.config
    rate, length = config.pose.frame_rate, _piece_frames(config)
    speed = _speed(search.usual_speed(length), route, frames, rate)
    has_feet = bool(find_legs(config.body.skeleton))

    def piece(lead: Motion | None, start: float) -> Motion:
        goal = route.at(start + speed * np.arange(length))

        def cost(points: Tensor) -> Tensor:
            astray = _PATH_WEIGHT * misfit(points[:, :, 0] * points.new_tensor(_LEVEL), goal)
            return astray + (misfit(points[:, : len(lead)], lead.positions()) if lead else 0)

        found = search.best(length, cost)[:length]
        return with_feet_locked(found) if has_feet else found

    motion = piece(None, 0)
    while (gone := track(motion)[1])[-1] < route.length:
        if len(motion) > 2 * MAX_FRAMES:
            raise InputError("the model does not get along the path", remedy="Train it longer.")
        lead = motion[-_CONTEXT_FRAMES:]
        found = piece(lead, gone[-_CONTEXT_FRAMES])
        found = _placed(found, np.arange(len(lead)), lead.positions(), level=True)
        motion = concatenated([motion, _eased(found, lead, length // 3)[1:]])
    motion = route.bent(motion[: max(int(np.searchsorted(gone, route.length)), 1) + 1])
    motion = motion.retimed(frames or len(motion))
    return with_feet_locked(motion, moves_root=False) if has_feet else motion


def between(
    search: CodeSearch, before: Motion, after: Motion, steps: int, *, moves: bool
) -> Motion:
    """From the last frame of `before` to the first of `after`, which `moves` may put elsewhere."""
    room = (search.model.config.frame_range[1] - steps + 1) // 2
    context = min(max(room, 1), _GAP_CONTEXT_FRAMES)
    before, after = before[-context:], after[:context]
    start, end = np.arange(len(before)), len(before) - 1 + steps + np.arange(len(after))
    frames, known = int(end[-1]) + 1, np.concatenate([start, end])
    ends = [before.positions(), after.positions()]

    def cost(points: Tensor) -> Tensor:
        if moves:
            return misfit(points[:, start], ends[0]) + misfit(points[:, end], ends[1])
        return misfit(points[:, known], np.concatenate(ends))

    def joined(found: Motion, after: Motion) -> Motion:
        return _eased(_eased(found, before, steps)[::-1], after[::-1], steps)[::-1]

    if moves:
        found = _placed(search.best(frames, cost)[:frames], start, ends[0])
        goal = found.positions()[end]
        return joined(found, _placed(after, np.arange(len(after)), goal, level=True))
    motions, costs = search.several(frames, cost, _BLENDED)
    fits = [_placed(each[:frames], known, np.concatenate(ends)) for each in motions]
    if min(len(before), len(after)) < 2:  # a pose fits any motion, and their mean would stand still
        return joined(fits[costs.argmin()], after)
    found = joined(_mean(fits, (costs + 1e-12) ** -2), after)
    # The model's pace is that of its own clips, so the two clips' momentum has half the say.
    momentum = CubicSpline(known, np.concatenate([before.root, after.root]))
    pull = (momentum(start[-1] + np.arange(steps + 1)) - found.root) * _LEVEL
    return Motion.rigid(found.skeleton, found.rotations, found.root + pull / 2, found.frame_rate)


def is_out_of_reach(before: Motion, after: Motion, steps: int) -> bool:
    """As clips of different takes are, each of which has an origin of its own."""
    speeds = [pair.root[-1] - pair.root[0] for pair in (before[-2:], after[:2])]
    detour = (after.root[0] - before.root[-1] - steps * np.mean(speeds, axis=0)) * _LEVEL
    return bool(np.linalg.norm(detour) > _LONGEST_DETOUR * steps / before.frame_rate)


def _piece_frames(config: ActorConfig) -> int:
    return max(int(_PIECE_RATIO * config.frames), 2 * _CONTEXT_FRAMES)


def _speed(usual: float, route: Route, frames: int | None, rate: float) -> float:
    """In metres a frame."""
    if usual * rate < SLOWEST_TRAVEL:
        raise InputError(
            "that action stays in one place, so it follows no path", remedy="Name one such as walk."
        )
    needed = route.length / usual
    if needed > MAX_FRAMES or (frames is not None and not needed / 2 <= frames <= 2 * needed):
        remedy = f"Ask for half to twice that, and for at most {MAX_FRAMES // rate:g} seconds."
        raise InputError(
            f"the action takes {needed / rate:.3g} seconds for the path", remedy=remedy
        )
    return usual if frames is None else route.length / (frames - 1)


def _placed(motion: Motion, frames: np.ndarray, goal: np.ndarray, *, level: bool = False) -> Motion:
    """Turned and shifted so that these frames lie nearest to `goal`. `level` keeps its height."""
    points = torch.from_numpy(motion.positions()[frames]).reshape(1, -1, 3)
    turn, shift = alignment(points, torch.from_numpy(goal).reshape(-1, 3))
    return motion.moved(turn[0].numpy(), shift[0, 0].numpy() * (_LEVEL if level else 1))


def _mean(motions: Sequence[Motion], weights: np.ndarray) -> Motion:
    """What they agree on. What only one of them does is not told by the frames that it fits."""
    rotations = np.average([each.rotations for each in motions], 0, weights)
    root = np.average([each.root for each in motions], 0, weights)
    nearest = roma.special_procrustes(torch.from_numpy(rotations)).numpy()
    return Motion.rigid(motions[0].skeleton, nearest, root, motions[0].frame_rate)


def _eased(motion: Motion, lead: Motion, fade: int) -> Motion:
    """`motion`, which begins much like `lead`, made to go on from its last pose and speed.

    It is their difference that fades, over `fade` frames, so that the motion stays as lively.
    """
    overlap, motion = motion[: len(lead)], motion[len(lead) - 1 :]
    frames = np.arange(len(motion))[:, None, None]
    left = np.maximum(1 - frames / fade, 0)
    coasting = _COASTING_SECONDS * motion.frame_rate

    def fading(misses: np.ndarray) -> np.ndarray:
        growth = misses[-1] - misses[-2:][0]
        return (
            left**2 * (3 - 2 * left) * (misses[-1] + growth * frames * np.exp(-frames / coasting))
        )

    turns = fading(to_axis_angles(overlap.rotations.mT @ lead.rotations))
    root = motion.root + fading((lead.root - overlap.root)[:, None])[:, 0]
    rotations = motion.rotations @ from_axis_angles(turns)
    return Motion.rigid(motion.skeleton, rotations, root, motion.frame_rate)


def _closed(motion: Motion) -> Motion:
    """A cycle, from a motion whose last two frames are much like its first two."""
    back = (motion.root[1] - motion.root[-1]) * _LEVEL
    return _eased(motion, motion[-2:].moved(np.eye(3), back), len(motion) - 3)


def _repeated(cycle: Motion, times: int) -> Motion:
    travel = cycle.root[-1] - cycle.root[0]
    later = [cycle[1:].moved(np.eye(3), n * travel) for n in range(1, times)]
    return concatenated([cycle, *later])
