"""Finds the limbs, the spine and the head in a skeleton, by the usual names or by its shape."""

import itertools
import re
from collections.abc import Mapping

import numpy as np

from dalsegno.media.motion.skeletons import Skeleton

SIDES = ("left", "right")
ARM, LEG = ("upper arm", "forearm", "hand"), ("thigh", "shin", "foot")

# The likeliest name first: a shoulder is Mixamo's collarbone, and SMPL's foot is a toe.
_NAMES = {
    "upper arm": ("upperarm", "uparm", "arm", "humerus", "shldr", "shoulder"),
    "forearm": ("lowerarm", "forearm", "lowarm", "elbow", "radius"),
    "hand": ("wrist", "hand"),
    "thigh": ("thigh", "upleg", "upperleg", "femur", "hip", "leg"),
    "shin": ("calf", "shin", "lowerleg", "lowleg", "knee", "tibia", "leg"),
    "foot": ("ankle", "foot"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PREFIXES = {"mixamorig", "bip", "def", "j", "cc", "base"}
_LONG_BONE_SHARE = 0.55  # of a limb's longest: a hand or a foot is shorter
_MOST_UNLIKE_LIMBS = 0.15
_MOST_LEANING = np.cos(np.radians(50))


class Humanoid:
    """A skeleton whose joints have roles. A ValueError says why it is not a humanoid."""

    def __init__(self, skeleton: Skeleton, roles: Mapping[str, int]) -> None:
        self.skeleton, self.roles, self.rest = skeleton, roles, skeleton.rest_positions
        for side, limb in itertools.product(SIDES, (ARM, LEG)):
            if missing := [part for part in limb if f"{side} {part}" not in roles]:
                raise ValueError(f"no joint was found for its {side} {missing[0]}")
            for upper, lower in itertools.pairwise(self.limb(side, limb)):
                is_apart = (self.rest[upper] != self.rest[lower]).any()
                if upper not in lineage(skeleton, lower) or not is_apart:
                    names = skeleton.names
                    raise ValueError(f"no bone leads from {names[upper]} to {names[lower]}")
        arms, self.thighs = self.both("upper arm"), self.both("thigh")
        self.chest, self.pelvis = _fork(skeleton, arms), _fork(skeleton, self.thighs)
        self.hips = _fork(skeleton, [self.chest, self.pelvis])

        def way(start: str, end: str) -> np.ndarray:
            return _unit((self.rest[self.both(end)] - self.rest[self.both(start)]).sum(axis=0))

        back, legs = way("thigh", "upper arm"), way("foot", "thigh")
        self.up = _nearest_axis(back + legs)
        left = _unit(np.cross(self.up, np.cross(np.subtract(*self.rest[self.thighs]), self.up)))
        if back @ legs < _MOST_LEANING or not left.any():
            raise ValueError("it does not rest upright on two legs")
        self.axes = np.stack([left, self.up, np.cross(left, self.up)], axis=1)
        """The body's left, up and forward at rest, as columns."""

    def limb(self, side: str, parts: tuple[str, ...]) -> list[int]:
        return [self.roles[f"{side} {part}"] for part in parts]

    def both(self, part: str) -> list[int]:
        return [self.roles[f"{side} {part}"] for side in SIDES]

    @property
    def leg_length(self) -> float:
        bones = np.diff(self.rest[[self.limb(side, LEG) for side in SIDES]], axis=1)
        return float(np.linalg.norm(bones, axis=-1).sum() / 2)

    def chains(self) -> dict[str, list[int]]:
        """The joints between and beyond the limbs' own, each row from the hips outwards."""
        skeleton = self.skeleton
        chains = {"hips": [self.hips], "spine": _between(skeleton, self.hips, self.chest)}
        arms = {joint for arm in self.both("upper arm") for joint in lineage(skeleton, arm)}
        branches = [each for each in _children(skeleton, self.chest) if each not in arms]
        above = [joint for branch in branches for joint in subtree(skeleton, branch)]
        heads = [joint for joint in above if _words(skeleton.joints[joint].name)[-1:] == ["head"]]
        top = max(heads[:1] or above, key=lambda at: self.rest[at] @ self.up, default=self.chest)
        neck = _between(skeleton, self.chest, top)
        if not heads and len(neck) > 2 and not skeleton.joints[top].ends:
            neck.pop()  # the tip of the head, which BVH gives as an end
        chains["neck"] = neck
        for side in SIDES:
            arm, foot = self.roles[f"{side} upper arm"], self.roles[f"{side} foot"]
            chains[f"{side} collar"] = _between(skeleton, self.chest, arm)[-2:-1]
            chains[f"{side} toe"] = _longest_chains(skeleton)[foot][1:2]
        return chains


def find_roles(skeleton: Skeleton) -> dict[str, int]:
    """Those of the twelve limb joints that can be told, such as `left forearm`."""
    named = _roles_by_name(skeleton)
    return named if len(named) == 2 * len(_NAMES) else _roles_by_shape(skeleton) | named


def lineage(skeleton: Skeleton, joint: int) -> list[int]:
    """From the root to the joint."""
    line = [joint]
    while line[-1]:
        line.append(skeleton.joints[line[-1]].parent)
    return line[::-1]


def subtree(skeleton: Skeleton, top: int) -> list[int]:
    found = {top}
    for index, joint in enumerate(skeleton.joints):
        found |= {index} if joint.parent in found else set()
    return sorted(found)


def _roles_by_name(skeleton: Skeleton) -> dict[str, int]:
    """Only whole limbs, in which each joint hangs from the one before."""
    words = [_words(name) for name in skeleton.names]
    roles: dict[str, int] = {}
    for side, limb in itertools.product(SIDES, (ARM, LEG)):
        marks = {side, side[0]}
        plain = [
            "".join(word for word in each if word not in marks) if marks & set(each) else None
            for each in words
        ]
        found: list[int] = []
        for part in limb:
            allowed = subtree(skeleton, found[-1])[1:] if found else range(len(plain))
            found += [at for name in _NAMES[part] for at in allowed if plain[at] == name][:1]
        if len(found) == len(limb):
            roles |= {f"{side} {part}": joint for part, joint in zip(limb, found, strict=True)}
    return roles


def _roles_by_shape(skeleton: Skeleton) -> dict[str, int]:
    """Legs and arms are the two longest pairs of like branches. The toes point forward."""
    chains, rest = _longest_chains(skeleton), skeleton.rest_positions
    bones = np.linalg.norm(skeleton.offsets, axis=1)
    reach = [bones[chain].sum() for chain in chains]
    pairs = []
    for fork in range(len(chains)):
        branches = [each for each in _children(skeleton, fork) if len(chains[each]) >= 3]
        longest = sorted(branches, key=lambda each: -reach[each])
        alike = [
            (one, other)
            for one, other in itertools.pairwise(longest)
            if len(chains[one]) == len(chains[other])
            and reach[other] > (1 - _MOST_UNLIKE_LIMBS) * reach[one]
        ]
        pairs += sorted(alike, key=lambda pair: reach[pair[0]] / reach[pair[1]])[:1]
    limbs = []
    for pair in sorted(sorted(pairs, key=lambda pair: -reach[pair[0]])[:2]):
        lengths = bones[chains[pair[0]][1:]]
        last = max(int(np.flatnonzero(lengths >= _LONG_BONE_SHARE * lengths.max())[-1]) + 1, 2)
        limbs.append([chains[branch][last - 2 : last + 1] for branch in pair])
    if len(limbs) < 2:
        return {}
    legs, arms = sorted(
        limbs, key=lambda pair: len(lineage(skeleton, _fork(skeleton, [pair[0][0], pair[1][0]])))
    )
    up = _nearest_axis(rest[arms[0][0]] + rest[arms[1][0]] - rest[legs[0][2]] - rest[legs[1][2]])
    toes = sum(
        rest[tip := chains[foot][-1]] + sum(map(np.array, skeleton.joints[tip].ends)) - rest[foot]
        for _, _, foot in legs
    )
    left = np.cross(up, toes + 1e-3 * reach[0] * np.array([0, 0, 1]))  # glTF faces +Z
    return {
        f"{side} {part}": joint
        for parts, pair in ((LEG, legs), (ARM, arms))
        for side, limb in zip(SIDES, sorted(pair, key=lambda at: -rest[at[0]] @ left), strict=True)
        for part, joint in zip(parts, limb, strict=True)
    }


def _longest_chains(skeleton: Skeleton) -> list[list[int]]:
    """For each joint, itself and the joints on the longest way outwards."""
    bones = np.linalg.norm(skeleton.offsets, axis=1)
    chains, beyond = [[joint] for joint in range(len(bones))], np.zeros(len(bones))
    for joint, parent in reversed(list(enumerate(skeleton.parents))[1:]):
        if beyond[joint] + bones[joint] >= beyond[parent]:
            chains[parent], beyond[parent] = [parent, *chains[joint]], beyond[joint] + bones[joint]
    return chains


def _words(name: str) -> list[str]:
    words = (word.lower() for word in _WORD.findall(name.rpartition(":")[2]))
    return [word for word in words if word not in _PREFIXES]


def _children(skeleton: Skeleton, parent: int) -> list[int]:
    return [index for index, joint in enumerate(skeleton.joints) if joint.parent == parent]


def _fork(skeleton: Skeleton, joints: list[int]) -> int:
    lines = [lineage(skeleton, joint) for joint in joints]
    return [each[0] for each in zip(*lines, strict=False) if len(set(each)) == 1][-1]


def _between(skeleton: Skeleton, upper: int, lower: int) -> list[int]:
    """Without `upper`."""
    return lineage(skeleton, lower)[len(lineage(skeleton, upper)) :]


def _nearest_axis(vector: np.ndarray) -> np.ndarray:
    return np.sign(vector) * np.eye(3)[np.abs(vector).argmax()]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), 1e-12)
