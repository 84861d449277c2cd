import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import MotionDataConfig
from dalsegno.families.motion.data.windows import draw_frames
from dalsegno.families.motion.sample_data import ACTIONS, figure, perform
from dalsegno.media.motion.bvh import write_bvh
from dalsegno.media.motion.poses import Motion
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.motion.smpl import smpl_skeleton
from tests.families.motion.building import recipe_for_data

WALK = perform("walk", np.random.default_rng(0), frame_rate=120)[:121]


def draws(available, **keys):
    data, rng = MotionDataConfig(**keys), np.random.default_rng(0)
    return [tuple(draw_frames(available, data, rng).tolist()) for _ in range(200)]


def write_clips(folder, clips):
    """Blank lines at their ends keep equal clips from being copies of one file."""
    for number, (name, motion) in enumerate(clips.items()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_bvh(folder / name, motion)
        (folder / name).write_bytes((folder / name).read_bytes() + b"\n" * number)
    return folder


def whole_clip(source, index):
    return source.window(index, np.arange(source.frame_count(index))).poses


def names(source):
    return [item.name for item in source.corpus]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, {(0, 1, 2), (1, 2, 3), (2, 3, 4)}),  # the last start too
        ({"stride": 2}, {(0, 2, 4)}),
        ({"stride": 9}, {(0, 2, 4)}),
        ({"stride": None}, {(0, 2, 4)}),
        ({"sampling": "random_stride"}, {(0, 1, 2), (1, 2, 3), (2, 3, 4), (0, 2, 4)}),
        ({"frames": 7}, {(0, 1, 2, 3, 4)}),
        ({"frames": 7, "short_clips": "repeat"}, {(0, 1, 2, 3, 4, 4, 4)}),
        ({"length": "whole"}, {(0, 1, 2, 3, 4)}),
        ({"length": "whole", "max_frames": 4}, {(0, 1, 2, 3), (1, 2, 3, 4)}),
    ],
)
def test_the_windows_of_a_five_frame_clip(keys, expected):
    assert set(draws(5, **{"frames": 3, **keys})) == expected


def test_random_frames_are_distinct_and_sorted():
    windows = set(draws(5, frames=3, sampling="random_frames"))
    assert len(windows) == 10
    assert all(first < second < third for first, second, third in windows)


@pytest.mark.parametrize(("available", "lengths"), [(20, {4, 5, 6}), (5, {4, 5}), (3, {3})])
def test_random_lengths_stay_within_the_range_and_the_clip(available, lengths):
    windows = draws(available, length="random", min_frames=4, max_frames=6)
    assert set(map(len, windows)) == lengths


def test_duration_batches_mix_lengths_and_every_window_starts_at_the_origin(sample_data):
    recipe = recipe_for_data(sample_data("motion/actor"), preset="motion/actor-durations")
    source, rng = recipe.data("train"), np.random.default_rng(0)
    batch = source.collate([source.example(index, rng) for index in range(len(source))], rng)
    assert len(batch.valid.sum(1).unique()) > 5
    assert not batch.features[~batch.valid].any()
    path = batch.features[..., -6:]
    assert not path[:, 0].any()
    assert not path[..., 3:].any()
    walked = path[batch.actions == ACTIONS.index("walk"), 10, :3].norm(dim=-1)
    assert ((walked > 0.25) & (walked < 0.8)).all()  # metres in a third of a second


