"""Chooses the one skeleton that a model is trained on, with its unit and its up axis."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dalsegno.errors import InputError
from dalsegno.families.motion.config import Body, MotionDataConfig
from dalsegno.families.motion.data.clips import is_amass
from dalsegno.families.motion.data.listing import Entry
from dalsegno.media.motion.bvh import read_bvh
from dalsegno.media.motion.poses import Motion, UpAxis
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.motion.smpl import read_smpl_skeleton, smpl_skeleton
from dalsegno.media.problems import Problems

logger = logging.getLogger(__name__)

_HUMAN_SPAN_METRES = 2.2
_USUAL_UNITS = {
    1.0: "metres",
    0.1: "decimetres",
    0.056444: "the CMU database's unit",
    0.0254: "inches",
    0.01: "centimetres",
    0.001: "millimetres",
}
_CANDIDATES = 15


def choose_body(data: MotionDataConfig, entries: Sequence[Entry]) -> Body:
    bvh_files = [each.path for each in entries if each.packed is None and not is_amass(each.path)]
    up_axis = data.up_axis
    if 2 * len(bvh_files) < len(entries):
        up_axis = up_axis or ("z" if entries[0].packed is None else "-y")
    elif data.skeleton is None:
        return _bvh_body(*_most_typical(bvh_files), data.unit_metres, up_axis)
    if data.skeleton is None:
        logger.info("Using a stand-in for SMPL's skeleton; data.skeleton takes an SMPL file.")
        skeleton = smpl_skeleton()
    elif data.skeleton.suffix.lower() == ".bvh":
        motion = read_bvh(data.skeleton).without_carriers()
        return _bvh_body(data.skeleton, motion, data.unit_metres, up_axis)
    else:
        skeleton = read_smpl_skeleton(data.skeleton)
    return Body(skeleton=skeleton, unit_metres=data.unit_metres or 1.0, up_axis=up_axis or "y")


def _bvh_body(path: Path, motion: Motion, unit: float | None, up_axis: UpAxis | None) -> Body:
    skeleton = motion.rigid_skeleton()
    if skeleton.span == 0:
        raise InputError(
            "its bones have no length", path=path, remedy="Name another file as data.skeleton."
        )
    logger.info("The reference skeleton is that of %s.", path)
    if unit is None:
        ideal = _HUMAN_SPAN_METRES / skeleton.span
        unit = min(_USUAL_UNITS, key=lambda each: abs(math.log(each / ideal)))
        logger.info("Taking it to be in %s: data.unit_metres=%g.", _USUAL_UNITS[unit], unit)
    if up_axis is None:
        up_axis = motion.likely_up_axis()
        logger.info("Taking it to stand along %s: data.up_axis=%s.", up_axis.upper(), up_axis)
    return Body(skeleton=skeleton.scaled(unit), unit_metres=unit, up_axis=up_axis)


def _most_typical(paths: Sequence[Path]) -> tuple[Path, Motion]:
    """The clip that most of a sample fit, so that an odd one is reported rather than all others."""
    problems = Problems()
    motions: dict[Path, Motion] = {}
    stride = -(-len(paths) // _CANDIDATES)
    for start in range(stride):
        for path in paths[start::stride]:
            with problems.noting():
                motions[path] = read_bvh(path).without_carriers()
        if motions:
            break
    else:
        raise problems.as_error()
    skeletons = {path: motion.rigid_skeleton() for path, motion in motions.items()}
    typical = max(
        skeletons, key=lambda path: sum(_fits(skeletons[path], each) for each in skeletons.values())
    )
    return typical, motions[typical]


def _fits(reference: Skeleton, other: Skeleton) -> bool:
    with suppress(ValueError):
        return bool(reference.indices_in(other))
    return False
