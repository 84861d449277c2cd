"""Skeletons: a tree of named joints with their rest offsets."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from dalsegno.config.section import Section

Vector = tuple[float, float, float]
AxisOrder = Literal["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"]

# Performers differ in bone lengths, and a little in the directions of their short bones.
_LONG_BONE_SHARE = 0.08
_MOST_DEGREES_APART = 30


class Joint(Section):
    name: str
    parent: int
    """The index of an earlier joint, or -1 for the root."""
    offset: Vector
    """Where the joint rests in its parent's frame."""
    ends: tuple[Vector, ...] = ()
    """The tips of bones that lead to no joint, such as the top of the head."""
    order: AxisOrder = "ZYX"
    """The order of its Euler angles in a BVH file."""
    slides: bool = False
    """Whether frames give it a position of its own, as they always do the root."""


class Skeleton(Section):
    joints: tuple[Joint, ...]

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        parents = self.parents
        if parents[:1] != [-1] or any(not 0 <= parents[at] < at for at in range(1, len(parents))):
            raise ValueError("the root must come first, and every other joint after its parent")
        return self

    @property
    def names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    @property
    def parents(self) -> list[int]:
        return [joint.parent for joint in self.joints]

    @property
    def offsets(self) -> np.ndarray:
        return np.array([joint.offset for joint in self.joints])

    @property
    def rest_positions(self) -> np.ndarray:
        """(joints, 3), with the root at the origin."""
        positions = np.zeros((len(self.joints), 3))
        for index, joint in enumerate(self.joints[1:], start=1):
            positions[index] = positions[joint.parent] + joint.offset
        return positions

    @property
    def span(self) -> float:
        """The longest way along the bones, as from toe to finger: a size that no pose changes."""
        reach = np.zeros(len(self.joints))
        lengths = np.linalg.norm(self.offsets, axis=1)
        longest = 0.0
        for index, parent in reversed(list(enumerate(self.parents))[1:]):
            branch = reach[index] + lengths[index]
            longest = max(longest, reach[parent] + branch)
            reach[parent] = max(reach[parent], branch)
        return float(longest)

    @property
    def trunk(self) -> range:
        """The joints from the root to the first fork. Only the root, if there is no fork."""
        children = np.bincount(self.parents[1:], minlength=len(self.joints))
        last = int(np.argmax(children != 1))
        return range(last + 1 if children[last] else 1)

    def scaled(self, factor: float) -> "Skeleton":
        joints = [
            joint.model_copy(
                update={
                    "offset": as_vector(np.multiply(joint.offset, factor)),
                    "ends": tuple(as_vector(np.multiply(end, factor)) for end in joint.ends),
                }
            )
            for joint in self.joints
        ]
        return Skeleton(joints=tuple(joints))

    def indices_in(self, other: "Skeleton") -> list[int]:
        """Where `other` has each of these joints. A ValueError says why it is another rig."""
        index_of = {key: index for index, key in enumerate(other._keys())}
        keys = self._keys()
        if missing := [key for key in keys if key not in index_of]:
            raise ValueError(f"it has no joint {self.joints[keys.index(missing[0])].name}")
        indices = [index_of[key] for key in keys]
        if extra := sorted(set(index_of.values()) - set(indices)):
            raise ValueError(f"it has the extra joint {other.joints[extra[0]].name}")
        for joint, index in zip(self.joints[1:], indices[1:], strict=True):
            if other.joints[index].parent != indices[joint.parent]:
                parent = self.joints[joint.parent].name
                raise ValueError(f"its joint {joint.name} is not a child of {parent}")
        self._require_same_rest_pose(other.offsets[indices])
        return indices

    def _keys(self) -> list[tuple[str, int]]:
        """Each joint's plain name, and how many joints before it have the same."""
        seen: dict[str, int] = {}
        keys = []
        for name in map(plain_name, self.names):
            seen[name] = seen.get(name, -1) + 1
            keys.append((name, seen[name]))
        return keys

    def _require_same_rest_pose(self, other_offsets: np.ndarray) -> None:
        """The same angles mean another pose on a rig that rests with its arms down, say."""
        offsets = self.offsets
        lengths = np.linalg.norm(offsets, axis=1)
        least = np.cos(np.radians(_MOST_DEGREES_APART)) * lengths
        along = np.sum(offsets * other_offsets, axis=1)
        is_turned = along <= least * np.linalg.norm(other_offsets, axis=1)
        is_turned &= lengths > _LONG_BONE_SHARE * self.span
        if is_turned[1:].any():
            name = self.joints[1 + int(np.argmax(is_turned[1:]))].name
            raise ValueError(f"its bone to {name} rests in another direction")


def plain_name(name: str) -> str:
    """Without the namespace that exporters add, as in `mixamorig1:Hips`."""
    return name.rpartition(":")[2].casefold()


def as_vector(values: np.ndarray) -> Vector:
    x, y, z = values.tolist()
    return x, y, z
