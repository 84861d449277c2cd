"""Puts motions on a character with other joint names, proportions and rest pose."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from dalsegno.config.yaml_files import read_yaml
from dalsegno.errors import InputError
from dalsegno.media.motion.gltf import read_character
from dalsegno.media.motion.humanoids import ARM, LEG, SIDES, Humanoid, find_roles, subtree
from dalsegno.media.motion.poses import Motion
from dalsegno.media.motion.skeletons import Skeleton, plain_name
from dalsegno.media.text import composed

MAX_JOINT_FRAMES = 5_000_000

_FLOOR_QUANTILE = 0.2
_MOST_FOOT_TILT = np.cos(np.radians(30))
_HIGHEST_TOES = 0.2  # above the character's own floor, as a share of its legs
_STATE_THEM = "If it is one, pair its limbs' joints in a --joints file, like `thigh_l: LeftUpLeg`."


class Retargeter:
    """Matches a skeleton's joints with those of the character in a `.glb` file.

    `joints` is a YAML file of `CHARACTER'S JOINT: CLIP'S JOINT`, which overrides the match.
    `origin` names the skeleton's file in messages.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        character: Path,
        joints: Path | None = None,
        origin: Path | None = None,
    ) -> None:
        self.character = read_character(character)
        own = self.character.skeleton
        stated = _read_pairs(joints, own, skeleton) if joints else {}
        roles, own_roles = find_roles(skeleton), find_roles(own)
        for target, source in ((at, to) for at, to in stated.items() if to is not None):
            own_roles |= {role: target for role, joint in roles.items() if joint == source}
            roles = {role: source for role, joint in own_roles.items() if joint == target} | roles
        self.source = _humanoid(skeleton, roles, origin)
        self.target = _humanoid(own, own_roles, character)
        matched = _match(self.target, self.source) | stated
        self.pairs = {at: to for at, to in sorted(matched.items()) if to is not None}
        self.pairs.setdefault(self.target.hips, self.source.hips)
        self.scale = self.target.leg_length / self.source.leg_length
        """How much further the character travels than the skeleton."""

    def report(self) -> dict[str, dict[str, str] | list[str]]:
        own, names = self.target.skeleton.names, self.source.skeleton.names
        used = set(self.pairs.values())
        return {
            "matched": {own[target]: names[source] for target, source in self.pairs.items()},
            "unmatched_in_character": [name for at, name in enumerate(own) if at not in self.pairs],
            "unmatched_in_clip": [name for at, name in enumerate(names) if at not in used],
        }

    def glb(self, motion: Motion, name: str) -> bytes:
        return self.character.animated(self.retarget(motion), name)

    def retarget(self, motion: Motion) -> Motion:
        """`motion`, which is Y up in any unit, on the character's skeleton."""
        source, target, skeleton = self.source, self.target, self.target.skeleton
        if len(motion) * len(skeleton.joints) > MAX_JOINT_FRAMES:
            cause = f"the frames times the character's joints are more than {MAX_JOINT_FRAMES:,}"
            raise InputError(cause, path=self.character.path, remedy="Use a shorter clip.")
        turns, points = (np.stack(each, 1) for each in motion.in_world(len(source.rest)))
        offsets = self._rest_offsets()
        heights = []  # for each point of the soles, how far above its height in a flat foot
        for foot, own in zip(source.both("foot"), target.both("foot"), strict=True):
            sole = points[:, subtree(source.skeleton, foot), 1]
            is_flat = sole.sum(1) <= np.quantile(sole.sum(1), _FLOOR_QUANTILE)
            flat = sole[is_flat].mean(axis=0)
            heights.append(sole - (flat - flat.min()))
            # A clip's rest pose need not have flat feet, so its lowest frames show what flat is.
            up, at_rest = turns[is_flat, foot, 1].mean(axis=0), offsets[own] @ target.up
            if up @ at_rest > _MOST_FOOT_TILT:
                offsets[subtree(skeleton, own)] = _swing(at_rest, up) @ offsets[own]

        world = {-1: np.tile(np.eye(3), (len(motion), 1, 1))}
        for joint, parent in enumerate(skeleton.parents):
            is_matched = joint in self.pairs
            world[joint] = (
                turns[:, self.pairs[joint]] @ offsets[joint] if is_matched else world[parent]
            )
        local = [world[parent].mT @ world[joint] for joint, parent in enumerate(skeleton.parents)]
        translations = np.tile(skeleton.offsets, (len(motion), 1, 1))
        posed = Motion(skeleton, np.stack(local, axis=1), translations, motion.frame_rate)

        own_points = posed.positions()
        shift = self.scale * points[:, source.thighs].mean(1) - own_points[:, target.thighs].mean(1)
        floor = np.quantile(points[..., 1].min(axis=1), _FLOOR_QUANTILE)
        clearance = np.maximum(np.hstack(heights).min(axis=1) - floor, 0)
        soles = [joint for foot in target.both("foot") for joint in subtree(skeleton, foot)]
        standing = self.character.rest[soles, :3, 3] @ target.up
        if abs(standing.min()) > _HIGHEST_TOES * target.leg_length:  # its origin is not its floor
            standing -= standing.min()
        shift[:, 1] = self.scale * clearance - (own_points[:, soles, 1] - standing).min(axis=1)
        above = world[skeleton.parents[target.hips]]
        translations[:, target.hips] += np.einsum("tji,tj->ti", above, shift)
        return posed

    def _rest_offsets(self) -> np.ndarray:
        """(joints, 3, 3): what turns each of the character's joints to the clip's rest pose."""
        source, target = self.source, self.target
        offsets = np.tile(source.axes @ target.axes.T, (len(target.rest), 1, 1))
        for side, limb in itertools.product(SIDES, (ARM, LEG)):
            bones = (itertools.pairwise(body.limb(side, limb)) for body in (target, source))
            for (joint, end), (like, its_end) in zip(*bones, strict=True):
                own = offsets[joint] @ (target.rest[end] - target.rest[joint])
                swing = _swing(own, source.rest[its_end] - source.rest[like])
                offsets[subtree(target.skeleton, joint)] = swing @ offsets[joint]
        return offsets


