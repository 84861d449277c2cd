import pickle

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.errors import InputError
from dalsegno.families.motion.networks.skinning import SkinnedMesh
from dalsegno.media.motion.poses import from_axis_angles
from dalsegno.media.motion.smpl import read_smpl_mesh, smpl_skeleton
from tests.helpers import rows_with


@pytest.fixture
def body(tmp_path):
    """A made-up body in SMPL's layout, with three vertices about each joint."""
    rng, skeleton = np.random.default_rng(0), smpl_skeleton()
    content = {
        "v_template": skeleton.rest_positions.repeat(3, axis=0) + rng.normal(0, 0.03, (72, 3)),
        "J_regressor": np.eye(24).repeat(3, axis=1) / 3,
        "weights": rng.dirichlet(np.full(24, 0.2), 72),
        "posedirs": rng.normal(0, 0.01, (72, 3, 207)),
        "shapedirs": rng.normal(size=(72, 3, 10)),
        "kintree_table": np.array([skeleton.parents, range(24)]),
        "f": np.arange(72).reshape(-1, 3),
    }
    (tmp_path / "SMPL_NEUTRAL.pkl").write_bytes(pickle.dumps(content))
    return tmp_path / "SMPL_NEUTRAL.pkl"


def test_the_mesh_is_that_of_smplx(body):
    smplx = pytest.importorskip("smplx", reason="the dev extra installs smplx")
    reference = smplx.SMPL(str(body), batch_size=6, vertex_ids=None)
    reference.vertex_joint_selector.extra_joints_idxs.zero_()  # they name SMPL's own vertices
    poses = torch.from_numpy(np.random.default_rng(1).normal(size=(6, 24, 3))).float()
    expected = reference(global_orient=poses[:, 0], body_pose=poses[:, 1:].flatten(1)).vertices
    mesh = SkinnedMesh(72)
    mesh.load_state_dict({key: torch.tensor(each) for key, each in read_smpl_mesh(body).items()})
    rotations = torch.from_numpy(from_axis_angles(poses.numpy())).float()
    torch.testing.assert_close(mesh(rotations.unflatten(0, (2, 3))).flatten(0, 1), expected)


def test_the_loss_on_vertices_alone_trains_and_needs_a_body(body, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "clips/sway").mkdir(parents=True)
    for number in range(8):
        poses = np.tile(0.05 * rng.normal(size=72), (20, 1))
        clip = {"poses": poses, "trans": np.zeros((20, 3)), "mocap_framerate": 30}
        np.savez(tmp_path / f"clips/sway/{number}.npz", **clip)

    def train(name, skeleton):
        weights = {"task.vertex_weight": 1, "task.joints_weight": 0, "task.pose_weight": 0}
        quiet = {"log.every": 4, "validate.samples_every": None, "data.other_up_axis": "keep"}
        overrides = {**weights, **quiet, "data.skeleton": skeleton}
        arguments = {"size": "tiny", "data": tmp_path / "clips", "overrides": overrides}
        dalsegno.train("motion/actor", out=tmp_path / name, **arguments)
        return tmp_path / name

    run = train("run", str(body))
    first, *_, last = (row["train/vertices"] for row in rows_with(run, "train/vertices"))
    assert last < first / 3
    assert not any("mesh" in name for name in dalsegno.load(run).state_dict())
    with pytest.raises(InputError, match=r"data\.skeleton=SMPL_NEUTRAL"):
        train("without", None)
