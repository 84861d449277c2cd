"""What a process makes of SLURM's variables. `real_slurm.py` tries the same under a controller."""

import os

import pytest
import torch

import dalsegno
from dalsegno import InputError
from dalsegno.config.presets import preset_layer
from dalsegno.config.schema import TrainConfig
from dalsegno.engine.parallel.batch_layout import check_layout, default_micro_batch_size
from dalsegno.engine.parallel.cluster import _own_device
from dalsegno.engine.parallel.launchers import outer_launcher, processes_on_this_node

JOB = {"JOB_ID": 41, "NTASKS": 8, "NNODES": 3, "TASKS_PER_NODE": "3(x2),2", "JOB_NAME": "bash"}
FIRST_TASK = {"PROCID": 0, "LOCALID": 0, "NODEID": 0}
STEP = {"STEP_ID": 0, "STEP_NUM_TASKS": 8, "STEP_TASKS_PER_NODE": "3(x2),2"}
LAST_TASK = {**JOB, **STEP, "STEP_NODELIST": "gpu[07-09]", "PROCID": 7, "LOCALID": 1, "NODEID": 2}


@pytest.fixture
def slurm(monkeypatch):
    def set_variables(variables):
        others = {key: value for key, value in os.environ.items() if not key.startswith("MASTER_")}
        own = {f"SLURM_{name}": str(value) for name, value in variables.items()}
        monkeypatch.setattr(os, "environ", others | own)

    return set_variables


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param(JOB, id="salloc"),
        pytest.param({**JOB, **FIRST_TASK}, id="batch script"),
        pytest.param({**JOB, **FIRST_TASK, "STEP_ID": 4294967290}, id="salloc's shell on a node"),
        pytest.param({**JOB, **FIRST_TASK, **STEP, "PTY_PORT": 1}, id="srun --pty bash"),
    ],
)
def test_a_shell_in_an_allocation_trains_alone_and_says_so(slurm, train, capsys, variables):
    slurm(variables)
    train("run", "train.steps=1")
    assert "has 8 tasks, and only this one trains" in capsys.readouterr().err


def test_a_login_node_gets_no_advice_from_lightning(train, tmp_path, monkeypatch, recwarn):
    (tmp_path / "srun").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    train("run", "train.steps=1")
    assert not [each for each in recwarn if "srun" in str(each.message)]


def test_nodes_with_different_numbers_of_tasks(slurm):
    slurm(LAST_TASK)
    srun = outer_launcher()
    assert (srun.global_rank(), srun.world_size(), processes_on_this_node(srun)) == (7, 8, 2)
    assert srun.main_address == "gpu07"


@pytest.mark.parametrize(
    ("binding", "visible", "index"),
    [({}, 4, 1), ({"GPUS_PER_TASK": 1}, 1, 0), ({"GPUS_ON_NODE": 2}, 1, 0)],
)
def test_each_task_finds_its_gpu(slurm, monkeypatch, binding, visible, index):
    slurm(LAST_TASK | binding)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    assert _own_device(torch.device("cuda"), outer_launcher()) == torch.device("cuda", index)


@pytest.mark.parametrize(("device", "visible"), [("cuda", 1), ("cuda:0", 4)])
def test_tasks_never_share_a_gpu(slurm, monkeypatch, device, visible):
    slurm(LAST_TASK)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    with pytest.raises(InputError, match="2 processes need a GPU each"):
        _own_device(torch.device(device), outer_launcher())


@pytest.mark.parametrize("preset", dalsegno.presets()["presets"])
def test_every_full_preset_divides_among_up_to_eight_processes(preset):
    keys = preset_layer(preset, "full").values["train"]
    train = TrainConfig(steps=1, **{key: keys[key] for key in keys if key.endswith("batch_size")})
    for count in (2, 4, 8):
        check_layout(train, default_micro_batch_size(train, count), count)