def _match(target: Humanoid, source: Humanoid) -> dict[int, int | None]:
    """The limbs by their roles, and rows of other joints by how far along the row each is."""
    pairs: dict[int, int | None] = {target.pelvis: source.pelvis}
    chains = source.chains()
    for name, own in target.chains().items():
        for place, joint in enumerate(own if chains[name] else (), start=1):
            pairs[joint] = chains[name][-(-place * len(chains[name]) // len(own)) - 1]
    return pairs | {joint: source.roles[role] for role, joint in target.roles.items()}


def _humanoid(skeleton: Skeleton, roles: Mapping[str, int], path: Path | None) -> Humanoid:
    try:
        return Humanoid(skeleton, roles)
    except ValueError as error:
        cause = f"its skeleton is not a humanoid: {error}"
        raise InputError(cause, path=path, remedy=_STATE_THEM) from error


def _read_pairs(path: Path, own: Skeleton, clip: Skeleton) -> dict[int, int | None]:
    content, lines = read_yaml(path)
    if not isinstance(content, dict):
        remedy = "Write a character's joint and a clip's on each line, like `thigh_l: LeftUpLeg`."
        raise InputError("it does not pair joints", path=path, remedy=remedy)

    def index(name: object, skeleton: Skeleton, owner: str, line: int | None) -> int:
        for spelling in (str, plain_name):
            with suppress(ValueError):
                return [*map(spelling, skeleton.names)].index(spelling(composed(str(name))))
        remedy = f"Its joints are {', '.join(skeleton.names[:100])}."
        raise InputError(f"the {owner} has no joint {name}", path=path, line=line, remedy=remedy)

    return {
        index(key, own, "character", lines.get(key)): (
            None if name is None else index(name, clip, "clip", lines.get(key))
        )
        for key, name in content.items()
    }


def _swing(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The least rotation from one direction to another."""
    return Rotation.align_vectors(end, start)[0].as_matrix()
