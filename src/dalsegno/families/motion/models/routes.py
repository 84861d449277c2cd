"""A way over the floor, and bending a motion onto it. Motions are in metres, with Y up."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from dalsegno.errors import InputError
from dalsegno.families.motion.models.sequences import heading_turn
from dalsegno.media.motion.poses import Motion

_METRES = (0.5, 1000)
_SPACING_METRES = 0.02
_ROUNDING_METRES = 0.3  # which passes 0.17 m inside a right angle
_RUN_OUT_METRES = 20
_SWAY_SECONDS = 0.15
_TURNING_SECONDS = 0.07
_EXAMPLE = 'Give two or more points as X,Z in metres, like "0,0 0,4 3.5,4".'


def parse_path(text: str) -> list[tuple[float, float]]:
    words = re.sub(r"\s*,\s*", ",", re.sub(r"[;()]", " ", text)).split()
    try:
        return [(float(x), float(z)) for x, z in (word.split(",") for word in words)]
    except ValueError as error:
        raise InputError(f"{text[:80]!r} is not a path", remedy=_EXAMPLE) from error


class Route:
    """Straight lines through (X, Z) points, with their corners rounded."""

    def __init__(self, points: Sequence[Sequence[float]]) -> None:
        if len(points) < 2 or any(len(point) != 2 for point in points):
            raise InputError("a path needs at least two points on the floor", remedy=_EXAMPLE)
        corners = np.insert(np.array(points, float), 1, 0, axis=1)
        gone = _distances(corners)
        if not _METRES[0] <= gone[-1] <= _METRES[1]:
            cause = f"the path is {gone[-1]:.3g} m long, and not {_METRES[0]} to {_METRES[1]:,} m"
            raise InputError(cause, remedy=_EXAMPLE)
        marks = np.linspace(0, gone[-1], round(gone[-1] / _SPACING_METRES))
        curve = _smoothed(_interpolated(marks, gone, corners), _ROUNDING_METRES / _SPACING_METRES)
        self.length = float(_distances(curve)[-1])
        beyond = curve[-1] + (curve[-1] - curve[-2]) * _RUN_OUT_METRES / _SPACING_METRES
        self._curve = np.vstack([curve, beyond])

    def at(self, distances: np.ndarray) -> np.ndarray:
        """(count, 3) points. Past its end, the route goes straight on."""
        return _interpolated(distances, _distances(self._curve), self._curve)

    def bent(self, motion: Motion) -> Motion:
        """From end to end of the route, facing the way as the motion faces its own."""
        own, gone = track(motion)
        wanted = self.at(gone * self.length / gone[-1])
        angles = np.unwrap(_headings(wanted) - _headings(own))
        turns = heading_turn(gaussian_filter1d(angles, _TURNING_SECONDS * motion.frame_rate))
        rotations = motion.rotations.copy()
        rotations[:, 0] = turns @ rotations[:, 0]
        root = wanted + np.einsum("tij,tj->ti", turns, motion.root - own)
        return Motion.rigid(motion.skeleton, rotations, root, motion.frame_rate)


def track(motion: Motion) -> tuple[np.ndarray, np.ndarray]:
    """The root's way over the floor without its sway, and how far along it each frame is."""
    points = _smoothed(motion.root * [1, 0, 1], _SWAY_SECONDS * motion.frame_rate)
    return points, _distances(points)


def _smoothed(points: np.ndarray, width: float) -> np.ndarray:
    """The first and the last point stay."""
    margin = int(4 * width) + 1
    padded = np.pad(points, [(margin, margin), (0, 0)], "reflect", reflect_type="odd")
    return gaussian_filter1d(padded, width, axis=0)[margin:-margin]


def _distances(points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1).cumsum()


def _headings(points: np.ndarray) -> np.ndarray:
    x, _, z = np.gradient(points, axis=0).T
    return np.arctan2(x, z)


def _interpolated(at: np.ndarray, marks: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(at, marks, each) for each in points.T], axis=1)
