"""Joins motions into one, with no jump in pose, heading, place or speed. Y is up."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dalsegno.errors import InputError
from dalsegno.media.motion.poses import Motion, from_axis_angles, to_axis_angles

SLOWEST_TRAVEL = 0.3  # m/s

_BLEND_SECONDS = 0.4
_COASTING_SECONDS = 0.1
_LOOK_AHEAD_SECONDS = 0.15
_MOST_STEERING = np.radians(45)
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


def chained(pieces: Iterator[Sequence[Motion]]) -> Motion:
    """A candidate of each piece. They keep a course, as the swinging hips would lead astray."""
    course = 0.0
    motion = piece = _steered(next(pieces)[0], course)
    for candidates in pieces:
        if (own := _course_of(piece)) is not None and np.cos(own - course) < np.cos(_MOST_STEERING):
            course = own
        motion = extended(motion, candidates, course)
        piece = motion[-len(candidates[0]) :]
    return motion


def extended(motion: Motion, candidates: Sequence[Motion], course: float | None = None) -> Motion:
    """`motion`, followed by the candidate that begins most nearly as it ends, on `course`."""
    ahead = _LOOK_AHEAD_SECONDS * motion.frame_rate
    end = _state(motion[-2:], 1, ahead)
    placed = [_steered(_placed_after(motion, each), course) for each in candidates]
    best = min(placed, key=lambda each: np.square(_state(each[:2], 0, ahead) - end).sum())
    return concatenated([motion, _blended_from(motion, best)])


def concatenated(motions: Sequence[Motion]) -> Motion:
    rotations = np.concatenate([each.rotations for each in motions])
    root = np.concatenate([each.root for each in motions])
    return Motion.rigid(motions[0].skeleton, rotations, root, motions[0].frame_rate)


def _course_of(motion: Motion) -> float | None:
    """The angle from +Z in which it travels, if it does."""
    x, _, z = (motion.root[-1] - motion.root[0]) * motion.frame_rate / len(motion)
    return float(np.arctan2(x, z)) if np.hypot(x, z) > SLOWEST_TRAVEL else None


def _steered(motion: Motion, course: float | None) -> Motion:
    """Turned about its start to travel on `course`, if it nearly does."""
    if course is None or (own := _course_of(motion)) is None:
        return motion
    turn = heading_turn(course - own if np.cos(course - own) > np.cos(_MOST_STEERING) else 0)
    return motion.moved(turn, motion.root[0] - turn @ motion.root[0])


def heading_turn(angles: np.ndarray | float) -> np.ndarray:
    """(..., 3, 3) rotations about Y."""
    return from_axis_angles(np.multiply.outer(angles, [0, 1, 0]))


def _state(pair: Motion, frame: int, ahead: float) -> np.ndarray:
    """Where the joints are in one of two frames, and how far they would go in `ahead` frames."""
    points = pair.positions()
    return np.concatenate([points[frame], ahead * (points[1] - points[0])])


def _placed_after(motion: Motion, following: Motion) -> Motion:
    """Turned about Y and moved along the floor, to begin where and as `motion` ends."""
    apart = motion.rotations[-1, 0] @ following.rotations[0, 0].T
    angle = np.arctan2(apart[0, 2] - apart[2, 0], apart[0, 0] + apart[2, 2])
    turn = heading_turn(angle)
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
