"""Joins motions into one, with no jump in pose, heading, place or speed. Y is up."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from dalsegno.errors import InputError
from dalsegno.media.motion.poses import Motion, from_axis_angles, to_axis_angles

_BLEND_SECONDS = 0.4
_COASTING_SECONDS = 0.1
_LOOK_AHEAD_SECONDS = 0.15
_TIMED = re.compile(r"\s*(.+?):\s*(\d*[.,]?\d+)s?(?:[\s,;]+|$)")


class Part(NamedTuple):
    action: str
    seconds: float | None = None


def parse_parts(words: Sequence[str], actions: Collection[str]) -> list[Part]:
    """From words such as `walk:3`, `kick` and `walk:3 kick:1.5`."""
    parts = []
    for word in words:
        while word not in actions and (timed := _TIMED.match(word)):
            parts.append(Part(timed[1], float(timed[2].replace(",", "."))))
            word = word[timed.end() :]
        if word not in actions and ":" in word:
            raise InputError(f"{word!r} is not ACTION:SECONDS", remedy="Write it like walk:2.5.")
        parts += [Part(word)] if word else []
    return parts


def extended(motion: Motion, candidates: Sequence[Motion]) -> Motion:
    """`motion`, followed by the candidate that begins most nearly as it ends."""
    ahead = _LOOK_AHEAD_SECONDS * motion.frame_rate
    end = _state(motion[-2:], 1, ahead)
    placed = [_placed_after(motion, each) for each in candidates]
    best = min(placed, key=lambda each: np.square(_state(each[:2], 0, ahead) - end).sum())
    blended = _blended_from(motion, best)
    rotations = np.concatenate([motion.rotations, blended.rotations])
    root = np.concatenate([motion.root, blended.root])
    return Motion.rigid(motion.skeleton, rotations, root, motion.frame_rate)


def _state(pair: Motion, frame: int, ahead: float) -> np.ndarray:
    """Where the joints are in one of two frames, and how far they would go in `ahead` frames."""
    points = pair.positions()
    return np.concatenate([points[frame], ahead * (points[1] - points[0])])


def _placed_after(motion: Motion, following: Motion) -> Motion:
    """Turned about Y and moved along the floor, to begin where and as `motion` ends."""
    apart = motion.rotations[-1, 0] @ following.rotations[0, 0].T
    angle = np.arctan2(apart[0, 2] - apart[2, 0], apart[0, 0] + apart[2, 2])
    turn = from_axis_angles(np.array([0, angle, 0]))
    return following.moved(turn, (motion.root[-1] - turn @ following.root[0]) * [1, 0, 1])


def _blended_from(motion: Motion, following: Motion) -> Motion:
    """`following`, faded in over the end of `motion`, which coasts to a halt."""
    rate = motion.frame_rate
    frames = np.arange(1.0, len(following) + 1)
    progress = np.minimum(frames / min(_BLEND_SECONDS * rate, len(following)), 1)
    share = progress**2 * (3 - 2 * progress)
    coasted = _COASTING_SECONDS * rate * (1 - np.exp(-frames / (_COASTING_SECONDS * rate)))

    before, last = motion.rotations[-2:]
    spin = to_axis_angles(before.swapaxes(-1, -2) @ last)
    old = last @ from_axis_angles(coasted[:, None, None] * spin)
    arcs = to_axis_angles(old.swapaxes(-1, -2) @ following.rotations)
    rotations = old @ from_axis_angles(share[:, None, None] * arcs)

    # Along the floor it is the speeds that are blended, so that the figure never backs up.
    step, steps = motion.root[-1] - motion.root[-2], np.diff(following.root, axis=0)
    steps = np.concatenate([steps[:1], steps])
    root = motion.root[-1] + (step + share[:, None] * (steps - step)).cumsum(axis=0)
    height = motion.root[-1, 1] + coasted * step[1]
    root[:, 1] = height + share * (following.root[:, 1] - height)
    return Motion.rigid(motion.skeleton, rotations, root, rate)
