"""Draws a motion as a stick figure on a tiled floor, with a camera that follows it."""

import logging
import re

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter1d

from dalsegno.media.motion.poses import Motion, from_axis_angles
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.samples import Animation

logger = logging.getLogger(__name__)

MAX_SECONDS = 60
PIXELS = 320

_FASTEST_RATE = 30  # browsers slow down GIFs that are much faster
_OVERSAMPLING = 2
_VIEW = from_axis_angles(np.radians([15, 0, 0])) @ from_axis_angles(np.radians([0, -55, 0]))
_TILES_TO_A_SPAN = 4
_TILES_IN_VIEW = 9
_BACKGROUND, _FLOOR, _SHADOW = (250, 250, 248), (214, 214, 208), (196, 196, 190)
_CENTRE, _LEFT, _RIGHT = (60, 60, 66), (0, 114, 178), (213, 94, 0)
_SIDES = {
    _LEFT: re.compile(r"(?i:left)|(^|[ _.:])([lL]($|[ _.])|[lL][A-Z])"),
    _RIGHT: re.compile(r"(?i:right)|(^|[ _.:])([rR]($|[ _.])|[rR][A-Z](?!OT))"),
}

Colour = tuple[int, int, int]


def animate(motion: Motion, caption: str, pixels: int = PIXELS) -> Animation:
    """`motion` is Y up, in any unit. Left limbs are blue, and right ones orange."""
    if len(motion) > MAX_SECONDS * motion.frame_rate:
        logger.warning("Only %d seconds of %s are drawn.", MAX_SECONDS, caption)
        motion = motion[: int(MAX_SECONDS * motion.frame_rate)]
    motion = motion.resampled(min(motion.frame_rate, _FASTEST_RATE))
    points = motion.positions(with_ends=True)
    span = max(motion.rigid_skeleton().span, float(np.ptp(points, axis=1).max())) or 1.0
    points = points * (_TILES_TO_A_SPAN / span)  # from here on, in floor tiles
    points[..., 1] -= np.quantile(points[..., 1].min(axis=1), 0.1)

    focus = gaussian_filter1d(points[:, 0], motion.frame_rate / 6, axis=0, mode="nearest")
    focus[:, 1] = 0
    seen = (points - focus[:, None]) @ _VIEW.T
    bottom, top = min(seen[..., 1].min(), 0), seen[..., 1].max()
    extent = 1.15 * max(top - bottom, 2 * np.abs(seen[..., 0]).max(), 0.9 * _TILES_TO_A_SPAN)
    camera = _Camera(pixels * _OVERSAMPLING, extent, middle=(bottom + top) / 2)
    bones = _bones(motion.skeleton)
    frames = [camera.draw(*frame, bones) for frame in zip(points, focus, strict=True)]
    return Animation(caption, frames, motion.frame_rate)


class _Camera:
    def __init__(self, pixels: int, extent: float, middle: float) -> None:
        self.pixels, self.extent, self.middle = pixels, extent, middle

    def draw(
        self, points: np.ndarray, focus: np.ndarray, bones: list[tuple[int, int, Colour]]
    ) -> np.ndarray:
        image = Image.new("RGB", (self.pixels, self.pixels), _BACKGROUND)
        pen = ImageDraw.Draw(image)
        for line in self._project(_floor_lines(focus) - focus):
            pen.line(line.ravel().tolist(), _FLOOR, _OVERSAMPLING)
        thickness = max(round(self.pixels / 64), 2)
        body, shadow = self._project(points - focus), self._project((points - focus) * [1, 0, 1])
        for start, end, _ in bones:
            pen.line([*shadow[start], *shadow[end]], _SHADOW, thickness)
        nearness = points @ _VIEW[2]
        for start, end, colour in sorted(bones, key=lambda at: nearness[at[0]] + nearness[at[1]]):
            pen.line([*body[start], *body[end]], colour, thickness)
            pen.circle(body[end].tolist(), thickness * 0.6, colour)
        return np.asarray(image.reduce(_OVERSAMPLING))

    def _project(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) around the focus to (..., 2) pixels."""
        flat = (points @ _VIEW[:2].T - [0, self.middle]) / self.extent
        return (0.5 + flat * [1, -1]) * self.pixels


def _floor_lines(focus: np.ndarray) -> np.ndarray:
    """(lines, 2, 3): the tiles' edges, which stay put while the patch follows the focus."""
    half = _TILES_IN_VIEW / 2
    lines = []
    for across, along in ((0, 2), (2, 0)):
        for place in np.arange(np.ceil(focus[across] - half), focus[across] + half):
            line = np.zeros((2, 3))
            line[:, across], line[:, along] = place, [focus[along] - half, focus[along] + half]
            lines.append(line)
    return np.reshape(lines, (-1, 2, 3))


def _bones(skeleton: Skeleton) -> list[tuple[int, int, Colour]]:
    """Pairs of indices into `Motion.positions(with_ends=True)`, with their colours."""
    colours: list[Colour] = []
    for joint in skeleton.joints:
        inherited = colours[joint.parent] if joint.parent >= 0 else _CENTRE
        named = (colour for colour, pattern in _SIDES.items() if pattern.search(joint.name))
        colours.append(next(named, _CENTRE) if inherited == _CENTRE else inherited)
    owners = [index for index, joint in enumerate(skeleton.joints) for _ in joint.ends]
    colours += [colours[owner] for owner in owners]
    starts = skeleton.parents + owners
    return [(start, end, colours[end]) for end, start in enumerate(starts) if start >= 0]
