import shutil

import pytest

import dalsegno
from tests.compat.helpers import includes, kill, write
from tests.helpers import assert_same_result, rows_with

OPTIONS = {
    "modelname": "cvae_transformer_rc_rcxyz_kl",
    "modeltype": "cvae",
    "archiname": "transformer",
    "losses": ["rc", "rcxyz", "kl"],
    "lambda_kl": 1e-5,
    "lambdas": {"rc": 1.0, "rcxyz": 1.0, "kl": 1e-5},
    "latent_dim": 32,
    "num_layers": 1,
    "activation": "gelu",
    "dataset": "humanact12",
    "pose_rep": "rot6d",
    "glob": True,
    "translation": True,
    "jointstype": "vertices",
    "num_frames": -2,
    "min_len": 12,
    "max_len": 20,
    "sampling": "conseq",
    "sampling_step": 1,
    "batch_size": 8,
    "num_epochs": 3,
    "snapshot": 2,
    "lr": 1e-4,
    "folder": "exps/first",
}
LINE = "actor exp/checkpoint_0100.pth.tar"


@pytest.mark.slow
def test_a_killed_run_continues_with_the_same_command(compat, tmp_path, sample_data, tiny_run):
    write(tmp_path / "exp/opt.yaml", {**OPTIONS, "datapath": str(sample_data("motion/actor"))})
    shutil.copytree(tiny_run("motion/actor") / "model", tmp_path / "exp/checkpoint_0100")
    line = "actor exp/checkpoint_0100"
    total = compat(f"{line} --out unbroken --json").json["step"]
    run = kill(line, step=total, folder=tmp_path / "exp/retraincheckpoint_orig_0100")
    assert f"Continuing from step {total * 2 // 3}" in compat(line).err
    assert_same_result(run, tmp_path / "unbroken")
    assert len(rows_with(run, "loss")) == 3

    models = sorted((tmp_path / "exp").glob("*_added_*"))
    assert [model.name for model in models] == [
        "retraincheckpoint_orig_0100_added_0002",
        "retraincheckpoint_orig_0100_added_0003",
    ]
    assert dalsegno.load(models[-1]).config.frame_range == (12, 20)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"min_len": -1, "max_len": -1},
            {
                "preset": "motion/actor-durations",
                "data.path": "data/HumanAct12Poses",
                "data.length": "random",
                "data.min_frames": "absent",
                "task.kl_weight": 8e-5,
                "train.epochs": 3,
                "checkpoint.keep_every": "2 epochs",
            },
        ),
        ({"num_frames": -1, "sampling_step": -1}, {"data.length": "whole", "data.stride": None}),
        ({"num_frames": 60}, {"data.length": "fixed", "data.frames": 60}),
        ({"max_len": -1}, {"data.min_frames": 12, "data.max_frames": 5000}),
        ({"pose_rep": "xyz"}, {"model.pose.translation": False}),
        ({"archiname": "fc", "num_frames": 16}, {"model.decoder": "fc", "data.length": "fixed"}),
        ({"losses": ["rc", "kl"]}, {"task.joints_weight": 0, "task.pose_weight": 1}),
    ],
)
def test_the_options_need_no_checkpoint_to_print(compat, tmp_path, changes, expected):
    write(tmp_path / "exp/opt.yaml", OPTIONS | changes)
    result = compat(f"{LINE} --print --json")
    includes(result.json, expected)
    assert ("the loss is on the skeleton's joints" in result.err) == ("pose_rep" not in changes)
    assert "unknown" not in result.err


def test_the_loss_is_on_vertices_where_there_is_an_smpl_file(compat, tmp_path):
    write(tmp_path / "exp/opt.yaml", OPTIONS | {"lambdas": {"rcxyz": 2.0}})
    expected = {"task.vertex_weight": 2, "task.joints_weight": 0}
    includes(compat(f"{LINE} --print --json --set data.skeleton=mine.pkl").json, expected)
    (tmp_path / "models/smpl").mkdir(parents=True)
    (tmp_path / "models/smpl/SMPL_NEUTRAL.pkl").touch()
    includes(compat(f"{LINE} --print --json").json, expected)


def test_epochs_add_up_when_a_fine_tuned_checkpoint_is_fine_tuned(compat, tmp_path):
    write(tmp_path / "exp/opt.yaml", OPTIONS)
    printed = compat("actor exp/retraincheckpoint_orig_5000_added_0100.pth.tar --print").out
    assert "--out exp/retraincheckpoint_orig_5100 " in printed


@pytest.mark.parametrize(
    "changes", [{"archiname": "autotrans"}, {"ablation": "zandtime"}, {"losses": ["rc", "mmd"]}]
)
def test_other_models_are_refused(compat, tmp_path, changes):
    write(tmp_path / "exp/opt.yaml", OPTIONS | changes)
    assert "has no counterpart here" in compat(f"{LINE} --print", status=2).err
