import re
import warnings
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from dalsegno.errors import InputError
from dalsegno.media.motion.bvh import MAX_DEPTH, read_bvh, write_bvh
from dalsegno.media.motion.poses import Motion, from_axis_angles
from dalsegno.media.motion.skeletons import AxisOrder, Joint, Skeleton

LEG = """HIERARCHY
ROOT Hips
{
  OFFSET 0 90 0
  CHANNELS 6 Xposition Yposition Zposition Zrotation Yrotation Xrotation
  JOINT Left Knee
  {
    OFFSET 0 -40 0
    CHANNELS 3 Zrotation Xrotation Yrotation
    End Site
    {
      OFFSET 0 -50 0
    }
  }
}
MOTION
Frames: 3
Frame Time: 0.0083333
0 90 0 0 0 0 0 0 0
10.5 95 0 90 0 90 0 0 0
0 90 0 0 0 0 90 90 0
"""
LEG_POSITIONS = [
    [[0, 90, 0], [0, 50, 0], [0, 0, 0]],
    [[10.5, 95, 0], [10.5, 95, -40], [10.5, 95, -90]],  # Rz Rx: the X turn acts first
    [[0, 90, 0], [0, 50, 0], [0, 50, -50]],
]


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        path = tmp_path / "clip.bvh"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_bvh(path)

    return read_content


def random_motion(seed, *, sliding=False):
    """Parents are in no particular order, so the writer has to sort them depth first."""
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 20)
    parents = [-1, *(rng.integers(index) for index in range(1, count))]
    joints = [
        Joint(
            name=f"joint{index}",
            parent=parent,
            offset=rng.normal(size=3).tolist(),
            ends=[] if index in parents else [rng.normal(size=3).tolist()],
            order=rng.choice(get_args(AxisOrder)),
            slides=sliding and rng.random() < 0.5,
        )
        for index, parent in enumerate(parents)
    ]
    rotations = from_axis_angles(2 * rng.normal(size=(6, count, 3)))
    motion = Motion.rigid(Skeleton(joints=joints), rotations, rng.normal(size=(6, 3)), 24)
    motion.translations[:, [joint.slides for joint in joints]] += rng.normal(size=(6, 1, 3))
    return motion


def by_name(names, positions):
    return positions[:, np.argsort(names)]


def read_with_pybvh(path):
    pybvh = pytest.importorskip("pybvh")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about which way random skeletons face
        return pybvh.read_bvh_file(path, world_up="+y")


def test_positions_follow_the_channel_order_and_replace_the_offset(read):
    motion = read(LEG)
    assert motion.skeleton.names == ["Hips", "Left Knee"]
    assert motion.frame_rate == 120
    np.testing.assert_allclose(motion.positions(with_ends=True), LEG_POSITIONS, atol=1e-9)


