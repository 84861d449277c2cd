from dataclasses import replace

import numpy as np
import pytest

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.motion.models.feet import find_legs, foot_slide, with_feet_locked
from dalsegno.families.motion.models.sequences import extended, parse_parts
from dalsegno.families.motion.sample_data import figure, perform
from dalsegno.media.motion.bvh import read_bvh
from dalsegno.media.motion.poses import Motion, from_axis_angles
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.motion.smpl import smpl_skeleton


def performed(action, seed=0):
    return perform(action, np.random.default_rng(seed)).scaled(0.01)


def drifting(motion, speed):
    drift = np.arange(len(motion))[:, None] * [speed / motion.frame_rate, 0, 0]
    return Motion.rigid(motion.skeleton, motion.rotations, motion.root + drift, motion.frame_rate)


def test_legs_are_found_by_their_names():
    skeleton = smpl_skeleton()
    names = [[skeleton.names[joint] for joint in leg[:3]] for leg in find_legs(skeleton)]
    assert names == [
        [f"{side}_{n}" for n in ("hip", "knee", "ankle")] for side in ("left", "right")
    ]
    joints = [each.model_copy(update={"name": f"j{at}"}) for at, each in enumerate(figure().joints)]
    with pytest.raises(InputError, match="no leg"):
        with_feet_locked(replace(performed("walk"), skeleton=Skeleton(joints=joints)))


def test_a_gliding_figure_slides_at_its_speed_until_it_is_locked():
    standing = performed("wave")
    gliding = drifting(standing, 0.3)
    assert (foot_slide(standing), foot_slide(gliding)) == pytest.approx((0, 0.3), abs=1e-6)
    locked = with_feet_locked(gliding)
    np.testing.assert_allclose(locked.positions(), standing.positions(), atol=1e-3)


def test_feet_that_slide_apart_are_held_by_bending_the_legs():
    motion = performed("wave")[:30]
    angles = np.zeros((30, 15, 3))
    for side, sign in (("Left", 1), ("Right", -1)):
        hip, knee = (motion.skeleton.names.index(f"{side}{name}") for name in ("Hip", "Knee"))
        angles[:, hip, 0], angles[:, knee, 0] = -0.5, 1.0
        angles[:, hip, 2] = sign * np.linspace(0, 0.1, 30)
    motion = replace(motion, rotations=from_axis_angles(angles))
    locked = with_feet_locked(motion)
    assert foot_slide(motion) > 0.05
    assert foot_slide(locked) < 1e-4
    np.testing.assert_allclose(locked.positions()[:, :6], motion.positions()[:, :6], atol=1e-3)


def test_a_real_walk_is_freed_of_an_added_drift(real_data):
    walk = read_bvh(real_data("motion") / "train/walk/02_01_0000.bvh").scaled(0.056444)
    locked = with_feet_locked(drifting(walk, 0.3))
    assert foot_slide(locked) < foot_slide(walk) < 0.5 * foot_slide(drifting(walk, 0.3))
    postures = [each.positions() - each.root[:, None] for each in (locked, walk)]
    assert np.abs(postures[0] - postures[1]).max() < 0.08


def test_joined_motions_have_no_jump():
    walk = performed("walk")
    elsewhere = performed("kick").moved(
        from_axis_angles(np.array([0, 2.5, 0])), np.array([9, 0, 4])
    )
    joined = extended(walk, [elsewhere])
    assert len(joined) == len(walk) + len(elsewhere)
    np.testing.assert_array_equal(joined.rotations[: len(walk)], walk.rotations)

    def largest(motion, order):
        return np.linalg.norm(np.diff(motion.positions(), order, axis=0), axis=-1).max()

    for order in (1, 2):  # speed and acceleration
        assert largest(joined, order) < 1.5 * max(largest(walk, order), largest(elsewhere, order))
    facing = [joined.rotations[frame, 0, :, 2] for frame in (len(walk) - 1, -1)]
    np.testing.assert_allclose(*facing, atol=1e-6)


def test_the_candidate_that_fits_is_chosen():
    walk = performed("walk")
    joined = extended(walk[:15], [performed("kick")[:20], walk[15:35], walk[:20]])
    np.testing.assert_allclose(joined.rotations[-1], walk.rotations[34], atol=1e-6)


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        (["walk:3", "kick:1.5", "walk"], [("walk", 3), ("kick", 1.5), ("walk", None)]),
        (["walk:3 sit down:1,5s, kick"], [("walk", 3), ("sit down", 1.5), ("kick", None)]),
        (["take:2", "take:2:4"], [("take:2", None), ("take:2", 4)]),
    ],
)
def test_a_sequence_as_it_is_typed(words, parts):
    assert parse_parts(words, ["walk", "kick", "sit down", "take:2"]) == parts


def test_the_command_makes_a_sequence(cli, trained_actor, tmp_path):
    line = ["motion", "generate", trained_actor, "walk:1", "kick:0.5", "wave", "--out", tmp_path]
    result = cli(*line, "--lock-feet", "--no-gif", "--count=2", "--json").json
    assert (result["action"], result["frames"]) == ("walk kick wave", 30 + 15 + 16)
    parts = [("walk", 1), ("kick", 0.5), ("wave", None)]
    (again,) = dalsegno.load(trained_actor).generate_sequence(parts, lock_feet=True)
    first, second = (np.load(each["npz"])["positions"] for each in result["motions"])
    np.testing.assert_allclose(first, again.positions(), atol=1e-5)
    assert np.abs(first - second).max() > 0.01
    travel = np.linalg.norm(first[[29, -1], 0] - first[[0, -6], 0], axis=1)
    assert travel[0] > 0.25 > 0.1 > travel[1]

    for wrong, cause in {"kick:soon": "not ACTION:SECONDS", "fly:1": "no action 'fly'"}.items():
        assert cause in cli(*line, wrong).err
