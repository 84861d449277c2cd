"""Measures how planted feet slide, and holds them still. Motions are in metres, with Y up."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_closing, binary_opening, gaussian_filter1d

from dalsegno.errors import InputError
from dalsegno.media.motion.poses import Motion, from_axis_angles
from dalsegno.media.motion.skeletons import Skeleton, plain_name

_ANKLE = re.compile("ankle|foot")
_FLOOR_QUANTILE = 0.05
_PLANTED_METRES = 0.025
# Locking is more generous than the measure, so that a foot is still before it is quite down.
_CONTACT_METRES = 0.04
_FASTEST_CONTACT = 1.0  # m/s, or half the body's speed
_ROOT_SMOOTHING_SECONDS = 0.07
_STRAIGHTEST = 0.999
_LEVEL = np.array([1.0, 0, 1])


class Leg(NamedTuple):
    hip: int
    knee: int
    ankle: int
    sole: list[int]
    """The ankle and the joints beyond it, by their places in `positions(with_ends=True)`."""


def find_legs(skeleton: Skeleton) -> list[Leg]:
    """By the joints called ankle or foot."""
    parents = skeleton.parents
    owners = [*range(len(parents))]
    owners += [index for index, joint in enumerate(skeleton.joints) for _ in joint.ends]
    has_length = np.linalg.norm(skeleton.offsets, axis=1) > 0
    legs: list[Leg] = []
    taken: set[int] = set()
    for ankle, name in enumerate(skeleton.names):
        knee = parents[ankle]
        if ankle in taken or not _ANKLE.search(plain_name(name)) or knee < 1 or parents[knee] < 1:
            continue
        foot = {ankle}
        for joint in range(ankle + 1, len(parents)):
            foot |= {joint} if parents[joint] in foot else set()
        taken |= foot
        if has_length[ankle] and has_length[knee] and has_length[parents[knee]]:
            sole = [point for point, owner in enumerate(owners) if owner in foot]
            legs.append(Leg(parents[knee], knee, ankle, sole))
    return legs


def foot_slide(motion: Motion) -> float:
    """The mean speed over the floor of a planted foot, in m/s, or NaN if none is.

    A foot is planted while all its points are within 2.5 cm of the lowest that they get: a swinging
    toe alone comes as near. It has the speed of its slowest point, so that a pivot is no slide.
    """
    points = motion.positions(with_ends=True)
    feet = [_tread(points[:, leg.sole]) for leg in find_legs(motion.skeleton)]
    planted = [step for height, steps in feet for step in steps[height.max(1) < _PLANTED_METRES]]
    return float(np.linalg.norm(planted, axis=1).mean() * motion.frame_rate) if planted else np.nan


def with_feet_locked(motion: Motion, *, moves_root: bool = True) -> Motion:
    """The root's path takes up most of the slide, and the legs bend to take up the rest."""
    legs = find_legs(motion.skeleton)
    if not legs:
        raise InputError(
            "the skeleton has no leg that ends in a joint called foot or ankle",
            remedy="Leave --lock-feet out.",
        )
    points = motion.positions(with_ends=True)
    treads = [_tread(points[:, leg.sole]) for leg in legs]
    contacts = np.array([_contacts(*tread, motion) for tread in treads])
    slides = np.array([steps for _, steps in treads]) * contacts[..., None]  # (legs, steps, 3)

    common = moves_root * slides.sum(0) / np.maximum(contacts.sum(0), 1)[:, None]
    width = _ROOT_SMOOTHING_SECONDS * motion.frame_rate
    common = gaussian_filter1d(common, width, axis=0, mode="nearest")
    shift = -_accumulated(common)
    locked = Motion.rigid(motion.skeleton, motion.rotations, motion.root + shift, motion.frame_rate)
    for leg, slide, is_down in zip(legs, slides, contacts, strict=True):
        target = points[:, leg.ankle] + shift + _holding_offsets(slide - common, is_down)
        locked = _reaching(locked, leg, target)
    return locked


