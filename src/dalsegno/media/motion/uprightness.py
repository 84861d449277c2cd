"""Judges from a clip's frames which way is up. No format states it."""

import numpy as np

from dalsegno.media.motion.poses import UPRIGHT, Motion, UpAxis

_SAMPLED_FRAMES = 20
_SHARE_OF_FRAMES = 0.9
_LEAST_COSINE = np.cos(np.radians(45))
# Where the lowest joint of a figure on the floor lies, as shares of the skeleton's span.
_FLOOR = (-0.03, 0.06)


def likely_up_axis(motion: Motion) -> UpAxis:
    """Y, unless the figure plainly stands along another axis, as in Blender's exports."""
    _, rest_y, rest_z = np.ptp(motion.skeleton.rest_positions, axis=0)
    _, posed_y, posed_z = np.ptp(_body(motion), axis=1).mean(axis=0)
    return standing_axis(motion, "z" if rest_z > 2.5 * rest_y and posed_z > posed_y else "y")


def standing_axis(motion: Motion, expected: UpAxis) -> UpAxis:
    """Another axis only if the body points along it, on its floor and off the expected one.

    The floors tell a figure that stands along Z from one that lies, swims or has four legs.
    """
    own = body_axis(motion)
    if own is not None and rests_on_floor(motion, own) and not rests_on_floor(motion, expected):
        return own
    return expected


def body_axis(motion: Motion) -> UpAxis | None:
    """The axis along which the body points, from the legs to the torso, in nearly every frame."""
    skeleton = motion.skeleton
    hips = skeleton.trunk[-1]
    limbs: list[int] = []  # for each joint below the hips, the hips' child that leads to it
    for joint, parent in enumerate(skeleton.parents[hips + 1 :], start=hips + 1):
        limbs.append(joint if parent == hips else limbs[parent - hips - 1])
    if len(set(limbs)) < 2:
        return None
    is_torso = np.array(limbs) == np.bincount(limbs).argmax()
    joints = _body(motion)[:, 1 : len(limbs) + 1]
    direction = joints[:, is_torso].mean(axis=1) - joints[:, ~is_torso].mean(axis=1)
    least = _LEAST_COSINE * np.linalg.norm(direction, axis=1)
    shares = {axis: np.mean(direction @ turn[1] > least) for axis, turn in UPRIGHT.items()}
    return next((axis for axis, share in shares.items() if share >= _SHARE_OF_FRAMES), None)


def rests_on_floor(motion: Motion, axis: UpAxis) -> bool:
    lowest = np.median((_body(motion) @ UPRIGHT[axis][1]).min(axis=1))
    span = motion.rigid_skeleton().span
    return bool(_FLOOR[0] * span <= lowest <= _FLOOR[1] * span)


def _body(motion: Motion) -> np.ndarray:
    """(some frames, points, 3), from the hips on."""
    sampled = motion[:: max(len(motion) // _SAMPLED_FRAMES, 1)]
    return sampled.positions(with_ends=True)[:, motion.skeleton.trunk[-1] :]
