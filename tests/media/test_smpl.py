import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.transform import Rotation

from dalsegno.errors import InputError
from dalsegno.media.motion.smpl import read_amass, read_smpl_skeleton, smpl_skeleton

PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
RNG = np.random.default_rng(0)
VERTICES = RNG.normal(size=(50, 3))
REGRESSOR = RNG.random((52, 50))
AMASS = {
    "poses": 0.3 * RNG.normal(size=(5, 156)),
    "trans": RNG.normal(size=(5, 3)),
    "betas": np.zeros(16),
    "gender": "female",
}


@pytest.mark.parametrize("protocol", [0, 2])
def test_the_rest_skeleton_comes_from_a_pickle_with_foreign_objects(protocol, tmp_path):
    regressor = scipy.sparse.csc_matrix(REGRESSOR[:24])
    content = {"J_regressor": regressor, "v_template": VERTICES, "shapedirs": range(3)}
    (tmp_path / "smpl.pkl").write_bytes(pickle.dumps(content, protocol))
    skeleton = read_smpl_skeleton(tmp_path / "smpl.pkl")
    joints = REGRESSOR[:24] @ VERTICES
    assert skeleton.parents == PARENTS
    np.testing.assert_allclose(skeleton.rest_positions, joints - joints[0], atol=1e-12)


def test_a_model_with_fingers_gives_its_body_joints(tmp_path):
    joints = REGRESSOR @ VERTICES
    np.savez(tmp_path / "smplh.npz", J=joints, notes=np.array([{}]))
    skeleton = read_smpl_skeleton(tmp_path / "smplh.npz")
    np.testing.assert_allclose(skeleton.rest_positions[:22], joints[:22] - joints[0], atol=1e-12)
    np.testing.assert_array_equal(skeleton.offsets[22:], smpl_skeleton().offsets[22:])


@pytest.mark.parametrize("content", [[1], {"J": np.ones((3, 3))}, {"J": np.full((24, 3), np.nan)}])
def test_another_pickle_is_not_taken_for_smpl(content, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match="not an SMPL model"):
        read_smpl_skeleton(tmp_path / "a.pkl")


@pytest.mark.parametrize("key", ["mocap_framerate", "mocap_frame_rate"])
def test_amass_gives_22_joints_and_leaves_the_hands_at_rest(key, tmp_path):
    np.savez(tmp_path / "a.npz", **AMASS, **{key: 120.0})
    motion = read_amass(tmp_path / "a.npz", smpl_skeleton())
    wrist = Rotation.from_rotvec(AMASS["poses"][:, 63:66]).as_matrix()
    assert motion.frame_rate == 120
    np.testing.assert_allclose(motion.rotations[:, 21], wrist)
    np.testing.assert_allclose(motion.rotations[:, 22:], np.tile(np.eye(3), (5, 2, 1, 1)))
    np.testing.assert_allclose(motion.root, AMASS["trans"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "mocap_framerate is missing"),
        ({"mocap_framerate": 0}, "at 0 frames a second"),
        ({"trans": np.zeros((4, 3))}, "trans has the shape"),
        ({"poses": np.full((5, 156), np.inf)}, "not finite"),
        ({"poses": np.array([{}])}, "plain arrays"),
    ],
)
def test_a_faulty_amass_file_is_refused(changes, cause, tmp_path):
    np.savez(tmp_path / "a.npz", **{**AMASS, **changes})
    with pytest.raises(InputError, match=cause):
        read_amass(tmp_path / "a.npz", smpl_skeleton())