def _tread(sole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (frames, points, 3), for each step between frames: each point's height over its floor,
    and the (3,) way that its slowest point goes along the floor."""
    heights = sole[..., 1] - np.quantile(sole[..., 1], _FLOOR_QUANTILE, axis=0)
    steps = np.diff(sole, axis=0) * _LEVEL
    slowest = np.linalg.norm(steps, axis=-1).argmin(axis=1)
    return np.maximum(heights[:-1], heights[1:]), steps[np.arange(len(steps)), slowest]


def _contacts(heights: np.ndarray, steps: np.ndarray, motion: Motion) -> np.ndarray:
    """A foot is down if it is planted, or if it is partly down and slow, as no swinging one is."""
    travel = _length(np.diff(motion.root, axis=0) * _LEVEL)
    is_slow = _length(steps) < np.maximum(_FASTEST_CONTACT / motion.frame_rate, travel / 2)
    is_touching = (heights.min(axis=1) < _CONTACT_METRES) & is_slow[:, 0]
    is_down = np.pad(is_touching | (heights.max(axis=1) < _PLANTED_METRES), 2, mode="edge")
    pair = np.ones(2, bool)  # a single step is neither a contact nor a gap in one
    return binary_opening(binary_closing(is_down, pair), pair)[2:-2]


def _holding_offsets(slide: np.ndarray, is_down: np.ndarray) -> np.ndarray:
    """(frames, 3): what cancels the slide in each contact, and leads from one to the next."""
    offsets = np.full((len(slide) + 1, 3), np.nan)
    edges = np.flatnonzero(np.diff(is_down, prepend=False, append=False))
    for first, last in edges.reshape(-1, 2):
        drift = _accumulated(slide[first:last])
        offsets[first : last + 1] = drift.mean(axis=0) - drift
    known = np.flatnonzero(~np.isnan(offsets[:, 0]))
    if not len(known):
        return np.zeros_like(offsets)
    frames = np.arange(len(offsets))
    return np.stack([np.interp(frames, known, each) for each in offsets[known].T], axis=1)


def _reaching(motion: Motion, leg: Leg, target: np.ndarray) -> Motion:
    """Two-bone inverse kinematics. The knee bends in its own plane, and the foot keeps its tilt."""
    orientations, positions = motion.in_world(leg.ankle + 1)
    hip, knee, ankle = (positions[joint] for joint in leg[:3])
    thigh, shin = _length(knee - hip), _length(ankle - knee)
    longest = np.maximum(_STRAIGHTEST * (thigh + shin), _length(ankle - hip))
    reach = np.clip(_length(target - hip), np.abs(thigh - shin) + 1e-6, longest)
    direction = _unit(target - hip)
    along = (thigh**2 - shin**2 + reach**2) / (2 * reach)
    # A straight knee shows no plane, so the toes have a small say in it.
    toes = motion.positions(with_ends=True)[:, leg.sole[-1]] - ankle
    outward = _across(knee - hip, _unit(ankle - hip)) + 0.05 * toes
    aside = np.sqrt(np.maximum(thigh**2 - along**2, 0)) * _unit(_across(outward, direction))
    new_knee = hip + along * direction + aside

    upper = _turn(knee - hip, new_knee - hip) @ orientations[leg.hip]
    lower = _turn(ankle - knee, hip + reach * direction - new_knee) @ orientations[leg.knee]
    chain = [orientations[motion.skeleton.parents[leg.hip]], upper, lower, orientations[leg.ankle]]
    rotations = motion.rotations.copy()
    for joint, above, own in zip(leg[:3], chain, chain[1:], strict=False):
        rotations[:, joint] = above.swapaxes(-1, -2) @ own
    return replace(motion, rotations=rotations)


def _turn(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The least rotations that take (frames, 3) directions to others."""
    axis = np.cross(start, end)
    angle = np.arctan2(_length(axis), (start * end).sum(axis=1, keepdims=True))
    return from_axis_angles(_unit(axis) * angle)


def _accumulated(steps: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros((1, 3)), steps.cumsum(axis=0)])


def _across(vectors: np.ndarray, direction: np.ndarray) -> np.ndarray:
    return vectors - direction * (vectors * direction).sum(axis=1, keepdims=True)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(_length(vectors), 1e-12)