def test_frame_rates_units_and_an_added_t_pose_all_give_the_same_clip(tmp_path):
    with_t_pose = replace(
        WALK,
        rotations=np.concatenate([np.tile(np.eye(3), (1, 15, 1, 1)), WALK.rotations]),
        translations=np.concatenate([0 * WALK.translations[:1], WALK.translations]),
    )
    clips = [WALK, WALK.resampled(30), WALK.resampled(60).scaled(0.01), with_t_pose]
    write_clips(tmp_path, {f"walk/{number}.BVH": clip for number, clip in enumerate(clips)})
    source = recipe_for_data(tmp_path, "data.holdout=0").data("train")
    assert [source.frame_count(index) for index in range(4)] == [31] * 4
    for index in range(1, 4):
        torch.testing.assert_close(
            whole_clip(source, index), whole_clip(source, 0), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("unit", [1, 0.056444, 0.0254, 0.01, 0.001])
def test_the_unit_defaults_to_the_one_that_makes_a_person(unit, tmp_path):
    write_clips(tmp_path, {"walk/a.bvh": WALK[:9].scaled(0.01 / unit)})
    body = recipe_for_data(tmp_path).model.config.body
    assert body.unit_metres == unit
    stated = recipe_for_data(tmp_path, f"data.unit_metres={2 * unit}").model.config.body
    assert stated.skeleton.span == pytest.approx(2 * body.skeleton.span)


def test_clips_with_another_skeleton_are_named_even_if_they_come_first(tmp_path):
    joints = list(figure().joints)
    joints[2] = joints[2].model_copy(update={"name": "Periscope"})
    odd = replace(WALK[:9], skeleton=Skeleton(joints=joints))
    write_clips(tmp_path, {"crawl/odd.bvh": odd, "walk/a.bvh": WALK[:9], "walk/b.bvh": WALK[:9]})
    (tmp_path / "walk" / "cut.bvh").write_text("HIERARCHY\nROOT")
    with pytest.raises(InputError, match=r"odd\.bvh: .* no joint Head\n.*cut\.bvh, line 2"):
        recipe_for_data(tmp_path, "data.holdout=0").data("train")
    recipe = recipe_for_data(tmp_path, "data.holdout=0", "data.skip_bad=true")
    assert recipe.model.actions == ["walk"]
    assert names(recipe.data("train")) == ["walk/a.bvh", "walk/b.bvh"]


def test_a_named_skeleton_is_used_and_is_no_clip(tmp_path):
    write_clips(tmp_path, {"rig.bvh": WALK[:1].scaled(1.1), "walk/a.bvh": WALK[:9]})
    with pytest.raises(InputError, match="in no action's folder"):
        recipe_for_data(tmp_path).data("train")
    recipe = recipe_for_data(tmp_path, f"data.skeleton={tmp_path / 'rig.bvh'}")
    assert recipe.model.config.body.skeleton.span == pytest.approx(0.011 * WALK.skeleton.span)
    assert names(recipe.data("train")) == ["walk/a.bvh"]


def test_holding_out_never_takes_an_actions_last_clip(tmp_path):
    write_clips(tmp_path, {f"{action}/a.bvh": WALK[:9] for action in "abcdef"})
    recipe = recipe_for_data(tmp_path, "data.holdout=0.5")
    assert (len(recipe.data("train")), recipe.data("val")) == (6, None)


def test_the_splits_share_no_clip_and_all_has_the_right_actions(sample_data):
    recipe = recipe_for_data(sample_data("motion/actor"))
    parts = [recipe.data(split) for split in ("train", "val", "test")]
    everything = recipe.data("all")
    digests = sorted(clip.digest for part in parts for clip in part.corpus)
    assert digests == sorted(clip.digest for clip in everything.corpus)
    assert everything.describe()["actions"] == dict.fromkeys(ACTIONS, 13)


def test_the_memory_limit_and_the_datas_place_change_nothing(sample_data, tmp_path):
    kept = recipe_for_data(sample_data("motion/actor")).data("test")
    moved = shutil.copytree(sample_data("motion/actor"), tmp_path / "moved")
    unkept = recipe_for_data(moved, "data.cache_gigabytes=0").data("test")
    assert kept.fingerprint() == unkept.fingerprint()
    for _ in range(2):
        torch.testing.assert_close(whole_clip(kept, 3), whole_clip(unkept, 3), atol=0, rtol=0)


@pytest.mark.parametrize(
    "table",
    [
        "Path;Action;Split\na.bvh;007;train\nb.bvh;NA;\ntest\\c.bvh;007;Test\n",
        "file,label\na.bvh,007\nb.bvh,NA\ntest/c.bvh,007\n",
    ],
)
def test_a_table_gives_actions_as_text_and_keeps_test_clips_out(table, tmp_path):
    write_clips(tmp_path, dict.fromkeys(["a.bvh", "b.bvh", "test/c.bvh"], WALK[:9]))
    (tmp_path / "clips.csv").write_text(table)
    recipe = recipe_for_data(tmp_path / "clips.csv")
    assert recipe.model.actions == ["007", "NA"]
    assert names(recipe.data("train")) == ["007/a.bvh", "NA/b.bvh"]
    assert names(recipe.data("test")) == ["007/c.bvh"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("path\na.bvh\n", "no column gives one"),
        ("path,action\na.bvh,\na.bvh,walk\n", "line 2: the action is empty"),
        ("path,action,split\na.bvh,walk,later\n", "line 2: the split is 'later'"),
        ("path,action\nb.bvh,walk\n", "line 2: there is no file"),
        ("path,action\n", "holds no motion clips"),
    ],
)
def test_a_faulty_table_is_refused(table, cause, tmp_path):
    write_clips(tmp_path, {"a.bvh": WALK[:9]})
    (tmp_path / "clips.csv").write_text(table)
    with pytest.raises(InputError, match=cause):
        recipe_for_data(tmp_path / "clips.csv")


