from pathlib import Path

import numpy as np
import pytest

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.motion.models.feet import foot_slide
from dalsegno.families.motion.models.routes import Route, parse_path
from dalsegno.families.motion.models.sequences import concatenated
from dalsegno.families.motion.sample_data import perform
from dalsegno.media.motion.bvh import read_bvh, write_bvh
from dalsegno.media.motion.gltf import read_character
from tests.families.motion.characters import play, write_character


@pytest.fixture(scope="module")
def actor(trained_actor):
    return dalsegno.load(trained_actor)


def largest(points, order):
    return np.linalg.norm(np.diff(points, order, axis=0), axis=-1).max()


@pytest.mark.parametrize(("seconds", "in_place"), [(None, False), (1.5, True)])
def test_a_loop_has_no_seam_in_pose_or_speed(actor, seconds, in_place):
    (cycle,) = actor.generate_loop("walk", seconds, in_place=in_place, lock_feet=in_place)
    points = cycle.positions()
    assert len(cycle) == (45 if seconds else 16)
    travel = points[-1, 0] - points[0, 0]
    np.testing.assert_allclose(points[-1] - travel, points[0], atol=1e-6)
    np.testing.assert_allclose(travel[:2], 0, atol=1e-6)
    assert abs(travel[2]) < 1e-6 if in_place else travel[2] > 0.3
    seam = np.stack([points[-2] - travel, points[0], points[1]])
    assert largest(seam, 2) < 1.2 * largest(points, 2)


@pytest.mark.slow
def test_a_path_is_followed_and_faced(actor):
    (walk,) = actor.generate_along("walk", [(1, 1), (1, 2.5), (-0.5, 2.5)], 2.5)
    x, _, z = walk.root.T
    assert len(walk) == 75
    assert np.minimum(abs(x - 1), abs(z - 2.5)).max() < 0.2
    np.testing.assert_allclose(walk.root[[0, -1], ::2], [(1, 1), (-0.5, 2.5)], atol=1e-6)
    assert walk.rotations[0, 0, 2, 2] > 0.8 and walk.rotations[-1, 0, 0, 2] < -0.8
    assert foot_slide(walk) < foot_slide(actor.generate("walk")[0]) / 2


@pytest.mark.slow
def test_it_is_the_character_that_keeps_to_the_path(trained_actor, cli, tmp_path):
    character = write_character(tmp_path / "short.glb")
    line = ["walk", "--path", "0,0 1,0", "--character", character, "--out", tmp_path, "--no-gif"]
    (files,) = cli("motion", "generate", trained_actor, *line, "--json").json["motions"]
    (played,) = play([files["glb"]])
    hips = played["places"][-1][read_character(character).nodes[0]]
    np.testing.assert_allclose(hips[::2], [1, 0], atol=0.03)


@pytest.mark.parametrize("text", ["0,0", "0,0 0,0", "0,0 1,5,2", "0,0 nan,1", "0,0 9e9,0", "left"])
def test_what_is_no_path_is_refused(text):
    with pytest.raises(InputError, match="path"):
        Route(parse_path(text))


def test_a_path_as_it_is_typed():
    assert parse_path("(0, 0); (-1.5, 4)") == parse_path("0,0 -1.5,4") == [(0, 0), (-1.5, 4)]


def test_only_an_action_that_travels_takes_a_path(actor):
    with pytest.raises(InputError, match="stays in one place"):
        actor.generate_along("wave", [(0, 0), (0, 3)])


def test_a_long_walk_keeps_its_course(actor):
    for walk in actor.generate_sequence([("walk", 10)], count=3):
        assert abs(walk.root[-1, 0]) < 0.05 * walk.root[-1, 2]


@pytest.mark.parametrize("metres_off", [0, 9])
def test_an_inbetween_joins_two_files_in_their_own_terms(trained_actor, cli, tmp_path, metres_off):
    write_bvh(tmp_path / "take.bvh", perform("walk", np.random.default_rng(5)))
    take = read_bvh(tmp_path / "take.bvh")
    write_bvh(tmp_path / "a.bvh", take[:10])
    write_bvh(tmp_path / "b.bvh", take[18:].moved(np.eye(3), np.array([100 * metres_off, 0, 0])))
    line = [tmp_path / "a.bvh", tmp_path / "b.bvh", "--seconds", 0.3, "--out", tmp_path / "out"]
    result = cli("motion", "inbetween", trained_actor, *line, "--no-gif", "--json")
    assert ("out of reach" in result.err) == bool(metres_off)
    made, real = read_bvh(Path(result.json["motions"][0]["bvh"])), take[9:19]
    centimetres = np.linalg.norm(made.positions() - real.positions(), axis=-1).mean(axis=1)
    assert centimetres[0] < 1e-3 and centimetres.max() < (20 if metres_off else 6)
    assert metres_off or centimetres[-1] < 1e-3
    np.testing.assert_allclose(made.rotations[-1, 1:], real.rotations[-1, 1:], atol=1e-6)


def test_an_inbetween_is_nearer_to_the_take_than_slerp(actor):
    (take,) = actor.generate("walk", seed=11)
    (made,) = actor.inbetween(take[:4], take[12:], 0.3)
    real, slerp = take[3:13].positions(), concatenated([take[3:4], take[12:13]]).retimed(10)
    ours, plain = (np.linalg.norm(x.positions() - real, axis=-1).mean() for x in (made, slerp))
    assert ours < 0.75 * plain
