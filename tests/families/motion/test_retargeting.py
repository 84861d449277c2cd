import itertools
import os

import numpy as np
import pytest

from dalsegno.errors import InputError
from dalsegno.families.motion.models.retargeting import Retargeter
from dalsegno.families.motion.sample_data import figure, perform
from dalsegno.media.motion.bvh import read_bvh, write_bvh
from dalsegno.media.motion.gltf import MAX_BYTES, read_character
from dalsegno.media.motion.humanoids import ARM, LEG, SIDES, find_roles
from dalsegno.media.motion.poses import UPRIGHT
from dalsegno.media.motion.skeletons import Skeleton
from tests.families.motion.characters import NAMES, play, write_character

LIMBS = {"Shoulder Elbow Wrist": "shoulder elbow wrist", "Hip Knee Ankle": "hip knee ankle"}


def degrees_apart(points, joints, other_points, other_joints):
    one, other = np.diff(points[:, joints], axis=1), np.diff(other_points[:, other_joints], axis=1)
    across = np.linalg.norm(np.cross(one, other), axis=-1)
    return np.degrees(np.arctan2(across, (one * other).sum(-1))).max()


def nameless(skeleton):
    joints = [each.model_copy(update={"name": "bone"}) for each in skeleton.joints]
    return Skeleton(joints=tuple(joints))


@pytest.mark.parametrize(("names", "yaw"), [("smpl", 0), ("mixamo", 1), ("nameless", np.pi)])
def test_limbs_point_as_the_clips_do_and_feet_keep_to_the_floor(names, yaw, tmp_path):
    character = write_character(tmp_path / "a.glb", names, yaw=yaw)
    for action in ("kick", "wave", "jump"):
        clip = perform(action, np.random.default_rng(0))
        points = Retargeter(clip.skeleton, character).retarget(clip).positions()
        own = read_character(character).nodes
        for side, limb in itertools.product(SIDES, LIMBS):
            joints = [own.index(NAMES["smpl"].index(f"{side}_{at}")) for at in LIMBS[limb].split()]
            like = [clip.skeleton.names.index(side.title() + part) for part in limb.split()]
            assert degrees_apart(points, joints, clip.positions(), like) < 0.01
        lowest = points[..., 1].min(axis=1)
        assert lowest.min() == pytest.approx(0.018, abs=0.005)  # where its toes rest
        assert (lowest.max() > 0.1) == (action == "jump")


def test_a_file_overrides_the_match_and_names_its_mistakes(tmp_path):
    character, joints = write_character(tmp_path / "a.glb"), tmp_path / "joints.yaml"
    joints.write_text("head: null\nmixamorig:LeftHandMiddle1: LeftWrist\n")
    report = Retargeter(figure(), character, joints).report()
    assert report["matched"]["mixamorig:LeftHandMiddle1"] == "LeftWrist"
    assert {"mixamorig:Head", "mixamorig:LeftHand"} <= set(report["unmatched_in_character"])
    joints.write_text("Head: Head\nNeck: Nek\n")
    with pytest.raises(InputError, match="line 2: the clip has no joint Nek"):
        Retargeter(figure(), character, joints)


def test_a_file_makes_up_for_limbs_that_cannot_be_told(tmp_path):
    def without_a_finger(gltf):
        gltf.skins[0].joints.pop()

    character = write_character(tmp_path / "a.glb", "nameless", edit=without_a_finger)
    with pytest.raises(InputError, match="not a humanoid: no joint was found"):
        Retargeter(figure(), character)
    parts = itertools.product(SIDES, " ".join(LIMBS).split())
    lines = [f"Bone.{NAMES['smpl'].index(f'{a}_{b.lower()}'):03d}: {a}{b}" for a, b in parts]
    (tmp_path / "joints.yaml").write_text("\n".join(lines))
    report = Retargeter(figure(), character, tmp_path / "joints.yaml").report()
    assert report["unmatched_in_clip"] == []


def on_all_fours(gltf):
    spine, legs = (np.array(gltf.nodes[at].matrix[12:15]) for at in (3, 1))
    gltf.nodes[3].matrix[12:15] = (20 * np.cross(spine, legs)).tolist()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda gltf: setattr(gltf.nodes[25], "skin", None), "not rigged"),
        (lambda gltf: setattr(gltf.skins[0], "joints", [0, 3, 6]), "not a humanoid"),
        (on_all_fours, "does not rest upright"),
        (lambda gltf: gltf.skins[0].joints.append(99), "damaged: its skin names"),
        (lambda gltf: gltf.nodes[9].children.append(0), "damaged: its nodes do not form a tree"),
        (lambda gltf: setattr(gltf.accessors[0], "count", 25), "damaged: an accessor"),
        (lambda gltf: setattr(gltf.nodes[4], "matrix", [1, 2]), "damaged"),
        (
            lambda gltf: setattr(gltf.nodes[4], "matrix", np.diag([1, 2, 1, 1]).ravel().tolist()),
            "unevenly",
        ),
    ],
)
def test_what_is_no_rigged_humanoid_is_refused(edit, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Retargeter(figure(), write_character(tmp_path / "a.glb", edit=edit))


@pytest.mark.parametrize(
    ("size", "cause"), [(0, "not a binary glTF"), (999, "damaged"), (MAX_BYTES + 1, "256 MiB")]
)
def test_a_file_that_is_cut_short_or_too_large_is_refused(size, cause, tmp_path):
    os.truncate(write_character(tmp_path / "a.glb"), size)
    with pytest.raises(InputError, match=cause):
        read_character(tmp_path / "a.glb")


def test_the_command_stands_a_clip_up_and_shows_what_is_unmatched(cli, tmp_path):
    character, clip = write_character(tmp_path / "a.glb"), perform("walk", np.random.default_rng(0))
    write_bvh(tmp_path / "z.bvh", clip.moved(UPRIGHT["z"].T))
    out = tmp_path / "z.glb"
    result = cli("motion", "retarget", tmp_path / "z.bvh", "--character", character, "--out", out)
    assert "Unmatched in the character:" in result.out and "LeftToeBase" in result.out
    retargeter = Retargeter(clip.skeleton, character)
    (played,) = play([out])
    assert played["errors"] == []
    places = np.array(played["places"])[:, retargeter.character.nodes]
    np.testing.assert_allclose(places, retargeter.retarget(clip).positions(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["male", "zombie"])
def test_real_clips_on_real_characters_play_in_three_js(name, real_data, tmp_path):
    character, expected = real_data("characters") / f"{name}.glb", {}
    for folder in sorted((real_data("motion") / "test").iterdir()):
        clip = read_bvh(min(folder.iterdir()))
        retargeter = Retargeter(clip.rigid_skeleton(), character)
        (out := tmp_path / f"{folder.name}.glb").write_bytes(retargeter.glb(clip, folder.name))
        expected[out] = clip.positions(), retargeter.retarget(clip).positions()
    source, target = retargeter.source, retargeter.target
    for body in (source, target):
        assert find_roles(nameless(body.skeleton)) == body.roles
    for (points, ours), played in zip(expected.values(), play(expected), strict=True):
        assert played["errors"] == []
        places = np.array(played["places"])[:, retargeter.character.nodes]
        np.testing.assert_allclose(places, ours, atol=1e-4)
        assert abs(min(played["lowest"])) < 0.04
        for limb in itertools.product(SIDES, (ARM, LEG)):
            assert degrees_apart(places, target.limb(*limb), points, source.limb(*limb)) < 0.1