def test_amass_clips_use_the_users_smpl_skeleton_and_stay_in_metres(tmp_path):
    (tmp_path / "data" / "walk").mkdir(parents=True)
    trans = np.arange(13)[:, None] * [0.01, 0, 0]
    clip = {"poses": np.zeros((13, 156)), "trans": trans, "mocap_framerate": 120}
    np.savez(tmp_path / "data" / "walk" / "a_poses.npz", **clip)
    np.savez(tmp_path / "data" / "walk" / "shape.npz", betas=np.zeros(16))
    np.savez(tmp_path / "smpl.npz", J=1.2 * smpl_skeleton().rest_positions)
    recipe = recipe_for_data(tmp_path / "data", f"data.skeleton={tmp_path / 'smpl.npz'}")
    body = recipe.model.config.body
    assert body.up_axis == "z"
    assert body.skeleton.span == pytest.approx(1.2 * smpl_skeleton().span)
    root = whole_clip(recipe.data("train"), 0).root
    np.testing.assert_allclose(root[:, 0], [0, 0.04, 0.08, 0.12], atol=1e-6)


def test_humanact12_has_its_action_names_and_camera_axes(tmp_path):
    rng = np.random.default_rng(0)
    poses, joints = rng.normal(size=(3, 9, 72)), rng.normal(size=(3, 9, 24, 3))
    content = {"poses": list(poses), "joints3D": list(joints), "y": [1, np.int64(8), 12]}
    (tmp_path / "humanact12poses.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match="y of clip 2"):
        recipe_for_data(tmp_path).data("train")
    recipe = recipe_for_data(tmp_path, "data.skip_bad=true")
    assert recipe.model.actions == ["turn steering wheel", "walk"]
    assert (recipe.model.config.body.up_axis, recipe.model.codec.width) == ("-y", 150)
    rotations, root, _ = whole_clip(recipe.data("train"), 1)
    np.testing.assert_allclose(root, joints[1, :, 0] - joints[1, 0, 0], atol=1e-6)
    expected = Rotation.from_rotvec(poses[1, :, 69:]).as_matrix()
    np.testing.assert_allclose(rotations[:, 23], expected, atol=1e-6)


def test_uestc_is_split_by_subject_turned_to_the_front_and_capped(tmp_path):
    clips = ["a0_d2_p001_c1", "a1_d2_p002_c2", "a0_d8_p001_c2", "a1_d8_p003_c1"]
    cameras = np.tile([1.0, 1, 0, 0], (9, 1))
    cameras[1] = [0.5, 0.5, 0.1, 0.2]
    content = {
        "pose": np.zeros((4, 9, 72)),
        "joints3d": np.zeros((4, 9, 49, 3)),
        "orig_cam": [cameras] * 4,
    }
    (tmp_path / "vibe_cache_refined.pkl").write_bytes(pickle.dumps(content))
    (tmp_path / "info").mkdir()
    (tmp_path / "info" / "names.txt").write_text("".join(f"{each}_color.avi\n" for each in clips))
    (tmp_path / "info" / "num_frames_min.txt").write_text("5\n20\n9\n9\n")
    (tmp_path / "info" / "action_classes.txt").write_text("squat\nhigh knees\n")
    recipe = recipe_for_data(tmp_path)
    training = recipe.data("train")
    assert [(clip.label("action"), clip.frames) for clip in training.corpus] == [
        ("squat", 5),
        ("high knees", 9),
    ]
    assert names(recipe.data("test")) == ["a1_d8_p003_c1_color.avi"]
    step = np.array([0.1, 0.2, 500 / 270])
    np.testing.assert_allclose(whole_clip(training, 0).root[1], step, atol=1e-6)
    side_view, turn = whole_clip(training, 1), Rotation.from_euler("y", -90, degrees=True)
    np.testing.assert_allclose(side_view.root[1], turn.apply(step), atol=1e-6)
    np.testing.assert_allclose(side_view.rotations[0, 0], turn.as_matrix(), atol=1e-6)
    assert len(recipe_for_data(tmp_path, "data.drop_below_frames=6").data("train")) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"poses": Motion}, "could run code"),
        ([1, 2], "neither HumanAct12 nor UESTC"),
        ({"poses": [], "joints3D": [], "y": [1]}, "differ in length"),
        ({"poses": [np.zeros((2, 5))], "joints3D": [None], "y": [1]}, "poses of clip 0"),
    ],
)
def test_a_faulty_pickle_is_refused(content, cause, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match=cause):
        recipe_for_data(tmp_path / "a.pkl")


@pytest.mark.slow
def test_the_cmu_clips_all_fit_one_skeleton(real_data):
    recipe = recipe_for_data(real_data("motion") / "clips.csv")
    assert recipe.model.config.body.unit_metres == 0.056444
    assert len(recipe.data("train")) + len(recipe.data("val")) == 143
    assert len(recipe.data("test")) == 44
