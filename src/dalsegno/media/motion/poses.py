"""A skeleton's poses over time. Rotations are matrices that act on column vectors."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from dalsegno.media.motion.skeletons import Skeleton, as_vector, plain_name

UpAxis = Literal["y", "z", "x", "-y", "-z", "-x"]

UPRIGHT: dict[UpAxis, np.ndarray] = {
    "y": np.eye(3),
    "z": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "x": np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]),
    "-y": np.diag([1.0, -1, -1]),
    "-z": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "-x": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
}
"""The rotation that takes each up axis to Y."""

_LEAST_REST_JUMP = np.radians(3)
_MOST_SLIDE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Motion:
    skeleton: Skeleton
    rotations: np.ndarray
    """(frames, joints, 3, 3), each relative to its parent."""
    translations: np.ndarray
    """(frames, joints, 3): each joint's place in its parent's frame, the root's in the world."""
    frame_rate: float
    axis_angles: np.ndarray | None = None
    """(frames, joints, 3), if the file gives them: they also say which way round a joint turned."""

    @classmethod
    def rigid(
        cls, skeleton: Skeleton, rotations: np.ndarray, root: np.ndarray, frame_rate: float
    ) -> "Motion":
        """A motion whose bones keep their lengths. `root` is (frames, 3)."""
        translations = np.tile(skeleton.offsets, (len(root), 1, 1))
        translations[:, 0] = root
        return cls(skeleton, rotations, translations, frame_rate)

    def __len__(self) -> int:
        return len(self.rotations)

    def __getitem__(self, frames: slice) -> "Motion":
        stated = None if self.axis_angles is None else self.axis_angles[frames]
        rotations, translations = self.rotations[frames], self.translations[frames]
        return Motion(self.skeleton, rotations, translations, self.frame_rate, stated)

    @property
    def root(self) -> np.ndarray:
        return self.translations[:, 0]

    def positions(self, *, with_ends: bool = False) -> np.ndarray:
        """(frames, joints, 3) in the world. `with_ends` appends the bones' tips, in joint order."""
        orientations, positions = self.in_world(len(self.skeleton.joints))
        tips = [
            positions[index] + orientations[index] @ np.array(end)
            for index, joint in enumerate(self.skeleton.joints)
            for end in (joint.ends if with_ends else ())
        ]
        return np.stack(positions + tips, axis=1)

    def scaled(self, factor: float) -> "Motion":
        skeleton = self.skeleton.scaled(factor)
        return replace(self, skeleton=skeleton, translations=self.translations * factor)

    def moved(self, rotation: np.ndarray, shift: np.ndarray | float = 0.0) -> "Motion":
        """Turned about the origin, then shifted."""
        rotations, translations = self.rotations.copy(), self.translations.copy()
        rotations[:, 0] = rotation @ rotations[:, 0]
        translations[:, 0] = self.root @ rotation.T + shift
        stated = self.axis_angles
        if stated is not None and not np.allclose(rotation, np.eye(3)):
            stated = np.concatenate([to_axis_angles(rotations[:, :1]), stated[:, 1:]], axis=1)
        return Motion(self.skeleton, rotations, translations, self.frame_rate, stated)

    def resampled(self, frame_rate: float) -> "Motion":
        """At another frame rate, with each rotation following the shortest arc (slerp)."""
        if frame_rate == self.frame_rate:
            return self
        count = resampled_length(len(self), self.frame_rate, frame_rate)
        instants = np.arange(count) * self.frame_rate / frame_rate
        before = np.minimum(instants.astype(int), len(self) - 1)
        after = np.minimum(before + 1, len(self) - 1)
        share = (instants - before)[:, None, None]
        start = self.rotations[before]
        arcs = to_axis_angles(start.swapaxes(-1, -2) @ self.rotations[after])
        translations = (1 - share) * self.translations[before] + share * self.translations[after]
        rotations = start @ from_axis_angles(share * arcs)
        stated = None if self.axis_angles is None else self.axis_angles[before]
        return Motion(self.skeleton, rotations, translations, frame_rate, stated)

    def retimed(self, frames: int) -> "Motion":
        """Played faster or slower, to have so many frames from the same first to the same last."""
        rate = self.frame_rate
        return replace(self, frame_rate=rate * (len(self) - 1) / (frames - 1)).resampled(rate)

    def starts_with_rest_pose(self) -> bool:
        """Whether the first frame jumps to the second, as the T-pose that converters add does."""
        opening = self.rotations[:12]
        if len(opening) < 4:
            return False
        turns = to_axis_angles(opening[:-1].swapaxes(-1, -2) @ opening[1:])
        first, *later = np.linalg.norm(turns, axis=-1).mean(axis=1)
        return bool(first > max(_LEAST_REST_JUMP, 3 * float(np.median(later))))

    def without_carriers(self, root_name: str | None = None) -> "Motion":
        """Without the dummy joints that some rigs put above the hips. No other joint moves.

        The new root is the trunk's joint of that name, or else its last one that slides.
        """
        joints, trunk = self.skeleton.joints, self.skeleton.trunk
        wanted = plain_name(root_name or "")
        named = [index for index in trunk if plain_name(joints[index].name) == wanted]
        first = max(named or [index for index in trunk if joints[index].slides], default=0)
        if first == 0:
            return self
        orientations, positions = self.in_world(first + 1)
        rotations = self.rotations[:, first:].copy()
        translations = self.translations[:, first:].copy()
        rotations[:, 0], translations[:, 0] = orientations[first], positions[first]
        kept = [each.model_copy(update={"parent": each.parent - first}) for each in joints[first:]]
        return Motion(Skeleton(joints=tuple(kept)), rotations, translations, self.frame_rate)

    def rigid_skeleton(self) -> Skeleton:
        """The skeleton with each sliding joint fixed where it usually is."""
        offsets = np.median(self.translations, axis=0)
        offsets[0] = 0
        joints = [
            joint.model_copy(update={"offset": as_vector(offset), "slides": False})
            for joint, offset in zip(self.skeleton.joints, offsets, strict=True)
        ]
        return Skeleton(joints=tuple(joints))

    def on_skeleton(self, reference: Skeleton) -> "Motion":
        """The same angles on `reference`. A ValueError says why that is another rig.

        The root's path is scaled with the body, which converts its unit and keeps feet planted.
        """
        motion = self.without_carriers(reference.joints[0].name)
        own = motion.rigid_skeleton()
        indices = reference.indices_in(own)
        if own.span == 0:
            raise ValueError("its bones have no length")
        slides = np.abs(motion.translations - own.offsets).max(axis=(0, 2))[1:]
        if slides.max() > _MOST_SLIDE_SHARE * own.span:
            name = own.joints[1 + int(slides.argmax())].name
            raise ValueError(f"its joint {name} travels away from its parent, as only a root may")
        root = motion.root * (reference.span / own.span)
        return Motion.rigid(reference, motion.rotations[:, indices], root, self.frame_rate)

    def in_world(self, count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The orientations and positions of the first `count` joints."""
        orientations, positions = [self.rotations[:, 0]], [self.root]
        for index, parent in enumerate(self.skeleton.parents[1:count], start=1):
            bone = np.einsum("tij,tj->ti", orientations[parent], self.translations[:, index])
            positions.append(positions[parent] + bone)
            orientations.append(orientations[parent] @ self.rotations[:, index])
        return orientations, positions


def resampled_length(frames: int, frame_rate: float, new_rate: float) -> int:
    return int((frames - 1) * new_rate / frame_rate + 1e-6) + 1


def to_axis_angles(rotations: np.ndarray) -> np.ndarray:
    """(..., 3, 3) to (..., 3), in radians."""
    flat = Rotation.from_matrix(rotations.reshape(-1, 3, 3)).as_rotvec()
    return flat.reshape(rotations.shape[:-1])


def from_axis_angles(vectors: np.ndarray) -> np.ndarray:
    flat = Rotation.from_rotvec(np.array(vectors, dtype=np.float64).reshape(-1, 3)).as_matrix()
    return flat.reshape(*vectors.shape, 3)
