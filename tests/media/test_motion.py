from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from dalsegno.media.motion.poses import UPRIGHT, Motion, from_axis_angles
from dalsegno.media.motion.skeletons import Joint, Skeleton
from dalsegno.media.motion.smpl import smpl_skeleton
from dalsegno.media.motion.uprightness import likely_up_axis


def swaying(skeleton=None, frames=20, frame_rate=30):
    skeleton = skeleton or smpl_skeleton()
    rng = np.random.default_rng(0)
    start, speed = 0.3 * rng.normal(size=(2, 1, len(skeleton.joints), 3))
    times = np.arange(frames)[:, None] / frame_rate
    rotations = from_axis_angles(start + speed * times[..., None])
    return Motion.rigid(skeleton, rotations, times * [0, 0, 1.4] + [0, 0.9, 0], frame_rate)


def with_joint(skeleton, name, /, **changes):
    return Skeleton(
        joints=[
            joint.model_copy(update=changes) if joint.name == name else joint
            for joint in skeleton.joints
        ]
    )


def test_resampling_matches_scipy_slerp_across_a_half_turn():
    rotations = Rotation.from_euler("ZYX", [[170, 0, 5], [-170, 20, 0], [-90, 80, 9]], degrees=True)
    skeleton = Skeleton(joints=[Joint(name="Hips", parent=-1, offset=(0, 0, 0))])
    root = np.array([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]])
    faster = Motion.rigid(skeleton, rotations.as_matrix()[:, None], root, 10).resampled(25)
    expected = Slerp([0, 0.1, 0.2], rotations)(np.arange(6) / 25)
    np.testing.assert_allclose(faster.rotations[:, 0], expected.as_matrix(), atol=1e-12)
    np.testing.assert_allclose(faster.root[:, 0], np.arange(6) * 0.4)


def test_a_quarter_of_the_rate_keeps_every_fourth_frame():
    motion = swaying(frames=21, frame_rate=120)
    np.testing.assert_allclose(motion.resampled(30).positions(), motion.positions()[::4])


def test_an_added_t_pose_is_noticed_and_an_ordinary_start_is_not():
    motion = swaying()
    assert not motion.starts_with_rest_pose()
    motion.rotations[0] = np.eye(3)
    assert motion.starts_with_rest_pose()


def test_a_dummy_root_is_removed_without_moving_any_joint():
    motion = swaying()
    dummy = Joint(name="joint_Root", parent=-1, offset=(0, 0, 0), slides=True)
    below = [
        joint.model_copy(update={"parent": joint.parent + 1, "slides": True})
        for joint in motion.skeleton.joints
    ]
    turn = np.tile(from_axis_angles(np.array([0, 1.0, 0])), (len(motion), 1, 1, 1))
    carried = Motion(
        Skeleton(joints=[dummy, *below]),
        np.concatenate([turn, motion.rotations], axis=1),
        np.concatenate([np.ones((len(motion), 1, 3)), motion.translations], axis=1),
        30,
    )
    assert carried.without_carriers().skeleton.names == motion.skeleton.names
    fitted = carried.on_skeleton(motion.skeleton)
    np.testing.assert_allclose(fitted.positions(), carried.positions()[:, 1:], atol=1e-12)


def test_a_clip_in_another_unit_and_namespace_fits_the_reference():
    motion = swaying()
    large = motion.scaled(100)
    renamed = [
        each.model_copy(update={"name": f"rig1:{each.name}"}) for each in large.skeleton.joints
    ]
    fitted = replace(large, skeleton=Skeleton(joints=renamed)).on_skeleton(motion.skeleton)
    np.testing.assert_allclose(fitted.positions(), motion.positions(), atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"name": "tentacle"}, "no joint left_elbow"),
        ({"parent": 0}, "not a child of left_shoulder"),
        ({"offset": (0, -0.26, 0)}, "left_elbow rests in another direction"),
    ],
)
def test_another_rig_is_refused_with_the_reason(changes, reason):
    other = swaying(with_joint(smpl_skeleton(), "left_elbow", **changes))
    with pytest.raises(ValueError, match=reason):
        other.on_skeleton(smpl_skeleton())


def test_travel_that_would_be_lost_is_refused():
    motion = swaying()
    motion.translations[:, 3] += motion.root - motion.root[10]
    with pytest.raises(ValueError, match="spine1 travels"):
        motion.on_skeleton(smpl_skeleton())


def test_only_a_figure_that_stands_on_z_is_taken_to_be_z_up():
    motion, to_z_up = swaying(), UPRIGHT["z"].T
    motion.rotations[:] = np.eye(3)
    z_up_rig = swaying(smpl_skeleton(motion.skeleton.offsets @ to_z_up.T))
    assert (likely_up_axis(motion), likely_up_axis(z_up_rig)) == ("y", "z")
    standing = motion.moved(to_z_up, np.array([0, -1, 0]))  # only its root is turned
    assert likely_up_axis(standing) == "z"
    motion.translations[:, 0, 2] = 0
    lying = motion.moved(to_z_up, np.array([0, 0.2, 0]))
    assert likely_up_axis(lying) == "y"
