"""What the shared data layer brings to motion, and clips that are not what they seem."""

import shutil

import numpy as np
import pytest
import torch

from dalsegno.errors import InputError
from dalsegno.media.motion.bvh import read_bvh
from dalsegno.media.motion.poses import UPRIGHT, from_axis_angles
from dalsegno.stores import DataUnavailable
from tests.families.motion.building import recipe_for_data
from tests.families.motion.test_data import WALK, names, whole_clip, write_clips

CLIP = WALK.resampled(30)
Z_UP = CLIP.moved(UPRIGHT["z"].T)


def assert_same_clip(source, index, other):
    torch.testing.assert_close(whole_clip(source, index), other, atol=1e-4, rtol=0)


def write_amass(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    motion = {"poses": np.zeros((9, 156)), "trans": np.zeros((9, 3)), "mocap_framerate": 30}
    np.savez(path, **(arrays or motion))


@pytest.mark.parametrize("listed", [None, "clips.csv", "lists"])
def test_development_and_eval_clips_are_not_trained_on(tmp_path, listed):
    paths = {
        "train": "train/walk/a.bvh",
        "val": "development/walk/b.bvh",
        "test": "eval/walk/c.bvh",
    }
    if listed == "lists":
        paths = {split: path.partition("/")[2] for split, path in paths.items()}
        for split, path in paths.items():
            (tmp_path / f"{split}.txt").write_text(path)
    write_clips(tmp_path, dict.fromkeys(paths.values(), CLIP[:9]))
    if listed == "clips.csv":
        rows = "".join(f"{path},walk\n" for path in paths.values())
        (tmp_path / listed).write_text(f"path,action\n{rows}")
    recipe = recipe_for_data(tmp_path / listed if listed == "clips.csv" else tmp_path)
    found = [names(recipe.data(split)) for split in paths]
    assert found == [["walk/a.bvh"], ["walk/b.bvh"], ["walk/c.bvh"]]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "table",
    [
        "start,end\ntake.bvh,walk,0,0.2\ntake.bvh,turn,0.5,0.9",
        "start_frame,end_frame\ntake.bvh,walk,0,6\ntake.bvh,turn,15,27",
    ],
)
def test_start_and_end_columns_cut_a_take(tmp_path, table, lazy):
    write_clips(tmp_path, {"take.bvh": CLIP})
    (tmp_path / "clips.csv").write_text(f"path,action,{table}")
    source = recipe_for_data(tmp_path / "clips.csv", f"data.lazy={lazy}", "data.holdout=0").data(
        "train"
    )
    assert [source.frame_count(index) for index in range(2)] == [6, 12]
    take = read_bvh(tmp_path / "take.bvh")
    np.testing.assert_allclose(whole_clip(source, 1).rotations, take.rotations[15:27], atol=1e-4)


def test_a_performers_clips_are_held_out_together(tmp_path):
    write_clips(tmp_path, {f"{number}.bvh": CLIP[:4] for number in range(18)})
    rows = "".join(f"{number}.bvh,walk,actor {number % 6}\n" for number in range(18))
    (tmp_path / "clips.csv").write_text(f"path,action,speaker\n{rows}")
    recipe = recipe_for_data(tmp_path / "clips.csv", "data.holdout=0.4")
    train, val = ({item.speaker for item in recipe.data(each).corpus} for each in ("train", "val"))
    assert val
    assert train.isdisjoint(val)


def test_a_mix_of_a_folder_and_a_url(tmp_path):
    write_clips(tmp_path / "here", {"walk/a.bvh": CLIP})
    write_clips(tmp_path / "there", {"march/b.bvh": CLIP})
    mix = f"[{{path: {tmp_path}/here, weight: 3}}, {{path: 'file://{tmp_path}/there'}}]"
    recipe = recipe_for_data(None, f"data.mix={mix}")
    source = recipe.data("train")
    assert recipe.model.actions == ["march", "walk"]
    assert_same_clip(source, 1, whole_clip(source, 0))
    (batch,) = source.plan(0, 8, np.random.default_rng(0))
    assert np.bincount(source.labels[list(batch)]).tolist() == [2, 6]


def test_a_clip_that_changes_stops_the_run_even_from_memory(tmp_path):
    write_clips(tmp_path, {"walk/a.bvh": CLIP})
    source, rng = recipe_for_data(tmp_path).data("train"), np.random.default_rng(0)
    source.example(0, rng)
    write_clips(tmp_path, {"walk/a.bvh": CLIP[:20]})
    with pytest.raises(DataUnavailable, match=r"a\.bvh"):
        source.example(0, rng)


