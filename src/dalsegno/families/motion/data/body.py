"""Chooses the one skeleton that a model is trained on, with its unit and its up axis."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from dalsegno.data.item import Item
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import Body, MotionDataConfig
from dalsegno.families.motion.data.clips import ClipList, is_amass
from dalsegno.media.motion.bvh import read_bvh
from dalsegno.media.motion.poses import Motion, UpAxis
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.motion.smpl import read_smpl_skeleton, smpl_skeleton
from dalsegno.media.motion.uprightness import likely_up_axis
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
_MOST_LISTED = 10_000
_CANDIDATES = 15


def choose_body(data: MotionDataConfig) -> Body:
    listing = ClipList(data.model_copy(update={"lazy": True, "skip_bad": True}), frame_rate=1)
    clips = listing.open("train")
    sample = clips[:: -(-len(clips) // _MOST_LISTED)]
    bvh = [each for each in sample if not listing.packed(each) and not is_amass(str(each.blob))]
    up_axis = data.up_axis
    if 2 * len(bvh) < len(sample):
        up_axis = up_axis or ("-y" if listing.packed(sample[0]) else "z")
    elif data.skeleton is None or up_axis is None:
        motions = _some_motions(bvh)
        up_axis = up_axis or _usual_up_axis(motions.values())
        if data.skeleton is None:
            return _bvh_body(*_most_typical(motions), data.unit_metres, up_axis)
    if data.skeleton is None:
        logger.info("Using a stand-in for SMPL's skeleton; data.skeleton takes an SMPL file.")
        skeleton = smpl_skeleton()
    elif data.skeleton.suffix.lower() == ".bvh":
        motion = read_bvh(data.skeleton).without_carriers()
        return _bvh_body(str(data.skeleton), motion, data.unit_metres, up_axis or "y")
    else:
        skeleton = read_smpl_skeleton(data.skeleton)
    return Body(skeleton=skeleton, unit_metres=data.unit_metres or 1.0, up_axis=up_axis or "y")


def _bvh_body(path: str, motion: Motion, unit: float | None, up_axis: UpAxis) -> Body:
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
    return Body(skeleton=skeleton.scaled(unit), unit_metres=unit, up_axis=up_axis)


def _some_motions(clips: Sequence[Item]) -> dict[str, Motion]:
    """A few readable ones from all over the data, by their files."""
    problems = Problems()
    motions = {}
    stride = -(-len(clips) // _CANDIDATES)
    for start in range(stride):
        for clip in clips[start::stride]:
            with problems.noting(), clip.open() as file:
                motions[str(clip.blob)] = read_bvh(file).without_carriers()
        if motions:
            return motions
    raise problems.as_error()


def _usual_up_axis(motions: Iterable[Motion]) -> UpAxis:
    ((up_axis, _),) = Counter(map(likely_up_axis, motions)).most_common(1)
    logger.info("Taking the clips to stand along %s: data.up_axis=%s.", up_axis.upper(), up_axis)
    return up_axis


def _most_typical(motions: dict[str, Motion]) -> tuple[str, Motion]:
    """The clip that most others fit, so that an odd one is reported rather than all others."""
    skeletons = {path: motion.rigid_skeleton() for path, motion in motions.items()}
    typical = max(
        skeletons, key=lambda path: sum(_fits(skeletons[path], each) for each in skeletons.values())
    )
    return typical, motions[typical]


def _fits(reference: Skeleton, other: Skeleton) -> bool:
    with suppress(ValueError):
        return bool(reference.indices_in(other))
    return False
