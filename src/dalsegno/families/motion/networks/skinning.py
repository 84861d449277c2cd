"""SMPL's mesh for a pose: pose blend shapes, then linear blend skinning (Loper et al., 2015)."""

import torch
from torch import Tensor, nn

from dalsegno.media.motion.smpl import smpl_skeleton


class SkinnedMesh(nn.Module):
    """Its buffers are those of `read_smpl_mesh`."""

    template: Tensor
    joints: Tensor
    weights: Tensor
    pose_shapes: Tensor

    def __init__(self, vertices: int) -> None:
        super().__init__()
        self.parents = smpl_skeleton().parents
        joints = len(self.parents)
        self.register_buffer("template", torch.zeros(vertices, 3))
        self.register_buffer("joints", torch.zeros(joints, 3))
        self.register_buffer("weights", torch.zeros(vertices, joints))
        self.register_buffer("pose_shapes", torch.zeros(vertices, 3, 9 * (joints - 1)))

    def forward(self, rotations: Tensor) -> Tensor:
        """(..., 24, 3, 3) to (..., vertices, 3) in metres. The pelvis stays where it rests."""
        with torch.autocast(rotations.device.type, enabled=False):  # millimetres need fp32
            bends = (rotations[..., 1:, :, :] - torch.eye(3, device=rotations.device)).flatten(-3)
            posed = self.template + torch.einsum("vcp,...p->...vc", self.pose_shapes, bends)
            local = rotations.unbind(-3)
            turns, places = [local[0]], [self.joints[0].expand(local[0].shape[:-1])]
            for joint, parent in enumerate(self.parents[1:], start=1):
                bone = self.joints[joint] - self.joints[parent]
                places.append(places[parent] + turns[parent] @ bone)
                turns.append(turns[parent] @ local[joint])
            turn = torch.stack(turns, dim=-3)
            shift = torch.stack(places, dim=-2) - (turn * self.joints[:, None]).sum(-1)
            blended = torch.einsum("vj,...jab->...vab", self.weights, turn)
            return (blended * posed[..., None, :]).sum(-1) + self.weights @ shift