def test_actions_that_differ_only_in_spelling_are_named(tmp_path, caplog):
    write_clips(tmp_path, {"Sit_down/a.bvh": CLIP[:4], "sit down/b.bvh": CLIP[:4]})
    recipe_for_data(tmp_path)
    assert "'Sit_down' and 'sit down' are different actions" in caplog.text


def test_the_frames_say_which_way_is_up(tmp_path):
    write_clips(tmp_path, {"walk/a.bvh": Z_UP, "walk/b.bvh": Z_UP, "walk/c.bvh": CLIP})
    recipe = recipe_for_data(tmp_path, "data.holdout=0")
    assert recipe.model.config.body.up_axis == "z"
    source = recipe.data("train")
    assert_same_clip(source, 2, whole_clip(source, 0))
    with pytest.raises(InputError, match=r"c\.bvh: it stands along Y, and the data's up axis is Z"):
        recipe_for_data(tmp_path, "data.other_up_axis=refuse")


@pytest.mark.parametrize(
    ("axis", "turn"),
    [("z", (1, 0, 0)), ("-z", (-1, 0, 0)), ("x", (0, 0, -1)), ("-x", (0, 0, 1)), ("-y", (2, 0, 0))],
)
def test_a_clip_that_stands_along_any_other_axis_is_turned(tmp_path, caplog, axis, turn):
    away = CLIP.moved(np.eye(3), np.array([300, 0, 300]))  # so that only one floor fits
    odd = away.moved(from_axis_angles(np.radians(90) * np.array(turn)))
    write_clips(tmp_path, {"walk/a.bvh": CLIP, "walk/b.bvh": CLIP, "walk/c.bvh": odd})
    source = recipe_for_data(tmp_path, "data.holdout=0").data("train")
    assert_same_clip(source, 2, whole_clip(source, 0))
    assert f"c.bvh: it stands along {axis.upper()}," in caplog.text


@pytest.mark.parametrize(("feet_at", "is_doubtful"), [(-90, False), (0, True)])
def test_a_figure_that_lies_on_the_floor_is_not_stood_up(tmp_path, caplog, feet_at, is_doubtful):
    still = Z_UP[:1]
    lowest = still.positions(with_ends=True)[..., 1].min()
    lying = still.moved(np.eye(3), np.array([0, -lowest, feet_at]))
    write_clips(tmp_path, {"lie/a.bvh": lying, "walk/a.bvh": CLIP, "walk/b.bvh": CLIP})
    source = recipe_for_data(tmp_path, "data.holdout=0", "data.other_up_axis=refuse").data("train")
    np.testing.assert_allclose(
        whole_clip(source, 0).rotations[0, 0], lying.rotations[0, 0], atol=1e-4
    )
    assert ("set data.up_axis=z" in caplog.text) == is_doubtful


def test_body_shapes_are_passed_over_whatever_their_name(tmp_path):
    write_amass(tmp_path / "walk/01_stageii.npz")
    for name in ("female_stageii", "neutral_stagei", "subject_7"):
        write_amass(tmp_path / f"walk/{name}.npz", betas=np.zeros(16))
    source = recipe_for_data(tmp_path).data("train")
    assert (len(source), source.passed_over) == (1, {"body shapes without motion": 3})


@pytest.mark.parametrize("data", [".", "amass", "amass/CMU"])
def test_amass_as_it_is_downloaded_has_no_actions(tmp_path, data):
    for subject in ("01", "02"):
        write_amass(tmp_path / f"amass/CMU/{subject}/{subject}_01_poses.npz")
    with pytest.raises(InputError, match="has no action labels"):
        recipe_for_data(tmp_path / data)
    for action in ("walk", "run"):
        shutil.copytree(tmp_path / "amass", tmp_path / "sorted" / action)
    assert recipe_for_data(tmp_path / "sorted").model.actions == ["run", "walk"]


def test_a_changed_speed_plays_the_same_motion(tmp_path):
    write_clips(tmp_path, {"train/walk/a.bvh": CLIP, "val/walk/b.bvh": CLIP})
    recipe = recipe_for_data(tmp_path, "data.speed_change=0.25")
    usual = np.linalg.norm(np.diff(CLIP.root[:, ::2], axis=0), axis=1).mean() / 100

    def speeds(split):
        source, rng = recipe.data(split), np.random.default_rng(0)
        paths = [source.example(0, rng).poses.root[:, ::2] for _ in range(50)]
        return [float(path.diff(dim=0).norm(dim=1).mean()) / usual for path in paths]

    assert 0.74 < min(speeds("train")) < 0.8 < 1.2 < max(speeds("train")) < 1.26
    assert speeds("val") == pytest.approx([1] * 50, abs=1e-3)
