from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.motion.models.render import animate
from dalsegno.families.motion.sample_data import perform
from dalsegno.media.motion.bvh import read_bvh, write_bvh
from dalsegno.media.motion.poses import UPRIGHT, Motion
from dalsegno.media.motion.skeletons import Joint, Skeleton
from tests.families.motion.building import recipe_for_smpl


@pytest.fixture(scope="module")
def actor(trained_actor):
    return dalsegno.load(trained_actor)


def test_generate_writes_the_same_motion_as_bvh_npz_and_gif(
    trained_actor, sample_data, cli, tmp_path
):
    clip = sample_data("motion/actor") / "test" / "kick" / "kick-1.bvh"
    arguments = ["motion", "generate", trained_actor, "Kick", "--seconds", 0.7, "--out", tmp_path]
    result = cli(*arguments, "--count", 2, "--json")
    assert "trained on 0.533 seconds" in result.err
    first, second = result.json["motions"]
    motion = read_bvh(Path(first["bvh"]))
    assert (len(motion), motion.frame_rate) == (21, 30)
    assert [(each.name, each.order) for each in motion.skeleton.joints] == [
        (each.name, each.order) for each in read_bvh(clip).skeleton.joints
    ]
    with np.load(first["npz"]) as arrays:
        assert arrays["joint_names"].tolist() == motion.skeleton.names
        np.testing.assert_allclose(arrays["positions"], 0.01 * motion.positions(), atol=1e-5)
    with Image.open(first["gif"]) as gif:
        assert gif.n_frames == 21
    assert not np.allclose(read_bvh(Path(second["bvh"])).rotations, motion.rotations, atol=1e-3)

    (again,) = cli(*arguments, "--no-gif", "--json").json["motions"]
    assert again == {kind: str(tmp_path / f"kick-002.{kind}") for kind in ("bvh", "npz")}
    np.testing.assert_allclose(read_bvh(Path(again["bvh"])).rotations, motion.rotations, atol=1e-5)


def test_a_generated_walk_goes_forward_with_its_feet_on_the_floor(actor):
    for motion in actor.generate("walk", count=3):
        lowest = motion.positions(with_ends=True)[..., 1].min(axis=1)
        assert abs(np.median(lowest)) < 0.05
        assert 0.75 < motion.root[0, 1] < 1.1
        assert motion.root[-1, 2] > 0.3


def test_interpolation_leads_from_the_first_sample_to_the_second(actor):
    ends = [motion.rotations for motion in actor.generate("jump", count=2, seed=3)]
    steps = [each.rotations for each in actor.generate("jump", count=9, seed=3, interpolate=True)]
    np.testing.assert_allclose([steps[0], steps[-1]], ends, atol=1e-5)
    assert np.abs(np.diff(steps, axis=0)).max() < 0.5 * np.abs(ends[0] - ends[1]).max()


def test_the_seed_matters_unless_the_spread_is_zero(actor):
    def sample(seed, spread):
        return actor.generate("jump", seed=seed, spread=spread)[0].rotations

    assert not np.allclose(sample(0, 1), sample(1, 1), atol=1e-3)
    np.testing.assert_array_equal(sample(0, 0), sample(1, 0))


def test_a_model_trained_in_camera_axes_gives_upright_motion():
    model = recipe_for_smpl("model.pose.global_rotation=false").model.eval()
    np.testing.assert_allclose(model.generate("action 3")[0].rotations[0, 0], np.eye(3), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["moonwalk"], "Choose from: jump, kick, walk, wave."),
        (["walk", "--seconds", 0], "cannot last"),
        (["walk", "--seconds", "nan"], "cannot last"),
        (["walk", "--seconds", 1e6], "to 166 seconds"),
        (["walk", "--count", 0], "at least one"),
        (["walk", "--interpolate"], "two to interpolate"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(
    arguments, message, trained_actor, cli, tmp_path
):
    result = cli("motion", "generate", trained_actor, *arguments, "--out", tmp_path / "out")
    assert (result.status, message in result.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_fully_connected_model_has_one_duration():
    with pytest.raises(InputError, match=r"only 0\.533 seconds"):
        recipe_for_smpl("model.decoder=fc").model.generate("action 0", 2)


def test_an_actions_name_cannot_leave_the_folder(actor, tmp_path):
    (files,) = actor.save(actor.generate("walk"), tmp_path, "../up: high", gif=False)
    assert files["bvh"] == tmp_path / "up-high-000.bvh"


def test_render_keeps_real_time_at_a_rate_that_gifs_can_play(cli, tmp_path):
    write_bvh(tmp_path / "a.bvh", perform("walk", np.random.default_rng(0), 120)[:120])
    out = tmp_path / "new" / "a.gif"
    result = cli(
        "motion", "render", tmp_path / "a.bvh", "--out", out, "--start", 0.5, "--pixels", 64
    )
    assert result.status == 0
    with Image.open(out) as gif:
        durations = [gif.seek(frame) or gif.info["duration"] for frame in range(gif.n_frames)]
        assert (gif.size, len(durations), sum(durations)) == ((64, 64), 15, 500)


def test_render_stands_a_z_up_file_upright(cli, tmp_path):
    walk = perform("walk", np.random.default_rng(0))[:2]
    write_bvh(tmp_path / "z.bvh", walk.moved(UPRIGHT["z"].T).scaled(0.01))
    cli("motion", "render", tmp_path / "z.bvh", "--out", tmp_path / "z.gif", "--up-axis", "z")
    with Image.open(tmp_path / "z.gif") as gif:
        pixels = np.asarray(gif.convert("RGB")).astype(int)
    assert np.abs(pixels - animate(walk, "").frames[0]).mean() < 0.5
    rows, columns = np.nonzero(pixels.min(axis=-1) < 100)
    assert np.ptp(rows) > 200 > np.ptp(columns)


def test_a_single_point_can_be_drawn():
    skeleton = Skeleton(joints=[Joint(name="ball", parent=-1, offset=(0, 0, 0))])
    root = np.array([[0, 0, 0], [1e8, 5, 1e8]])
    motion = Motion.rigid(skeleton, np.tile(np.eye(3), (2, 1, 1, 1)), root, 30)
    assert len(animate(motion, "ball", 32).frames) == 2


def test_render_never_replaces_its_input(cli, tmp_path):
    write_bvh(tmp_path / "a.bvh", perform("walk", np.random.default_rng(0))[:2])
    assert cli("motion", "render", tmp_path / "a.bvh", "--out", tmp_path / "a.bvh").status == 2
    assert len(read_bvh(tmp_path / "a.bvh")) == 2
