"""The work of the commands that take any BVH file."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dalsegno.errors import InputError
from dalsegno.families.motion.models.render import PIXELS, animate
from dalsegno.families.motion.models.retargeting import Retargeter
from dalsegno.media.motion.bvh import read_bvh
from dalsegno.media.motion.poses import UPRIGHT, Motion, UpAxis
from dalsegno.media.motion.uprightness import likely_up_axis
from dalsegno.media.samples import Animation
from dalsegno.media.text import storable
from dalsegno.outputs import Outputs

if TYPE_CHECKING:  # the other commands need no torch
    from dalsegno.families.motion.models.actor import Actor


def render_file(
    path: Path,
    out: Path,
    *,
    start: float = 0,
    up_axis: UpAxis | None = None,
    pixels: int = PIXELS,
    overwrite: bool = False,
) -> Animation:
    """Draw a BVH file from `start` seconds on into the GIF `out`."""
    if out.suffix.lower() != ".gif" or out.is_dir():
        raise InputError("it is not the name of a GIF", path=out, remedy="End --out in .gif.")
    if not 32 <= pixels <= 1024:
        raise InputError(f"it cannot be {pixels} pixels wide", remedy="Choose from 32 to 1024.")
    outputs = Outputs("motion render", overwrite=overwrite, inputs=[path])
    outputs.claim(out)
    motion = read_bvh(path).without_carriers()
    if not 0 <= start * motion.frame_rate < len(motion):
        seconds = len(motion) / motion.frame_rate
        raise InputError(f"it lasts {seconds:.3g} seconds", path=path, remedy="Lower --start.")
    upright = motion.moved(UPRIGHT[up_axis or likely_up_axis(motion)])
    animation = animate(upright[int(start * motion.frame_rate) :], path.stem, pixels)
    with outputs.writing([out]) as (staged,):
        animation.save(staged)
    return animation


def retarget_file(
    path: Path,
    character: Path,
    out: Path,
    *,
    joints: Path | None = None,
    up_axis: UpAxis | None = None,
    overwrite: bool = False,
) -> Retargeter:
    """Write `character` to `out`, with a BVH file's motion as an animation."""
    if out.suffix.lower() != ".glb" or out.is_dir():
        raise InputError("it is not the name of a glTF file", path=out, remedy="End --out in .glb.")
    outputs = Outputs("motion retarget", overwrite=overwrite, inputs=[path, character, joints])
    outputs.claim(out)
    motion = _read_upright(path, up_axis)
    retargeter = Retargeter(motion.rigid_skeleton(), character, joints, origin=path)
    outputs.write(out, retargeter.glb(motion, storable(path.stem)))
    return retargeter


def inbetween_files(
    actor: "Actor",
    first: Path,
    second: Path,
    seconds: float,
    *,
    action: str | None,
    count: int,
    seed: int,
) -> list[Motion]:
    """On the first file's skeleton and at its frame rate, so that they continue it as it is."""
    body, rate = actor.config.body, actor.config.pose.frame_rate
    clips, fitted = [_read_upright(path, None) for path in (first, second)], []
    for path, clip, order in zip((first, second), clips, (-1, 1), strict=True):
        try:  # the first is resampled backwards, which keeps its last frame
            fitted.append(clip.on_skeleton(body.skeleton)[::order].resampled(rate)[::order])
        except ValueError as difference:
            cause = f"it does not fit the model's skeleton: {difference}"
            raise InputError(cause, path=path, remedy="Use the rig of its clips.") from difference
    own, own_rate = clips[0].rigid_skeleton().scaled(body.unit_metres), clips[0].frame_rate
    joints, scale = np.argsort(body.skeleton.indices_in(own)), own.span / body.skeleton.span
    return [
        Motion.rigid(own, each.rotations[:, joints], scale * each.root, own_rate).retimed(
            max(round(seconds * own_rate), 1) + 1
        )
        for each in actor.inbetween(
            fitted[0], fitted[1], seconds, action=action, count=count, seed=seed
        )
    ]


def _read_upright(path: Path, up_axis: UpAxis | None) -> Motion:
    motion = read_bvh(path).without_carriers()
    motion = motion[int(motion.starts_with_rest_pose()) :]
    return motion.moved(UPRIGHT[up_axis or likely_up_axis(motion)])
