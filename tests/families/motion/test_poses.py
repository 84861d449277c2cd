import numpy as np
import pytest
import torch

from dalsegno.families.motion.config.actor import Body, PoseConfig
from dalsegno.families.motion.data.poses import PoseCodec, Poses, from_matrices, to_matrices
from dalsegno.media.motion.poses import UPRIGHT, Motion, from_axis_angles
from dalsegno.media.motion.smpl import smpl_skeleton
from tests.families.motion.building import SMPL_BODY

ROTATIONS = ["rot6d", "rotmat", "rotquat", "rotvec"]
QUARTER_TURN_ABOUT_Z = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])


def random_motion(skeleton=SMPL_BODY.skeleton):
    rng = np.random.default_rng(0)
    rotations = from_axis_angles(rng.normal(size=(5, 24, 3)))
    return Motion.rigid(skeleton, rotations, rng.normal(size=(5, 3)), 30)


def poses_of(motion):
    return Poses(torch.tensor(motion.rotations).float(), torch.tensor(motion.root).float())


@pytest.mark.parametrize(
    ("representation", "features"),
    [
        ("rot6d", [0, -1, 0, 1, 0, 0]),
        ("rotmat", [0, -1, 0, 1, 0, 0, 0, 0, 1]),
        ("rotquat", [0.5**0.5, 0, 0, 0.5**0.5]),
        ("rotvec", [0, 0, np.pi / 2]),
    ],
)
def test_each_representation_of_the_turn_that_takes_x_to_y(representation, features):
    features = torch.tensor(features, dtype=torch.float32)
    torch.testing.assert_close(to_matrices(features, representation), QUARTER_TURN_ABOUT_Z)
    torch.testing.assert_close(from_matrices(QUARTER_TURN_ABOUT_Z, representation), features)


@pytest.mark.parametrize("representation", ROTATIONS)
def test_gradients_are_finite_at_zero_rotation(representation):
    identity = torch.eye(3, requires_grad=True)
    features = from_matrices(identity, representation)
    (to_matrices(features, representation) * torch.arange(9).view(3, 3)).sum().backward()
    assert identity.grad.isfinite().all()
    assert identity.grad.any()


@pytest.mark.parametrize("representation", [*ROTATIONS, "xyz"])
def test_features_round_trip_and_give_the_joint_positions(representation):
    motion = random_motion()
    codec = PoseCodec(PoseConfig(representation=representation), SMPL_BODY)
    features = codec.encode(poses_of(motion))
    assert features.shape == (5, codec.width) == (5, 25 * codec.per_joint)
    around_root = motion.positions() - motion.root[:, None]
    np.testing.assert_allclose(codec.joint_positions(features), around_root, atol=1e-5)

    rotations, root = (part.double().numpy() for part in codec.decode(features)[:2])
    positions = Motion.rigid(motion.skeleton, rotations, root, 30).positions()
    np.testing.assert_allclose(positions, motion.positions() - motion.root[0], atol=5e-3)
    if representation != "xyz":
        np.testing.assert_allclose(rotations, motion.rotations, atol=1e-5)


def test_rotations_are_fitted_to_positions_across_bones_of_no_length():
    offsets = SMPL_BODY.skeleton.offsets
    offsets[[1, 2, 3, 13, 14]] = 0
    body = Body(skeleton=smpl_skeleton(offsets), unit_metres=1, up_axis="y")
    motion, codec = random_motion(body.skeleton), PoseCodec(PoseConfig(representation="xyz"), body)
    rotations, *_ = codec.decode(codec.encode(poses_of(motion)))
    fitted = Motion.rigid(body.skeleton, rotations.double().numpy(), motion.root, 30)
    np.testing.assert_allclose(fitted.positions(), motion.positions(), atol=5e-3)


def test_any_rotmat_output_decodes_to_rotations():
    codec = PoseCodec(PoseConfig(representation="rotmat"), SMPL_BODY)
    rotations, *_ = codec.decode(torch.randn(3, codec.width, generator=torch.manual_seed(0)))
    torch.testing.assert_close(rotations @ rotations.mT, torch.eye(3).expand_as(rotations))
    assert (rotations.det() > 0).all()


def test_without_the_root_a_figure_in_camera_axes_stands_upright_in_place():
    codec = PoseCodec(PoseConfig(global_rotation=False, translation=False), SMPL_BODY)
    rotations, root, _ = codec.decode(codec.encode(poses_of(random_motion())))
    assert codec.width == 23 * 6
    assert not root.any()
    np.testing.assert_allclose(
        rotations[0, 0], from_axis_angles(np.array([np.pi, 0, 0])), atol=1e-6
    )


@pytest.mark.parametrize("up_axis", UPRIGHT)
def test_aligned_features_ignore_the_heading_and_keep_the_heights(up_axis):
    body, motion = SMPL_BODY.model_copy(update={"up_axis": up_axis}), random_motion()
    up = UPRIGHT[up_axis][1]
    codec = PoseCodec(PoseConfig(align_heading=True), body)
    features = codec.encode(poses_of(motion))
    turned = motion.moved(from_axis_angles(2.5 * up), 3.0)
    torch.testing.assert_close(codec.encode(poses_of(turned)), features, atol=1e-5, rtol=0)
    heights = (motion.positions() - motion.root[:, None]) @ up
    np.testing.assert_allclose(codec.joint_positions(features).numpy() @ up, heights, atol=1e-5)
