"""Which launcher started this process, and its place among the others."""

import os
import re
from contextlib import suppress

from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

# SLURM numbers its own steps, such as the shell of `salloc`, from the top of 32 bits.
_FIRST_RESERVED_STEP = 0xFFFFFFF0
_GPU_BINDING_VARIABLES = ("SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_GPU_BIND")


class Srun(SLURMEnvironment):
    """One step of a SLURM job. Lightning's class describes the whole job, in even layouts only."""

    def __init__(self) -> None:
        self.auto_requeue = False

    @staticmethod
    def detect() -> bool:
        """A batch script and an interactive shell have a task's variables too, but no peers."""
        if "SLURM_PROCID" not in os.environ or "SLURM_PTY_PORT" in os.environ:
            return False
        if "SLURM_STEP_ID" in os.environ:
            return 0 <= int(os.environ["SLURM_STEP_ID"]) < _FIRST_RESERVED_STEP
        return "SLURM_JOB_ID" not in os.environ

    def world_size(self) -> int:
        return int(_first_set("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") or 1)

    def tasks_by_node(self) -> list[int]:
        layout = _first_set("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE")
        if not layout:
            nodes = int(os.environ.get("SLURM_NNODES", 1))
            return [-(-self.world_size() // nodes)] * nodes
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)  # 3(x2),2 means 3, 3 and 2
        return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]

    @property
    def main_address(self) -> str:
        if "MASTER_ADDR" in os.environ or len(self.tasks_by_node()) == 1:
            return os.environ.get("MASTER_ADDR", "127.0.0.1")
        return self.resolve_root_node_address(_first_set("SLURM_STEP_NODELIST", "SLURM_NODELIST"))

    @property
    def main_port(self) -> int:
        """It differs between the jobs, and the steps of a job, that may share a node."""
        job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        return int(os.environ.get("MASTER_PORT") or 15_000 + (job + 997 * step) % 10_000)


def outer_launcher() -> ClusterEnvironment | None:
    """torchrun, srun or our own launcher, if one of them started this process as one of several."""
    environment: ClusterEnvironment
    if "LOCAL_WORLD_SIZE" in os.environ and "RANK" in os.environ:
        environment = TorchElasticEnvironment()
    elif Srun.detect():
        environment = Srun()
    else:
        return None
    return environment if environment.world_size() > 1 else None


def processes_on_this_node(launcher: ClusterEnvironment) -> int:
    if isinstance(launcher, Srun):
        return launcher.tasks_by_node()[launcher.node_rank()]
    return int(os.environ["LOCAL_WORLD_SIZE"])


def has_gpu_for_each_task(launcher: ClusterEnvironment) -> bool:
    """By SLURM's word. After `--gpus-per-task=1`, a task sees its own alone, as number 0."""
    if not isinstance(launcher, Srun):
        return False
    if int(os.environ.get("SLURM_GPUS_ON_NODE", 0)) >= processes_on_this_node(launcher):
        return True
    is_bound = _first_set(*_GPU_BINDING_VARIABLES) or any(
        "gpu" in os.environ.get(name, "") for name in ("SLURM_TRES_PER_TASK", "SLURM_TRES_BIND")
    )
    return bool(is_bound)


def unstarted_tasks() -> int:
    """The tasks of this SLURM job that stand idle because no `srun` started them."""
    with suppress(KeyError):
        if not Srun.detect():
            return int(os.environ["SLURM_NTASKS"]) - 1
    return 0


def _first_set(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")