FORMS = {
    "mixed line ends": LEG.replace("\n", "\r\n", 9),
    "old Mac line ends": LEG.replace("\n", "\r"),
    "tabs": LEG.replace(" ", "\t"),
    "byte-order mark": LEG.encode("utf-8-sig"),
    "UTF-16": LEG.encode("utf-16"),
    "no leading zero": LEG.replace("0.0083333", ".0083333"),
    "exponents and minus zero": LEG.replace(" 90", " 9e+01").replace(" 0 ", " -0 "),
    "decimal commas": LEG.replace(".", ","),
    "braces beside names": re.sub(r"\n *\{", "{", LEG),
    "hierarchy on one line": LEG.replace("\n", " ", 15),
    "other case": LEG.replace("End Site", "End site").replace("rotation", "ROTATION"),
    "spaces around colons": LEG.replace("Frames: ", "Frames : ").replace("Time: ", "Time:"),
    "blank lines and padding": LEG.replace("\n", " \n\n") + "\0\0",
    "last frame's number": LEG.replace("Frames: 3", "Frames: 2"),
    "scale channels": re.sub(r"(?m)^(\d.*)$", r"\1 1 1 1", LEG).replace(
        "3 Zrotation Xrotation Yrotation", "6 Zrotation Xrotation Yrotation Xscale Yscale Zscale"
    ),
    "two channels": re.sub(r"(?m)^(\d.*) 0$", r"\1", LEG).replace(
        "3 Zrotation Xrotation Yrotation", "2 Zrotation Xrotation"
    ),
    "positions last": re.sub(r"(?m)^(\d\S* \S+ \S+ )(\S+ \S+ \S+ )", r"\2\1", LEG).replace(
        "Xposition Yposition Zposition Zrotation Yrotation Xrotation",
        "Zrotation Yrotation Xrotation Xposition Yposition Zposition",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_gives_the_same_motion(read, form):
    motion = read(FORMS[form])
    assert (motion.skeleton.names, motion.frame_rate) == (["Hips", "Left Knee"], 120)
    np.testing.assert_allclose(motion.positions(with_ends=True), LEG_POSITIONS, atol=1e-9)


def test_a_broadcast_frame_rate_is_not_rounded(read):
    assert read(LEG.replace("0.0083333", "0.0333667")).frame_rate == pytest.approx(29.97, abs=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("HIERARCHY", "<html>", 1, "where HIERARCHY belongs"),
        ("0 -40 0", "0 -40", 9, "not a number"),
        ("3 Zrotation", "3 Wrotation", 9, "not a channel"),
        ("  {\n    OFFSET 0 -40", "    OFFSET 0 -40", 7, "is missing"),
        ("}\nMOTION", "MOTION", 15, "where JOINT"),
        ("MOTION", "ROOT Other", 16, "more than one figure"),
        ("Frames: 3", "Frames: 300", 21, "300 frames, and has 3"),
        ("Frames: 3", "Frames: 900000000", 17, "more than 50,000,000"),
        ("0.0083333", "0", 18, "frame time"),
        ("10.5 95", "95", 20, "8 values"),
        ("10.5", "nan", 20, "not a number"),
        ("10.5", "1e300", 20, "too large"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, line, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read(LEG.replace(old, new))
    assert refusal.value.line == line


def test_depth_is_limited_to_what_is_stated(read):
    def chain(depth):
        opening = "HIERARCHY ROOT a { OFFSET 0 0 0 CHANNELS 1 Xposition "
        joints = "JOINT b { OFFSET 0 1 0 " * (depth - 1) + "} " * depth
        return f"{opening}{joints} MOTION Frames: 1 Frame Time: 1\n0"

    assert read(chain(MAX_DEPTH)).positions()[0, -1, 1] == MAX_DEPTH - 1
    with pytest.raises(InputError, match="256 levels"):
        read(chain(100_000))


WORDS = re.findall(r"\s+|\S+", LEG)


@given(
    st.dictionaries(
        st.integers(0, len(WORDS) - 1),
        st.sampled_from([*WORDS, "", "-1", "1e400", "0.5"]) | st.text(max_size=4),
        max_size=3,
    ),
    st.integers(0, 2 * len(LEG)),
)
def test_any_damage_gives_a_motion_or_an_input_error(read, changes, length):
    text = "".join(changes.get(index, word) for index, word in enumerate(WORDS))
    try:
        motion = read(text[:length])
    except InputError as refusal:
        assert refusal.path and refusal.remedy
    else:
        assert np.isfinite(motion.positions(with_ends=True)).all()


@pytest.mark.parametrize("seed", range(20))
def test_random_skeletons_and_channel_orders_round_trip(seed, tmp_path):
    motion = random_motion(seed, sliding=True)
    write_bvh(tmp_path / "a.bvh", motion)
    again = read_bvh(tmp_path / "a.bvh")
    order = motion.skeleton.indices_in(again.skeleton)
    assert again.frame_rate == 24
    assert [again.skeleton.joints[at].order for at in order] == [
        joint.order for joint in motion.skeleton.joints
    ]
    np.testing.assert_allclose(again.rotations[:, order], motion.rotations, atol=1e-6)
    np.testing.assert_allclose(again.positions()[:, order], motion.positions(), atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_pybvh_reads_what_we_write_and_we_what_it_writes(seed, tmp_path):
    motion = random_motion(seed)
    expected = by_name(motion.skeleton.names, motion.positions())
    write_bvh(tmp_path / "ours.bvh", motion)
    theirs = read_with_pybvh(tmp_path / "ours.bvh")
    seen = by_name(theirs.joint_names, theirs.joint_positions())
    np.testing.assert_allclose(seen, expected, atol=1e-5)

    theirs.change_euler_order(get_args(AxisOrder)[seed % 6]).write(tmp_path / "theirs.bvh")
    again = read_bvh(tmp_path / "theirs.bvh")
    np.testing.assert_allclose(
        by_name(again.skeleton.names, again.positions()), expected, atol=1e-5
    )


def test_real_clips_match_pybvh_and_walking_feet_touch_the_floor(real_data):
    for path in sorted((real_data("motion") / "test" / "walk").iterdir()):
        motion = read_bvh(path)
        expected = read_with_pybvh(path).joint_positions()
        np.testing.assert_allclose(motion.positions(), expected, atol=1e-9)
        lowest_metres = 0.056444 * motion.positions(with_ends=True)[..., 1].min(axis=1)
        assert abs(np.median(lowest_metres)) < 0.08


def test_written_angles_do_not_jump_while_a_joint_turns_on(tmp_path):
    steps = np.arange(100)[:, None]
    angles = np.hstack([10 + 0 * steps, 7 * steps, 5 * steps])
    rotations = Rotation.from_euler("ZYX", angles, degrees=True).as_matrix()[:, None]
    skeleton = Skeleton(joints=[Joint(name="Hips", parent=-1, offset=(0, 0, 0))])
    write_bvh(tmp_path / "a.bvh", Motion.rigid(skeleton, rotations, np.zeros((100, 3)), 30))
    written = np.loadtxt((tmp_path / "a.bvh").read_text().splitlines()[-80:])
    np.testing.assert_allclose(written[:70, 3:], angles[20:90], atol=1e-4)
