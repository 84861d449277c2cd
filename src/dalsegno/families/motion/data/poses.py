"""Pose features: what the networks read and write, and the way to and from a skeleton."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import roma
import torch
from torch import Tensor, nn

from dalsegno.families.motion.config.actor import Body, PoseConfig, Representation
from dalsegno.media.motion.poses import UPRIGHT
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.motion.smpl import is_smpl

FEATURES_PER_JOINT = {"rot6d": 6, "rotmat": 9, "rotquat": 4, "rotvec": 3, "xyz": 3}
_SHORTEST_VECTOR = 1e-8
_SAY_OF_THE_NEXT_BONE = 1e-3


class Poses(NamedTuple):
    rotations: Tensor
    """(..., frames, joints, 3, 3), each relative to its parent."""
    root: Tensor
    """(..., frames, 3) in metres."""
    axis_angles: Tensor | None = None
    """(..., frames, joints, 3) as the file has them, which may be the long way round."""

    def at(self, frames: np.ndarray) -> "Poses":
        """These frames of one clip."""
        numbers = torch.from_numpy(frames)
        return Poses(*(part.index_select(0, numbers) for part in self if part is not None))

    def between(self, instants: np.ndarray) -> "Poses":
        """Like `at`, for fractions of frames."""
        before = instants.astype(int)
        start, end = (self.at(np.minimum(before + n, len(self.root) - 1)) for n in (0, 1))
        share = torch.from_numpy(instants - before).float()
        blend = torch.lerp(start.rotations, end.rotations, share[:, None, None, None])
        rotations = roma.special_gramschmidt(blend, epsilon=_SHORTEST_VECTOR)
        return Poses(rotations, torch.lerp(start.root, end.root, share[:, None]), start.axis_angles)


def from_matrices(
    rotations: Tensor, representation: Representation, like: Tensor | None = None
) -> Tensor:
    """(..., 3, 3) to (..., features per joint), the same way round as the axis-angles `like`."""
    if like is not None and representation in ("rotquat", "rotvec"):
        quaternions = roma.rotmat_to_unitquat(rotations)
        agreement = (quaternions * roma.rotvec_to_unitquat(like)).sum(-1, keepdim=True)
        quaternions = torch.where(agreement < 0, -quaternions, quaternions)
        if representation == "rotvec":
            return roma.unitquat_to_rotvec(quaternions, shortest_arc=False)
        return roma.quat_xyzw_to_wxyz(quaternions)
    if representation == "rotvec":
        return roma.rotmat_to_rotvec(rotations)
    if representation == "rotquat":
        quaternions = roma.quat_xyzw_to_wxyz(roma.rotmat_to_unitquat(rotations))
        return torch.where(quaternions[..., :1] < 0, -quaternions, quaternions)
    return rotations.flatten(-2)[..., : FEATURES_PER_JOINT[representation]]


def to_matrices(features: Tensor, representation: Representation) -> Tensor:
    """The reverse of `from_matrices`. A `rotmat` is taken as it is, rotation or not."""
    if representation == "rotvec":
        return roma.rotvec_to_rotmat(features)
    if representation == "rotquat":
        unit = nn.functional.normalize(features, dim=-1, eps=_SHORTEST_VECTOR)
        return roma.unitquat_to_rotmat(roma.quat_wxyz_to_xyzw(unit))
    rows = features.unflatten(-1, (-1, 3))
    if representation == "rotmat":
        return rows
    return roma.special_gramschmidt(rows.mT, epsilon=_SHORTEST_VECTOR).mT  # roma takes columns


def forward_kinematics(rotations: Tensor, offsets: Tensor, parents: Sequence[int]) -> Tensor:
    """(..., joints, 3, 3) rotations to (..., joints, 3) positions, with the root at the origin."""
    # With the frames innermost, the products are elementwise: much faster than a batch of 3 x 3
    # matrix products, and left in fp32 by autocast.
    local = rotations.reshape(-1, len(parents) * 9).T.contiguous().unflatten(0, (-1, 3, 3)).unbind()
    orientations = {0: local[0]}  # each (3, 3, frames)
    positions = [torch.zeros_like(local[0][0])]
    for joint, parent in enumerate(parents[1:], start=1):
        above = orientations[parent]
        positions.append(positions[parent] + (above * offsets[joint, :, None]).sum(1))
        if joint in parents:
            orientations[joint] = (above[:, :, None] * local[joint]).sum(1)
    return torch.stack(positions).permute(2, 0, 1).reshape(rotations.shape[:-1])


def fit_rotations(positions: Tensor, skeleton: Skeleton) -> Tensor:
    """The rotations that point each bone as (..., joints, 3) positions do.

    Positions do not show a twist about a bone, so the bones further out decide it.
    """
    positions = positions.double()
    rest = torch.from_numpy(skeleton.rest_positions).to(positions)
    # How many bones lead from each joint down to each other; infinite where that shows nothing.
    depth = torch.full((len(rest), len(rest)), torch.inf).to(positions).fill_diagonal_(0)
    for index, parent in enumerate(skeleton.parents[1:], start=1):
        depth[:index, index] = depth[:index, parent] + 1
    depth[(rest[:, None] == rest).all(dim=-1)] = torch.inf
    say = (_SAY_OF_THE_NEXT_BONE ** (depth - depth.amin(1, keepdim=True))).nan_to_num()
    orientations = {-1: torch.eye(3).to(positions).expand(*positions.shape[:-2], 3, 3)}
    rotations = []
    for index, parent in enumerate(skeleton.parents):
        seen = nn.functional.normalize(positions - positions[..., index, None, :], dim=-1)
        at_rest = nn.functional.normalize(rest - rest[index], dim=-1) * say[index, :, None]
        evidence = seen.mT @ at_rest + _SAY_OF_THE_NEXT_BONE**1.5 * orientations[parent]
        orientations[index] = roma.special_procrustes(evidence)
        rotations.append(orientations[parent].mT @ orientations[index])
    return torch.stack(rotations, dim=-3).float()


class PoseCodec(nn.Module):
    """Features are (..., frames, width), joint by joint. The root's path is a last, padded one."""

    offsets: Tensor
    upright: Tensor
    fixed_rotation: Tensor

    def __init__(self, config: PoseConfig, body: Body) -> None:
        super().__init__()
        self.config, self.skeleton = config, body.skeleton
        self.parents = body.skeleton.parents
        self.per_joint = FEATURES_PER_JOINT[config.representation]
        self.modelled_joints = len(self.parents) - (not config.global_rotation)
        self.width = (self.modelled_joints + config.translation) * self.per_joint
        upright = torch.tensor(UPRIGHT[body.up_axis], dtype=torch.float32)
        if config.fixed_rotation is not None:
            fixed = roma.rotvec_to_rotmat(torch.tensor(config.fixed_rotation))
        else:  # SMPL rests Y up whatever the world's axes, and so do some rigs in a Z-up world
            _, rest_y, rest_z = np.ptp(body.skeleton.rest_positions, axis=0)
            is_on_its_side = body.up_axis not in ("y", "-y") and rest_y > 2.5 * rest_z
            rests_on_y = is_smpl(body.skeleton) or is_on_its_side
            fixed = upright.T.clone() if rests_on_y else torch.eye(3)
        offsets = torch.tensor(body.skeleton.offsets, dtype=torch.float32)
        constants = {"offsets": offsets, "upright": upright, "fixed_rotation": fixed}
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def encode(self, poses: Poses) -> Tensor:
        rotations, path = poses.rotations, poses.root - poses.root[..., :1, :]
        if self.config.align_heading:
            heading = self.heading(rotations[..., :1, :1, :, :])
            facing_forward = heading.mT @ rotations[..., :1, :, :]
            rotations = torch.cat([facing_forward, rotations[..., 1:, :, :]], dim=-3)
            path = path @ heading[..., 0, 0, :, :]
        if self.config.representation == "xyz":
            joints = forward_kinematics(rotations, self.offsets, self.parents) + path[..., None, :]
        else:
            modelled = rotations[..., -self.modelled_joints :, :, :]
            like = None if self.config.shortest_rotations else poses.axis_angles
            like = None if like is None else like[..., -self.modelled_joints :, :]
            joints = from_matrices(modelled, self.config.representation, like)
        parts = [joints.flatten(-2)]
        if self.config.translation:
            parts.append(nn.functional.pad(path, (0, self.per_joint - 3)))
        return torch.cat(parts, dim=-1)

    def decode(self, features: Tensor) -> Poses:
        """True rotations, whatever the representation. Use `joint_positions` in a loss."""
        joints = self._joints(features)
        if self.config.representation == "xyz":
            rotations = fit_rotations(joints, self.skeleton)
        elif self.config.representation == "rotmat":
            rotations = roma.special_procrustes(self._rotations(joints))
        else:
            rotations = self._rotations(joints)
        return Poses(rotations, self.root_path(features))

    def root_path(self, features: Tensor) -> Tensor:
        """(..., frames, 3) in metres."""
        if self.config.representation == "xyz":
            return features[..., :3].float()
        path = features[..., -self.per_joint :][..., :3].float()
        return path if self.config.translation else torch.zeros_like(path)

    def joint_positions(self, features: Tensor) -> Tensor:
        """(..., frames, joints, 3) in metres, with the root at the origin."""
        joints = self._joints(features)
        if self.config.representation == "xyz":
            return joints - joints[..., :1, :]
        return forward_kinematics(self._rotations(joints), self.offsets, self.parents)

    def joint_rotations(self, features: Tensor) -> Tensor:
        """(..., frames, joints, 3, 3) for a loss: a `rotmat` is taken as it is. Not for `xyz`."""
        return self._rotations(self._joints(features))

    def heading(self, root_rotations: Tensor) -> Tensor:
        """The part of each (..., 3, 3) rotation that is a turn about the up axis."""
        turned = self.upright @ root_rotations
        sine, cosine = turned[..., 0, 2] - turned[..., 2, 0], turned[..., 0, 0] + turned[..., 2, 2]
        return roma.rotvec_to_rotmat(torch.atan2(sine, cosine)[..., None] * self.upright[1])

    def _joints(self, features: Tensor) -> Tensor:
        return features.float().unflatten(-1, (-1, self.per_joint))[..., : self.modelled_joints, :]

    def _rotations(self, joints: Tensor) -> Tensor:
        rotations = to_matrices(joints, self.config.representation)
        if self.config.global_rotation:
            return rotations
        root = self.fixed_rotation.expand(*rotations.shape[:-3], 1, 3, 3)
        return torch.cat([root, rotations], dim=-3)
